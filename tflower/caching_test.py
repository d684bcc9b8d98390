"""What the disk cache saves, and what it must not mistake for each other."""

import copy
import dataclasses
import itertools
import subprocess
import sys

import numpy as np
import pytest

import tflower
from tflower._loading import model_cache
from tflower._staging import custom_ops
from tflower_compiler import ir, pipeline
from tflower_compiler.cpu import passes
from tflower_compiler.cpu.machine_code import CodeGenerator
from tflower_compiler.cpu.targets import target_for
from tflower_runtime import native
from tflower_runtime.cache import Cache
from tflower_tflite import reference
from tflower_tflite.format.writer import ModelWriter, Spec

SHIFT = """
func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
  %c = "tf.Const"() {value = dense<AMOUNT> : tensor<f32>} : () -> tensor<f32>
  %y = "tf.AddV2"(%x, %c) : (tensor<?xf32>, tensor<f32>) -> tensor<?xf32>
  return %y : tensor<?xf32>
}
"""


def scaler(weights):
    model = ModelWriter()
    return model.finish(model.op("MUL", [model.input([-1, 2000]), model.constant(weights)]))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TFLOWER_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(custom_ops, "_FUNCTIONS", {})
    return tmp_path / "cache"


@pytest.fixture
def generated(monkeypatch):
    """Has an item for each time that machine code was generated."""
    targets, generate = [], pipeline.native_program

    def record(module, function, target, *rest):
        targets.append(target)
        return generate(module, function, target, *rest)

    monkeypatch.setattr(pipeline, "native_program", record)
    return targets


@pytest.fixture
def kernels(monkeypatch):
    """The text of each kernel that LLVM was given."""
    texts, generate = [], CodeGenerator.object_of

    def record(generator, text):
        texts.extend([text] * (native.ENTRY + "(" not in text))
        return generate(generator, text)

    monkeypatch.setattr(CodeGenerator, "object_of", record)
    return texts


def largest_entry(folder):
    return max(entry.stat().st_size for entry in folder.iterdir())


def run_layers(seed, widths, rows=3, activation="RELU", input_shapes=None):
    """Compiles dense layers with new weights, and compares them with NumPy."""
    random, model = np.random.default_rng(seed), ModelWriter()
    x, given = model.input([-1, widths[0]]), random.normal(size=(rows, widths[0]))
    expected = given
    for inputs, outputs in itertools.pairwise(widths):
        weights, bias = (np.float32(random.normal(size=n)) for n in ((outputs, inputs), outputs))
        x = model.op("FULLY_CONNECTED", [x, weights, bias], fused_activation_function=activation)
        expected = np.clip(expected @ weights.T + bias, 0, 6 if activation == "RELU6" else None)
    module = tflower.compile(model.finish(x), input_shapes=input_shapes)
    np.testing.assert_allclose(module(given), expected, rtol=1e-4, atol=1e-3)


def test_retrained_and_shared_layers_need_no_code(kernels, monkeypatch):
    run_layers(0, [40, 48, 32])
    assert len(kernels) == 2
    with monkeypatch.context() as patch:
        patch.setattr(passes, "build_nest", None)
        run_layers(1, [40, 48, 32])
    run_layers(2, [40, 48, 64])
    assert len(kernels) == 3
    run_layers(0, [40, 48], activation="RELU6")
    run_layers(0, [40, 48], rows=4)
    assert len(kernels) == 5
    monkeypatch.setattr(pipeline, "source_digest", lambda *packages: "another compiler")
    run_layers(3, [40, 48])
    assert len(kernels) == 6


def test_a_quantized_addition_with_other_scales_needs_no_code(kernels):
    samples = np.mgrid[-128:128, -128:128].astype(np.int8)
    for scales, zero_point in [((0.031, 0.047, 0.061), 3), ((0.0293, 0.0521, 0.0667), -9)]:
        model = ModelWriter()
        inputs = [
            model.feed(sample, scale=scale, zero_point=zero_point)
            for sample, scale in zip(samples, scales)
        ]
        content = model.finish(model.op("ADD", inputs, Spec(np.int8, scales[2], -zero_point)))
        expected = reference.load(content)(*samples)
        np.testing.assert_array_equal(tflower.compile(content)(*samples), expected)
        assert len(kernels) == 1


