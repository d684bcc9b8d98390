"""The ops that Google's converters and quantizer write into language models."""

import numpy as np
from absl.testing import parameterized
from flatbuffers import flexbuffers

import tflower
from e2e.tflite.custom_case import compiled
from tflower import testing
from tflower_tflite.format.writer import ModelWriter, Spec

ATTENTION = "CUSTOM:odml.scaled_dot_product_attention"
ROTATION = "CUSTOM:aeq.hadamard_rotation"


def floats(*shape):
    return testing.uniform(shape, np.float32, -1, 1)


def external_update():
    model, cache, entries = ModelWriter(), [1, 6, 2, 4], [1, 3, 2, 4]
    operands = [model.input(cache), model.input(cache), model.input([3], np.int32)]
    operands += [model.input(entries), model.input(entries)]
    results = model.op("CUSTOM:odml.update_external_kv_cache", operands, [Spec(shape=cache)] * 2)
    return model.finish(*results), [floats(*cache), floats(*cache)], [floats(*entries)] * 2


def decoder():
    """Two layers of six entries, which the signatures `prefill` and `decode` share."""
    model = ModelWriter()
    for graph, name, count in [(model, "prefill", 3), (model.subgraph(), "decode", 1)]:
        positions = graph.input([count], np.int64, "positions")
        entries, results = [graph.input([1, count, 2, 4], name=one) for one in "kv"], []
        for layer in range(2):
            options = flexbuffers.Dumps({"kv_cache_max": 6, "num_layers": 2, "layer_index": layer})
            operands, specs = [positions, *entries], [Spec(shape=[1, 6, 2, 4])] * 2
            caches = graph.op(
                "CUSTOM:odml.update_kv_cache", operands, specs, custom_options=options
            )
            # LiteRT's results are the caches themselves, which XNNPACK cannot read.
            results += [graph.op("REVERSE_V2", [cache, [3]]) for cache in caches]
            entries.reverse()
        graph.signature(name, {f"cache{n}": result for n, result in enumerate(results)})
    return model.finish()


def feed(function, *positions):
    k, v = (floats(1, len(positions), 2, 4) for _ in "kv")
    return function(positions=np.int64(positions), k=k, v=v)


