"""Attention over a cache, with enough keys that `cpu` takes them in blocks."""

import numpy as np
from absl.testing import parameterized

from tflower import testing
from tflower_tflite.format.writer import ModelWriter

KEYS = 256


def noise(*shape):
    return testing.uniform(shape, np.float32, -1, 1)


def builtin(model, scores, beta=1.0):
    return model.op("SOFTMAX", [scores], beta=beta)


def written_out(model, scores):
    highest = model.op("REDUCE_MAX", [scores, [-1]], keep_dims=True)
    powers = model.op("EXP", [model.op("SUB", [scores, highest])])
    return model.op("DIV", [powers, model.op("SUM", [powers, [-1]], keep_dims=True)])


def zero_if_wholly_masked(model, scores):
    """As PyTorch's attention converts."""
    is_open = model.op("NOT_EQUAL", [scores, np.finfo(np.float32).min], bool)
    is_used = model.op("REDUCE_ANY", [is_open, [-1]], keep_dims=True)
    return model.op("SELECT_V2", [is_used, builtin(model, scores), np.float32(0)], np.float32)


class AttentionTest(testing.TracedModuleTestCase):
    @parameterized.named_parameters(
        ("one_row", 1, builtin),
        ("many_rows", 18, lambda model, scores: builtin(model, scores, 0.3)),
        ("written_out", 2, written_out),
        ("zero_if_wholly_masked", 2, zero_if_wholly_masked),
    )
    def test_grouped_heads(self, rows, softmax):
        model = ModelWriter()
        queries = model.op("RESHAPE", [model.feed(noise(6, rows, 8)), [2, 3 * rows, 8]])
        keys, values = model.feed(noise(2, KEYS, 8)), model.feed(noise(2, 8, KEYS))
        mask = model.feed(np.zeros((rows, KEYS), np.float32))
        scores = model.op("BATCH_MATMUL", [queries, keys], adj_y=True)
        scores = model.op("MUL", [model.op("RESHAPE", [scores, [6, rows, KEYS]]), np.float32(0.4)])
        weights = softmax(model, model.op("ADD", [scores, mask]))
        weights = model.op("RESHAPE", [weights, [2, 3 * rows, KEYS]])
        result = model.op("BATCH_MATMUL", [weights, values], adj_y=True)

        def calls(module):
            # The first leaves a row wholly masked.
            for shift in -1, 100, KEYS:
                is_open = np.tri(rows, KEYS, shift)
                module(*model.samples[:-1], np.float32(np.where(is_open, 0, -np.inf)))

        modules = testing.compile_tflite_model(model.finish(result), resolver="reference")
        self.compare_backends(calls, modules)


if __name__ == "__main__":
    testing.main()