def test_kernels_for_any_size_are_kept_too(kernels, generated):
    run_layers(0, [40, 48], input_shapes=[[None, 40]])
    counts = len(kernels), len(generated)
    run_layers(1, [40, 48], rows=11, input_shapes=[[None, 40]])
    assert (len(kernels), len(generated) / 2) == counts and kernels


def test_a_kernel_has_code_for_each_float_mode():
    text = """
        func.func @f(%x: tensor<2xf32>) -> tensor<2xf32> attributes {MARK} {
          %y = stablehlo.add %x, %x : tensor<2xf32>
          return %y : tensor<2xf32>
        }"""
    for mark in ("", f"{ir.FLUSHES_SUBNORMALS} = true"):
        pipeline.open_backend("cpu", 1).compile(ir.parse_module(text.replace("MARK", mark)))
    # A program and a kernel each.
    assert len(list(Cache.configured().folder.iterdir())) == 4


def test_a_tflite_file_hits_before_the_compiler_is_imported(tmp_path):
    (tmp_path / "first.tflite").write_bytes(scaler(np.full(2000, 2, np.float32)))
    tflower.compile(tmp_path / "first.tflite", input_shapes=[[1, 2000]])
    script = """if True:
        import sys, tflower
        module = tflower.compile(sys.argv[1], input_shapes=[[1, 2000]])
        assert module([[3] * 2000]).sum() == 12000 and "second" in repr(module)
        assert not {"ai_edge_litert", "tflower_compiler", "xdsl"} & sys.modules.keys()
    """
    renamed = (tmp_path / "first.tflite").rename(tmp_path / "second.tflite")
    subprocess.run([sys.executable, "-c", script, renamed], check=True)


def test_a_first_compile_imports_and_visits_little(tmp_path):
    (tmp_path / "model.tflite").write_bytes(scaler(np.full(2000, 2, np.float32)))
    script = """if True:
        import gc, sys, tflower
        usual = gc.get_threshold(), sys.getswitchinterval()
        visited = [0]
        gc.callbacks.append(lambda phase, _: visited.append(len(gc.get_objects(0))))
        assert tflower.compile(sys.argv[1], input_shapes=[[1, 2000]])([[3] * 2000]).sum() == 12000
        slow = {"PIL", "re2", "google.protobuf", "xdsl.dialects", "tflower_compiler.tosa.export"}
        assert not slow & sys.modules.keys()
        assert (gc.get_threshold(), sys.getswitchinterval()) == usual
        assert sys.version_info >= (3, 12) or (max(visited) < 30_000 and not gc.get_freeze_count())
    """
    subprocess.run([sys.executable, "-c", script, tmp_path / "model.tflite"], check=True)


def test_a_large_model_is_hashed_and_written_meanwhile(generated, monkeypatch, tmp_path):
    monkeypatch.setattr(model_cache, "_SMALLEST_LARGE", 1000)
    for factor, count in [(2, 1), (2, 1), (3, 2)]:
        module = tflower.compile(
            scaler(np.full(2000, factor, np.float32)), input_shapes=[[1, 2000]]
        )
        assert (module(np.ones((1, 2000))).sum(), len(generated)) == (2000 * factor, count)
    with pytest.raises(tflower.InvalidModelError):
        tflower.compile(scaler(np.arange(2000, dtype=np.float32))[:-3000])


def test_new_shapes_hit_and_one_changed_weight_misses(generated):
    weights, rows = np.arange(2000, dtype=np.float32), np.ones((2, 2000), np.float32)
    for change, count in [(0, 1), (0, 1), (1, 2), (-1, 2)]:
        weights[1000] += change
        np.testing.assert_array_equal(tflower.compile(scaler(weights))(rows), rows * weights)
        assert len(generated) == count


