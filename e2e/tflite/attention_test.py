"""Attention over a cache, with enough keys that `cpu` takes them in blocks."""

import numpy as np
from absl.testing import parameterized

from tflower import testing
from tflower_tflite.format.writer import ModelWriter

KEYS = 256


def noise(*shape):
    return testing.uniform(shape, np.float32, -1, 1)


class AttentionTest(testing.TracedModuleTestCase):
    @parameterized.named_parameters(("one_row", 1, 1.0), ("many_rows", 18, 0.3))
    def test_grouped_heads(self, rows, beta):
        model = ModelWriter()
        queries = model.op("RESHAPE", [model.feed(noise(6, rows, 8)), [2, 3 * rows, 8]])
        keys, values = model.feed(noise(2, KEYS, 8)), model.feed(noise(2, 8, KEYS))
        mask = model.feed(np.zeros((rows, KEYS), np.float32))
        scores = model.op("BATCH_MATMUL", [queries, keys], adj_y=True)
        scores = model.op("MUL", [model.op("RESHAPE", [scores, [6, rows, KEYS]]), np.float32(0.4)])
        weights = model.op("SOFTMAX", [model.op("ADD", [scores, mask])], beta=beta)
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