class OdmlTest(testing.TracedModuleTestCase):
    @parameterized.named_parameters(
        ("a_key_for_each_head", 1, 4, [1, 1, 3, 5], {}),
        ("grouped_heads", 2, 2, [2, 4, 3, 5], {"scale": 0.75}),
        ("one_head_of_keys", 1, 1, [1, 1, 1, 5], {"scale": -1.0}),
        ("capped", 1, 2, [1, 1, 3, 5], {"logit_cap": 0.5}),
        ("unmasked", 1, 2, None, {}),
    )
    def test_attention(self, batch, shared, mask, options):
        model, shapes = ModelWriter(), [[batch, 3, 4, 8], *[[batch, 5, shared, 8]] * 2]
        arrays = [floats(*shape) for shape in shapes]
        if mask:
            arrays.append(floats(*mask) + np.float32([0, 0, -np.inf, 0, -1e30]))
        operands, given = list(map(model.feed, arrays)), flexbuffers.Dumps(options)
        result = model.op(ATTENTION, operands, Spec(shape=shapes[0]), custom_options=given)
        modules = testing.compile_tflite_model(model.finish(result))
        self.compare_backends(lambda module: module(*arrays), modules)

    def test_a_cache_of_the_caller(self):
        content, caches, entries = external_update()

        def calls(module):
            for positions in ([1, 2, 5], [4, 0, 9], [2, 2, 3]):
                module(*caches, np.int32(positions), *entries)

        self.compare_backends(calls, testing.compile_tflite_model(content))
        for module in compiled(content):
            with self.assertRaisesRegex(tflower.InputError, "outside the cache of 6"):
                module(*caches, np.int32([4, 5, 6]), *entries)

    def test_a_cache_of_the_model_is_shared_and_drops_its_oldest_entries(self):
        def calls(module):
            feed(module.prefill, 0, 1, 2)
            for position in (3, 4, 5, 6, 9, 8, 15):
                feed(module.decode, position)

        self.compare_backends(calls, testing.compile_tflite_model(decoder()))

    def test_a_position_that_the_cache_has_dropped(self):
        for module in compiled(decoder()):
            before = feed(module.decode, 7)["cache0"]
            for position in (1, 14, -1, 2**32 + 7):
                with self.assertRaisesRegex(tflower.InputError, "before the oldest entry"):
                    feed(module.decode, position)
            np.testing.assert_array_equal(feed(module.decode, 2)["cache0"][:, 1:], before[:, 1:])

    def test_hadamard_rotation(self):
        model, results = ModelWriter(), []
        for shape, size in [([2, 3], 1), ([3, 24], 8), ([2, 3, 256], 128), ([1, 8192], 8192)]:
            options = flexbuffers.Dumps({"hadamard_size": size, "random_binary_vector": [1] * size})
            x = model.feed(floats(*shape))
            results.append(model.op(ROTATION, [x], Spec(shape=shape), custom_options=options))
        modules = testing.compile_tflite_model(model.finish(*results))
        self.compare_backends(lambda module: module(*model.samples), modules)

    def test_a_rotation_with_its_whole_matrix(self):
        model, steps = ModelWriter(), np.arange(256)
        matrix = (
            np.where(np.bitwise_count(steps[:, None] & steps) % 2, -1, 1).astype(np.float32) / 16
        )
        nearly = matrix.copy()
        nearly[200, 77] *= -1
        x = model.feed(floats(2, 3, 256))
        content = model.finish(
            model.op("FULLY_CONNECTED", [x, matrix]),
            model.op("FULLY_CONNECTED", [x, -3 * matrix, None], keep_num_dims=True),
            model.op("FULLY_CONNECTED", [x, matrix, floats(256)]),
            model.op("FULLY_CONNECTED", [x, nearly, None]),
        )
        modules = testing.compile_tflite_model(content)
        self.compare_backends(lambda module: module(*model.samples, tolerance=1e-5), modules)

    @parameterized.parameters(
        ("fp32", "FLOAT32", 0, "gelu"),
        ("int8", "INT8", 1, "gelu_tanh"),
        ("int4", "INT4", 2, "gelu_tanh"),
        ("int4", "INT8", 2, "gelu"),
    )
    def test_mixture_of_experts(self, weight_type, element, blocks, activation):
        model, experts, width, hidden = ModelWriter(), 3, 8, 12
        chosen = np.int32([[[2, 0], [1, 2], [0, 1]]])
        operands = [model.feed(array) for array in (floats(1, 3, width), floats(1, 3, 2), chosen)]
        for rows, columns in [(hidden, width), (hidden, width), (width, hidden)]:
            stored = columns // 2 if (weight_type, element) == ("int4", "INT8") else columns
            limit = {"FLOAT32": 1, "INT4": 7, "INT8": 127}[element]
            operands.append(model.constant(floats(rows, experts, 1, stored) * limit, element))
            operands += [floats(rows, experts, 1, blocks) / 8] if blocks else []
        options = {"num_experts": experts, "num_active_experts": 2, "model_dim": width}
        options |= {"hidden_dim": hidden, "weight_type": weight_type, "activation": activation}
        result = model.op(
            "CUSTOM:moe",
            [*operands, floats(1, 1, 1, experts)],
            Spec(shape=[1, 3, width]),
            custom_options=flexbuffers.Dumps(options),
        )
        modules = testing.compile_tflite_model(model.finish(result))
        self.compare_backends(lambda module: module(*model.samples, tolerance=1e-5), modules)

    @parameterized.parameters(
        (ROTATION, [[2, 12]], {"hadamard_size": 8}, "no power of two that divides"),
        (ROTATION, [[2, 12]], {"hadamard_size": 6}, "no power of two that divides"),
        (ATTENTION, [[1, 2, 4, 8], [1, 2, 3, 8], [1, 2, 3, 8]], {}, "cannot attend"),
        ("CUSTOM:odml.update_kv_cache", [[2]], {}, "needs positions, keys and values"),
    )
    def test_what_does_not_fit(self, name, shapes, options, cause):
        model = ModelWriter()
        operands = list(map(model.input, shapes))
        result = model.op(name, operands, custom_options=flexbuffers.Dumps(options))
        with self.assertRaisesRegex(tflower.Error, cause):
            compiled(model.finish(result))


if __name__ == "__main__":
    testing.main()