def test_other_sources_hit_at_the_backend(tmp_path, generated, monkeypatch):
    def shifted(amount, values):
        (tmp_path / "shift.mlir").write_text(SHIFT.replace("AMOUNT", amount))
        return tflower.compile(tmp_path / "shift.mlir")(values).tolist(), len(generated)

    assert shifted("1.0", [1]) == shifted("1.0", [1]) == ([2], 1)
    assert shifted("2.0", [1]) == ([3], 2)
    assert shifted("2.0", [1, 2]) == ([3, 4], 3)
    monkeypatch.setattr(pipeline, "source_digest", lambda *packages: "another compiler")
    assert shifted("1.0", [1]) == shifted("1.0", [1]) == ([2], 4)
    monkeypatch.setenv("TFLOWER_CACHE", "off")
    assert shifted("1.0", [1]) == ([2], 5)


def test_each_target_has_its_own_entry(generated):
    module = ir.parse_module(
        "func.func @f(%x: tensor<f32>) -> tensor<f32> {return %x : tensor<f32>}"
    )
    targets = [target_for(triple, None) for triple in ("x86_64-linux-gnu", "aarch64-linux-gnu")]
    for target in targets * 2:
        backend = pipeline.CpuBackend(1, target)
        backend.cache = Cache.configured()
        backend.compile(module)
    assert generated == targets


@pytest.mark.parametrize("name", ["cpu", "doubling"])
def test_a_subclass_of_the_backend_stays_out(name, folder, monkeypatch):
    class Doubling(pipeline.CpuBackend):
        def _generate(self, module, observe):
            program = super()._generate(module, observe)
            doubled = {name: form.view(np.float32) * 2 for name, form in program.weights.items()}
            return dataclasses.replace(program, weights=doubled)

    weights, row = np.arange(2000, dtype=np.float32), np.ones((1, 2000), np.float32)
    for is_subclass in (True, False, True, False):
        with monkeypatch.context() as patch:
            patch.setitem(pipeline.BACKENDS, name, Doubling if is_subclass else pipeline.CpuBackend)
            module, expected = tflower.compile(scaler(weights), name), weights * (1 + is_subclass)
            np.testing.assert_array_equal(module(row)[0], expected)
            np.testing.assert_array_equal(copy.deepcopy(module)(row.repeat(2, 0))[1], expected)
    assert list(folder.iterdir())


def test_damaged_entries_are_replaced(folder, generated, kernels):
    weights = np.arange(2000, dtype=np.float32)
    for _ in range(2):
        module = tflower.compile(scaler(weights), input_shapes=[[1, 2000]])
        np.testing.assert_array_equal(module(np.ones((1, 2000)))[0], weights)
        assert largest_entry(folder) > weights.nbytes
        for entry in folder.iterdir():
            entry.write_bytes(entry.read_bytes()[:-200])
    assert len(generated) == len(kernels) == 2


@pytest.mark.parametrize("is_hit", [False, True])
def test_nothing_that_is_done_to_the_file_reaches_the_module(is_hit, tmp_path, folder):
    """The model is large enough to be mapped, and new shapes and a save both need its weights."""
    weights = np.random.default_rng(0).random((200, 2000), np.float32)
    model, path = ModelWriter(), tmp_path / "large.tflite"
    content = model.finish(model.op("FULLY_CONNECTED", [model.input([-1, 2000]), weights, None]))
    path.write_bytes(content)
    for _ in range(1 + is_hit):
        module = tflower.compile(path, input_shapes=[[1, 2000]])
    assert largest_entry(folder) < 1.5 * weights.nbytes
    with path.open("r+b") as file:
        file.write(bytes(len(content) // 2))
        file.truncate()
    module.save(tmp_path / "saved.tflower")
    for one in module, tflower.load(tmp_path / "saved.tflower"):
        for rows in weights[:1], weights[:2]:
            np.testing.assert_allclose(one(rows), rows @ weights.T, 1e-5)
