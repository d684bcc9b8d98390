"""Exports that take their sizes at run time."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest

from tflower_compiler.c.capacities import capacities_of
from tflower_runtime.layout import Layout
from tflower_tflite import reference
from tflower_tflite.format.writer import ModelWriter

RANDOM = np.random.default_rng(0)
OUTSIDE = "a size is outside the range that the model was exported for"
MISFIT = "the model does not take these sizes together"

TALLY = """
"ml_program.global"() {sym_name = "total", is_mutable, type = tensor<f32>,
                       value = dense<0.0> : tensor<f32>} : () -> ()
func.func @main(%x: tensor<?xf32>, %y: tensor<?xf32>, %at: tensor<i32>) -> tensor<?xf32> {
  %sum = "tf.AddV2"(%x, %y) : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
  %one = "tf.Gather"(%sum, %at) : (tensor<?xf32>, tensor<i32>) -> tensor<f32>
  %old = "ml_program.global_load"() {global = @total} : () -> tensor<f32>
  %new = "tf.AddV2"(%old, %one) : (tensor<f32>, tensor<f32>) -> tensor<f32>
  "ml_program.global_store"(%new) {global = @total} : (tensor<f32>) -> ()
  %all = "tf.AddV2"(%sum, %new) : (tensor<?xf32>, tensor<f32>) -> tensor<?xf32>
  return %all : tensor<?xf32>
}
"""


def floats(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def convolutions():
    model = ModelWriter()
    x = model.input([-1, -1, -1, 8])
    for stride in 1, 2:
        operands = [x, floats(8, 5, 5, 8), floats(8)]
        x = model.op("CONV_2D", operands, stride_h=stride, stride_w=stride)
    return model.finish(x)


def test_each_size_gives_literts_results_and_others_are_refused(host):
    model = convolutions()
    host.load(model, "--input-shape", "1x1..40x3..30x8")
    images = [floats(1, *sizes, 8) for sizes in [(40, 30), (1, 3), (7, 18), (39, 29), (2, 4)]]
    outside = [floats(*shape, 8) for shape in [(1, 41, 30), (1, 5, 2), (1, 0, 5), (2, 5, 5)]]
    results = host.call(*([image] for image in outside + images), threads=2)
    assert results[: len(outside)] == [OUTSIDE] * len(outside)
    for image, [result] in zip(images, results[len(outside) :], strict=True):
        np.testing.assert_allclose(result, reference.load(model)(image), atol=2e-3, strict=True)
    assert f"#define MODEL_OUTPUT_0_SIZE {20 * 15 * 8}\n" in (host.folder / "model.h").read_text()


def test_versions_share_their_weights(host):
    model, matrix = ModelWriter(), floats(256, 256)
    x = model.op("FULLY_CONNECTED", [model.input([-1, 256]), matrix])
    host.load(model.finish(x, model.op("NEG", [matrix[:1]])), "--input-shape", "0..9x256")
    batches = [floats(count, 256) for count in (9, 0, 1)]
    for rows, (product, row) in zip(batches, host.call(*([x] for x in batches)), strict=True):
        np.testing.assert_allclose(product, rows @ matrix.T, atol=1e-3, strict=True)
        np.testing.assert_array_equal(row, -matrix[:1])
    assert (host.folder / "model.o").stat().st_size < 1.5 * matrix.nbytes


def test_a_refused_or_failed_call_leaves_the_state(host):
    host.load(TALLY, "--input-shape", "1..8", "--input-shape", "1..8")

    def call(count, other, at):
        return [np.ones(count, np.float32), np.ones(other, np.float32), np.array(at, np.int32)]

    calls = call(3, 3, 2), call(3, 4, 0), call(9, 9, 0), call(3, 3, 3), call(1, 1, 0)
    [first], misfit, outside, failed, [last] = host.call(*calls)
    assert (first.tolist(), misfit, outside, last.tolist()) == ([4, 4, 4], MISFIT, OUTSIDE, [6])
    assert failed.startswith("an index is not in")


def test_a_size_without_a_bound_is_refused(host, capsys):
    assert host.export(convolutions(), "--input-shape", "?x8x8x8") == 2
    assert "write a range such as 1..8" in capsys.readouterr().err


@pytest.mark.parametrize("seed", range(5))
def test_the_arena_does_for_every_size_whatever_the_layout(seed):
    random, spans = np.random.default_rng(seed), [(range(1, 50), range(3, 90, 2))]
    constants, names = [-1, 2, -7], ["add", "add", "mul", "max", "floordiv"]
    steps = [
        (str(random.choice(names)), *map(int, random.integers(5 + n, size=2))) for n in range(9)
    ]
    for place in range(5, 14):
        layout = Layout([2], constants, steps, [0], [], [], place)
        bound, _ = capacities_of([SimpleNamespace(layout=layout, outputs=[])], spans)
        assert bound >= max(layout.fit((x,)).arena_bytes for x in itertools.product(*spans[0]))
