"""A user's way to IREE: `tflower import --to stablehlo`, then IREE's compiler as it comes.

The other `iree` suites go through examples/iree_backend, and turn IREE's optimizations off.
"""

import contextlib
import io
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from iree import compiler, runtime

from tflower import testing
from tflower.testing import uniform
from tflower_tools import cli

IREE_OPTIONS = [
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
]
QUICK_OPTIONS = [
    *IREE_OPTIONS,
    "--iree-llvmcpu-disable-distribution",
    "--iree-llvmcpu-link-ukernel-bitcode=false",
    "--iree-llvmcpu-enable-ukernels=none",
    "--mlir-disable-threading",
    "--verify=false",
]

TRUTHS = """
func.func @main(%x: FLAGS) -> (FLAGS, tensor<2xi1>, FLAGS) {
  %no = stablehlo.constant dense<false> : tensor<i1>
  %twice = stablehlo.add %x, %x : FLAGS
  %rows = stablehlo.reduce(%x init: %no) applies stablehlo.add across dimensions = [1]
    : (FLAGS, tensor<i1>) -> tensor<2xi1>
  %paths = stablehlo.dot_general %x, %x, contracting_dims = [1] x [0] : (FLAGS, FLAGS) -> FLAGS
  %none = stablehlo.not %paths : FLAGS
  return %twice, %rows, %none : FLAGS, tensor<2xi1>, FLAGS
}"""


class Ranker(tf.Module):
    """Layers, a loop, a branch, lookups, a sort and a variable."""

    def __init__(self):
        layers = keras.layers
        self.network = keras.Sequential(
            [
                keras.Input([6, 6, 2]),
                layers.Conv2D(3, 3, activation="gelu"),
                layers.MaxPool2D(),
                layers.Reshape([4, 3]),
                layers.LSTM(5),
            ]
        )
        self.totals = tf.Variable(uniform([4, 5]))

    @tf.function(input_signature=[tf.TensorSpec([None, 6, 6, 2]), tf.TensorSpec([2], tf.int32)])
    def rank(self, images, rows):
        scores = tf.nn.softmax(self.network(images))
        scores = tf.cond(rows[0] > rows[1], lambda: scores**1.5, lambda: -scores)
        self.totals.scatter_nd_add(rows[:, None], scores)
        return tf.math.top_k(tf.gather(self.totals, rows), 3)


class CommandTest(testing.TracedModuleTestCase):
    def test_iree_runs_the_text_of_a_saved_model(self):
        ranker, folder = Ranker(), Path(self.create_tempdir())
        saved, text = str(folder / "ranker"), str(folder / "ranker.mlir")
        tf.saved_model.save(ranker, saved)
        options = ["--to=stablehlo", "--input-shape=images=2x6x6x2", "--output", text]
        self.assertEqual(cli.main(["import", saved, "--function=rank", *options]), 0)
        binary = compiler.compile_file(text, input_type="stablehlo", extra_args=IREE_OPTIONS)
        exported = runtime.load_vm_flatbuffer(binary, driver="local-sync").main
        for rows in np.int32([[3, 0], [0, 2], [2, 2]]):
            images = uniform([2, 6, 6, 2])
            values, indices = (result.to_host() for result in exported(images, rows))
            expected = ranker.rank(images, rows)
            np.testing.assert_allclose(values, expected.values, rtol=1e-5, atol=1e-5)
            np.testing.assert_array_equal(indices, expected.indices)

    def test_iree_runs_one_text_at_several_sizes(self):
        matrix = uniform([3, 2])

        def pool(images, scales):
            features = images * scales[:, None, None, :]
            rows = tf.reshape(features, [tf.shape(images)[0], -1, 3]) @ matrix
            count = tf.shape(rows)[1]
            _, rows = tf.while_loop(
                lambda n, x: n < count,
                lambda n, x: (n + 1, tf.cos(x)),
                (0, rows),
                maximum_iterations=5,
            )
            return -rows

        model, text = self.exported(pool, [None, None, None, 3], [None, 3], status=0)
        notes = Path(text).read_text("utf-8")
        self.assertRegex(notes, r"'images' is \[\$0, \$1, \$2, 3\]\n.*'scales' is \[\$0, 3\]")
        binary = compiler.compile_file(text, input_type="stablehlo", extra_args=QUICK_OPTIONS)
        exported = runtime.load_vm_flatbuffer(binary, driver="local-sync").main
        for shape in [1, 1, 1, 3], [2, 5, 8, 3], [3, 2, 2, 3]:
            inputs = uniform(shape), uniform([shape[0], 3])
            np.testing.assert_allclose(
                exported(*inputs).to_host(), model.call(*inputs), rtol=1e-5, atol=1e-5
            )

    def test_a_sum_of_truths_does_not_wrap(self):
        source = self.create_tempfile("truths.mlir", TRUTHS.replace("FLAGS", "tensor<2x2xi1>"))
        text = str(Path(self.create_tempdir(), "exported.mlir"))
        self.assertEqual(cli.main(["import", source.full_path, "--to=stablehlo", "-o", text]), 0)
        binary = compiler.compile_file(text, input_type="stablehlo", extra_args=QUICK_OPTIONS)
        x = np.array([[True, True], [True, False]])
        results = runtime.load_vm_flatbuffer(binary, driver="local-sync").main(x)
        for result, expected in zip(results, [x, x.any(1), ~(x @ x)], strict=True):
            np.testing.assert_array_equal(result.to_host(), expected)

    def test_a_size_that_must_be_a_number_is_refused(self):
        with contextlib.redirect_stderr(io.StringIO()) as errors:
            self.exported(lambda x: tf.abs(tf.signal.fft(tf.complex(x, x))), [2, None], status=2)
        self.assertRegex(errors.getvalue(), "tf.FFT .*needs a number for axis 1 of the input 'x'")

    def exported(self, function, *shapes, status):
        model, folder = tf.Module(), Path(self.create_tempdir())
        signature = [tf.TensorSpec(shape) for shape in shapes]
        model.call = tf.function(function, input_signature=signature, autograph=False)
        saved, text = str(folder / "model"), str(folder / "model.mlir")
        tf.saved_model.save(model, saved)
        options = ["--function=call", "--to=stablehlo", "--output", text]
        self.assertEqual(cli.main(["import", saved, *options]), status)
        return model, text


if __name__ == "__main__":
    testing.main()
