"""TFLite models whose bytes are shared, lie in other files, or are part of a LiteRT-LM bundle."""

import re
import struct

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.compiled_model import CompiledModel

import tflower
from tflower._loading.sources import Source
from tflower_tflite.format.extras_writer import bundle as litertlm
from tflower_tflite.format.writer import ModelWriter, Spec

X = np.float32([[1, -2, 3]])
WEIGHTS = np.arange(6, dtype=np.float32).reshape(2, 3)
MODEL_SECTION, TOKENIZER_SECTION, WEIGHTS_SECTION = 3, 4, 7


def layer(group=None, **fields):
    """With a `group`, its weights lie 64 bytes into that file."""
    model = ModelWriter()
    weights = model.constant(WEIGHTS)
    if group is not None:
        weights.table.buffer, weights.table.externalBuffer = 0, 2**31 + 1
        fields = {"id": 2**31 + 1, "offset": 64, "length": WEIGHTS.nbytes, **fields}
        model.model.externalBuffers = [schema.ExternalBufferT(**fields)]
        model.model.externalBufferGroups = [schema.ExternalBufferGroupT(group)]
    result = model.op("FULLY_CONNECTED", [model.input([1, 3]), weights, None], Spec(shape=[1, 2]))
    model.signature("dense", {"y": result})
    return model.finish()


def stored(weights):
    return bytes(64) + weights.tobytes()


def check(source, weights=WEIGHTS):
    for module in (tflower.compile(source, "interpreter"), Source.of(source).reference()):
        np.testing.assert_array_equal(module(X), X @ weights.T)


def refused(source, message):
    with pytest.raises(tflower.Error, match=message):
        tflower.compile(source, "interpreter")


@pytest.fixture
def path(tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/w.bin").write_bytes(stored(WEIGHTS))
    (tmp_path / "model/m.tflite").write_bytes(layer("w.bin"))
    return tmp_path / "model/m.tflite"


def test_weights_in_another_file(path):
    check(path)
    with CompiledModel.from_file(str(path)) as litert:
        inputs, outputs = litert.create_input_buffers(0), litert.create_output_buffers(0)
        inputs[0].write(X)
        litert.run_by_index(0, inputs, outputs)
        np.testing.assert_array_equal([outputs[0].read(2, np.float32)], X @ WEIGHTS.T)


def test_the_cache_sees_a_change_of_weights(path, tmp_path, monkeypatch):
    monkeypatch.setenv("TFLOWER_CACHE", str(tmp_path / "cache"))
    bundle = tmp_path / "a.litertlm"
    for weights in (WEIGHTS, -WEIGHTS):
        path.with_name("w.bin").write_bytes(stored(weights))
        parts = (
            (MODEL_SECTION, "a", layer("tflite_weights")),
            (WEIGHTS_SECTION, "a", stored(weights)),
        )
        bundle.write_bytes(litertlm(*parts))
        for source in (path, bundle):
            np.testing.assert_array_equal(tflower.compile(source)(X), X @ weights.T)


def test_weights_must_lie_in_the_model_s_folder(path, tmp_path):
    outside = tmp_path / "outside.bin"
    outside.write_bytes(stored(WEIGHTS))
    path.with_name("link.bin").symlink_to(outside)
    for group in ("../outside.bin", str(outside), "link.bin"):
        path.write_bytes(layer(group))
        refused(path, "outside the model's folder")


def test_a_hub_s_cache_links_to_both_files(path, tmp_path):
    (tmp_path / "snapshot").mkdir()
    for file, blob in [(path, "1"), (path.with_name("w.bin"), "2")]:
        (tmp_path / "snapshot" / file.name).symlink_to(file.rename(file.with_name(blob)))
    check(tmp_path / "snapshot/m.tflite")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (layer("other.bin"), "'other.bin' is not in the model's folder"),
        (layer(""), "'' is not in the model's folder"),
        (layer("a\0b"), "is no path"),
        (layer("w.bin", offset=65), "it has 88 bytes, and a buffer ends at 89"),
        (layer("w.bin", length=8), "needs 24 bytes"),
        (layer("w.bin", id=5), "lists none such"),
        (layer("w.bin", packing="tiled"), "packed as 'tiled'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_weights_that_cannot_be_read(path, content, message):
    path.write_bytes(content)
    refused(path, message)


def test_bytes_have_no_folder():
    refused(layer("w.bin"), "pass the model's path")


def test_a_bundle_of_one_model_runs(tmp_path):
    content = litertlm((TOKENIZER_SECTION, "", b"abc"), (MODEL_SECTION, "tf_lite_aux", layer()))
    (tmp_path / "a.litertlm").write_bytes(content)
    for source in (content, tmp_path / "a.litertlm", tmp_path / "a.litertlm/tf_lite_aux"):
        check(source)


def test_each_model_of_a_bundle_has_a_path(tmp_path):
    bundle = tmp_path / "a.litertlm"
    content = litertlm(
        (MODEL_SECTION, "tf_lite_embedder", layer()),
        (MODEL_SECTION, "tf_lite_aux", layer("tflite_weights")),
        (MODEL_SECTION, "tf_lite_embedder", layer("tflite_weights")),
        (WEIGHTS_SECTION, "tf_lite_aux", stored(-WEIGHTS)),
    )
    bundle.write_bytes(content)
    check(bundle / "tf_lite_embedder")
    check(bundle / "tf_lite_aux", -WEIGHTS)
    refused(bundle / "tf_lite_embedder_2", "lacks the model's weights")
    refused(bundle, f"3 models: pass one of '{re.escape(str(bundle))}/tf_lite_embedder', ")
    refused(bundle / "decoder", "no such model.*tf_lite_aux")
    refused(content, "3 models, 'tf_lite_embedder'.*write it to disk")


def test_damaged_bundles():
    content = litertlm((MODEL_SECTION, "a", layer()))
    refused(content[:-100], "truncated")
    refused(litertlm((TOKENIZER_SECTION, "", b"abc")), "no TFLite model")
    refused(litertlm((MODEL_SECTION, "a", layer()), version=2), "of version 2")
    failures = 0
    for position in range(8, struct.unpack_from("<Q", content, 24)[0]):
        try:
            Source.of(content[:position] + b"\xff" + content[position + 1 :])
        except tflower.InvalidModelError:
            failures += 1
    assert failures


def test_signatures_share_the_weights_of_one_buffer(tmp_path):
    model, weights = ModelWriter(), np.arange(2**18).reshape(512, 512) % 15 - 7
    for graph, rows in [(model, 8), (model.subgraph(), 9), (model.subgraph(), 10)]:
        matrix = graph.constant(weights, "INT4", scale=0.5)
        matrix.table.buffer = 1
        result = graph.op("FULLY_CONNECTED", [graph.input([rows, 512]), matrix, None])
        graph.signature(f"rows{rows}", {"y": result})
    content, sizes = model.finish(), []
    for names in (["rows8"], None):
        tflower.compile(content, exported_names=names).save(tmp_path / "a.tflower")
        sizes.append((tmp_path / "a.tflower").stat().st_size)
    assert sizes[1] - sizes[0] < weights.size // 2
