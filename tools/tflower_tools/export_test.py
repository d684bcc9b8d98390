"""`tflower import --to stablehlo` of TFLite files, read back and compared with LiteRT."""

import os
from pathlib import Path

import numpy as np
import pytest

import tflower
from tflower_tflite import reference
from tflower_tflite.format.writer import ModelWriter, Spec

RANDOM = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def exported(command):
    """Gives the text's function, and LiteRT's."""

    def export(content, *options):
        Path("model.tflite").write_bytes(content)
        command(["import", "model.tflite", "--to=stablehlo", "-o", "out.mlir", *options])
        assert '"tosa.' not in Path("out.mlir").read_text()
        ours = tflower.compile("out.mlir", backend="interpreter")
        return ours, reference.load(content, resolver="reference")

    return export


def codes(*shape, bound=128):
    return RANDOM.integers(-bound, bound, shape, np.int8)


def quantized_network(shape):
    model = ModelWriter()
    x = model.input(shape, np.int8, scale=0.05, zero_point=9)
    kernel = model.constant(codes(4, 3, 3, 2), scale=[0.01, 0.002, 0.02, 0.005])
    bias = model.constant(np.int32([50, -700, 0, 9]), scale=[5e-4, 1e-4, 1e-3, 2.5e-4])
    features = Spec(np.int8, 0.2, -20)
    x = model.op("CONV_2D", [x, kernel, bias], features, padding="SAME", stride_h=2, stride_w=1)
    window = {"filter_height": 3, "filter_width": 2, "stride_h": 1, "stride_w": 1}
    return model.finish(model.op("AVERAGE_POOL_2D", [x], features, padding="SAME", **window))


def test_integers_are_exact_at_any_size(exported):
    ours, theirs = exported(quantized_network([-1, -1, 4, 2]), "--input-shape=?x?x4x2")
    for shape in [1, 1, 4, 2], [2, 6, 4, 2], [3, 9, 4, 2]:
        np.testing.assert_array_equal(ours(x := codes(*shape)), theirs(x), strict=True)


@pytest.mark.parametrize("shape", ["2x5x4x2", "?x5x4x2"])
def test_by_way_of_tosa_text(command, shape):
    Path("model.tflite").write_bytes(content := quantized_network([-1, 5, 4, 2]))
    command(f"import model.tflite --to tosa --input-shape {shape} -o tosa.mlir")
    command("import tosa.mlir --to stablehlo -o imported.mlir")
    command("opt tosa.mlir --tosa-legalize-to-stablehlo -o passed.mlir")
    expected = reference.load(content, resolver="reference")(x := codes(2, 5, 4, 2))
    for name in "tosa.mlir", "imported.mlir", "passed.mlir":
        assert ('"tosa.' in Path(name).read_text()) == (name == "tosa.mlir")
        np.testing.assert_array_equal(tflower.compile(name, backend="interpreter")(x), expected)


@pytest.mark.parametrize(("element", "bits"), [("INT4", 4), ("INT8", 8)])
def test_weights_stay_as_small_as_they_are_stored(exported, element, bits):
    model, stored = ModelWriter(), codes(64, 512, bound=2 ** (bits - 1))
    scales = RANDOM.uniform(0.01, 0.02, 64).astype(np.float32)
    x, matrix = RANDOM.standard_normal([2, 512], np.float32), stored * scales[:, None]
    operands = [model.input(x.shape), model.constant(stored, element, scale=scales), None]
    ours, _ = exported(model.finish(model.op("FULLY_CONNECTED", operands)))
    np.testing.assert_allclose(ours(x), x @ matrix.T, 1e-4, 1e-4)
    # Text takes two digits for a byte.
    assert os.path.getsize("out.mlir") < 1.25 * 2 * stored.size * bits / 8


def test_an_input_that_decides_a_size_can_be_fixed(command, exported):
    model, x, shape = ModelWriter(), np.arange(6, dtype=np.float32), np.int32([3, 2])
    sizes = model.input([2], np.int32, "sizes")
    Path("model.tflite").write_bytes(
        content := model.finish(model.op("RESHAPE", [model.feed(x), sizes]))
    )
    assert "'sizes' a value with --input" in command("import model.tflite --to stablehlo", status=2)
    np.save("sizes.npy", shape)
    ours, theirs = exported(content, "--input=sizes=sizes.npy")
    np.testing.assert_array_equal(ours(x), theirs(shape, x), strict=True)
