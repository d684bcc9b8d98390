"""Strings as inputs, constants, results and variables, and the builtins that hash or split them.

Hash tables are in state_test.py, and Flex ops on strings in converted_test.py.
"""

import itertools

import numpy as np

from tflower import testing
from tflower_tflite.format.writer import ModelWriter, Spec

WORDS = np.array([[b"a", b"", b"c\0d"], [b"\xff", b"hello", b"a"]], object)
SENTENCES = [b"the quick  brown\tfox jumps ", b"one", b"", b" lead ing space here", b"  a b", b" x"]


class StringsTest(testing.TracedModuleTestCase):
    def check(self, model, results, calls=None):
        def trace(module):
            for inputs in calls or [model.samples]:
                module(*inputs)

        self.compare_backends(trace, testing.compile_tflite_model(model.finish(*results)))

    def test_moves(self):
        model = ModelWriter()
        x, flat = model.feed(WORDS), model.feed(WORDS.ravel())
        indices = model.feed(np.int32([[1, 0], [0, 2]]))
        results = [
            x,
            model.constant(WORDS),
            model.op("GATHER", [flat, indices]),
            model.op("GATHER", [WORDS.ravel(), model.feed(np.int64([4, 2]))]),
            model.op("GATHER_ND", [x, indices]),
            model.op("RESHAPE", [x, [3, -1]]),
            model.op("SQUEEZE", [model.op("EXPAND_DIMS", [x, 1])]),
            model.op("SLICE", [x, [0, 1], [-1, 2]]),
            model.op("STRIDED_SLICE", [x, [1, 2], [2, 0], [1, -1]], shrink_axis_mask=1),
            model.op("TILE", [x, [2, 2]]),
            model.op("SHAPE", [x], np.int32, out_type=np.int32),
            model.op("RANK", [x], np.int32),
        ]
        self.check(model, results)

    def test_scalars(self):
        model = ModelWriter()
        filled = model.op("FILL", [[2, 1], model.input([], object)], object)
        self.check(model, [filled], [[np.array(word, object)] for word in WORDS.flat])

    def test_comparisons_feed_arithmetic(self):
        model = ModelWriter()
        x, numbers = model.feed(WORDS), model.feed(testing.uniform([2, 3]))
        matches = [
            model.op("EQUAL", [x, WORDS[0]], bool),
            model.op("NOT_EQUAL", [x, model.feed(WORDS[::-1, ::-1].copy())], bool),
            model.op("EQUAL", [WORDS, WORDS[1]], bool),
        ]
        weighted = [model.op("MUL", [numbers, model.op("CAST", [m], np.float32)]) for m in matches]
        self.check(model, matches + weighted)

    def test_lookup_in_sorted_keys(self):
        model = ModelWriter()
        operands = [model.feed(np.int32([3, 9, 1])), [1, 3, 5], WORDS[1]]
        self.check(model, model.op("HASHTABLE_LOOKUP", operands, [Spec(object), Spec(np.uint8)]))

    def test_a_variable_gives_what_the_last_call_stored(self):
        """LiteRT crashes on this model, so it is no reference."""
        model = ModelWriter()
        setup = model.subgraph()
        first, variable = (
            graph.op("VAR_HANDLE", [], "RESOURCE", shared_name="last") for graph in (setup, model)
        )
        setup.op("ASSIGN_VARIABLE", [first, WORDS[0]], [])
        model.op("CALL_ONCE", [], [], init_subgraph_index=setup)
        last = model.op("READ_VARIABLE", [variable], object)
        model.op("ASSIGN_VARIABLE", [variable, model.input([3], object)], [])
        for module in testing.compile_tflite_model(model.finish(last)).tar_modules:
            for before, given in itertools.pairwise(WORDS[[0, 1, 0, 1]]):
                self.assertEqual(module(given).tolist(), before.tolist())

    def test_skip_grams(self):
        model = ModelWriter()
        x = model.input([1], object)
        results = [
            model.op(
                "SKIP_GRAM", [x], ngram_size=size, max_skip_size=skip, include_all_ngrams=every
            )
            for size, skip, every in itertools.product((1, 2, 3), (0, 2), (False, True))
        ]
        self.check(model, results, [[np.array([text], object)] for text in SENTENCES])

    def test_locality_sensitive_hashes(self):
        model = ModelWriter()
        seeds, weights = testing.uniform([4, 9]), model.feed(testing.uniform([6]))
        inputs = [model.feed(WORDS.ravel()), model.feed(testing.ndarange([6, 2], np.int32))]
        results = [
            model.op("LSH_PROJECTION", [seeds, x, *rest], np.int32, type=kind)
            for x, rest, kind in itertools.product(inputs, ([], [weights]), ("DENSE", "SPARSE"))
        ]
        self.check(model, results)


if __name__ == "__main__":
    testing.main()
