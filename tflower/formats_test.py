"""Bundles, and the files that are only taken for models."""

import gzip
import io
import pickle
import tarfile
import zipfile

import flatbuffers
import keras
import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf
import tf_keras
from ai_edge_litert import schema_py_generated as schema

import tflower
from tflower._loading.sources import Source
from tflower_tflite.format.writer import ModelWriter, Spec

X = np.float32([1, -2])
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 9\n"


def tflite(op="NEG"):
    model = ModelWriter()
    return model.finish(model.op(op, [model.input([2])]))


def zipped(members, method=zipfile.ZIP_DEFLATED):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", method) as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    return content.getvalue()


def save_negation(folder):
    module = tf.Module()
    module.sign = tf.Variable(-1.0)
    module.f = tf.function(lambda x: x * module.sign, [tf.TensorSpec([2])], autograph=False)
    tf.saved_model.save(module, folder)


def refused(source, message):
    with pytest.raises(tflower.InvalidModelError, match=message):
        tflower.compile(source, "interpreter")


@pytest.mark.parametrize(
    "content",
    [
        b"\0\0" + zipped({"net.tflite": tflite(), "labels.txt": "a", "__MACOSX/._a.pb": "b"}),
        zipped({"inner.task": zipped({"TF_LITE_MODEL": tflite()})}),
        zipped({"net.tflite": tflite() + zipped({"other.tflite": tflite("ABS")})}),
        tflite() + zipped({"labels.txt": "a"}),
    ],
    ids=["padded", "nested", "with metadata", "no bundle"],
)
def test_a_bundle_of_one_model_runs(tmp_path, content):
    (tmp_path / "a.task").write_bytes(content)
    for source in (tmp_path / "a.task", content):
        np.testing.assert_array_equal(tflower.compile(source, "interpreter")(X), -X)
        np.testing.assert_array_equal(Source.of(source).reference()(X), -X)


def test_a_path_goes_on_into_a_bundle(tmp_path):
    members = {"a.tflite": tflite(), "in.task": zipped({"b": tflite("ABS")})}
    (tmp_path / "a.task").write_bytes(zipped(members))
    module = tflower.compile(tmp_path / "a.task/in.task/b", "interpreter")
    np.testing.assert_array_equal(module(X), abs(X))


def test_a_saved_model_from_a_hub(tmp_path):
    save_negation(tmp_path / "model")
    with tarfile.open(tmp_path / "1.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "model", ".")
        archive.add(tmp_path / "model/saved_model.pb", "../escaped.pb")
    np.testing.assert_array_equal(tflower.compile(tmp_path / "1.tar.gz", "interpreter")(X), -X)


def test_a_saved_model_that_was_zipped_on_windows(tmp_path):
    save_negation(tmp_path / "model")
    members = {}
    for path in sorted(tmp_path.rglob("*")):
        name = "\\".join(path.relative_to(tmp_path).parts)
        members |= {f"{name}\\": b""} if path.is_dir() else {name: path.read_bytes()}
    (tmp_path / "a.zip").write_bytes(zipped(members))
    np.testing.assert_array_equal(tflower.compile(tmp_path / "a.zip", "interpreter")(X), -X)


def test_members_outside_the_archive_are_left_out():
    outside = ["../a", "..\\a", "in\\..\\..\\a", "/a", "\\a", "C:a", "C:\\a", "in/D:/a"]
    content = zipped({"in\\b": tflite(), **dict.fromkeys(outside, tflite("ABS"))})
    np.testing.assert_array_equal(tflower.compile(content, "interpreter")(X), -X)


def test_a_bomb_is_not_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr("tflower._loading.bundles._ALWAYS_UNPACKED", 2**16)
    large = tflite() + bytes(2**22)
    refused(zipped({"inner.zip": zipped({"a.tflite": large})}), "decompression bomb")
    (tmp_path / "a.keras").write_bytes(zipped({"config.json": "{}", "model.weights.h5": large}))
    refused(tmp_path / "a.keras", "decompression bomb")
    (tmp_path / "large").write_bytes(large)
    with tarfile.open(tmp_path / "a.tgz", "w:gz") as archive:
        archive.add(tmp_path / "large", "large")
    refused(tmp_path / "a.tgz", "decompression bomb")


def npz():
    content = io.BytesIO()
    np.savez(content, w=X)
    return content.getvalue()


@pytest.mark.parametrize("name", ["model.tflite", "model.pb", "model.h5", "model"])
@pytest.mark.parametrize(
    ("message", "content"),
    {
        "2 models.*/a.tflite', '.*/in.task/b'": zipped(
            {"a.tflite": tflite(), "in.task": zipped({"b": tflite()})}
        ),
        "no model, only: 'labels.txt'": zipped({"labels.txt": "a"}),
        "damaged archive": zipped({"a.tflite": tflite()})[:-30],
        "unusual compression": zipped({"a.tflite": tflite()}, zipfile.ZIP_BZIP2),
        "compressed file": gzip.compress(tflite()),
        "Git LFS pointer": POINTER,
        "HTML page": b"\n\n<!DOCTYPE html>\n<html>",
        "without a model .safetensors": safetensors.numpy.save({"w": X}),
        "NumPy arrays": npz(),
        "pickle": pickle.dumps([1]),
        "PyTorch": zipped({"archive/data.pkl": "", "archive/data/0": ""}),
        "ONNX": b"\x08\x08\x12\x07pytorch\x1a\x052.1.0:",
        "GGUF": b"GGUF\x03\0\0\0",
        "TensorFlow.js": b'{"format": "graph-model", "generatedBy": "2.4.0"',
    }.items(),
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_near_misses_under_any_name(tmp_path, name, message, content):
    (tmp_path / name).write_bytes(content)
    refused(tmp_path / name, f"{name}: .*{message}")


def test_keras_weights_and_architectures(tmp_path):
    for library, name in [(keras, "a.weights.h5"), (tf_keras, "b.h5")]:
        model = library.Sequential([library.Input([2]), library.layers.Dense(1)])
        model.save_weights(tmp_path / name)
        refused(tmp_path / name, "weights without a model")
        (tmp_path / "model.json").write_text(model.to_json())
        refused(tmp_path / "model.json", "architecture without its weights")


def test_checkpoints(tmp_path):
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        session.run(tf.Variable(X).initializer)
        tf.compat.v1.train.Saver().save(session, str(tmp_path / "model.ckpt"))
    files = list(tmp_path.iterdir())
    assert len(files) == 4
    for path in [tmp_path, tmp_path / "model.ckpt", *files]:
        refused(path, "TensorFlow checkpoint")
    for suffix in ("index", "meta"):
        refused((tmp_path / f"model.ckpt.{suffix}").rename(tmp_path / "a.pb"), "checkpoint")


def test_folders(tmp_path):
    save_negation(tmp_path / "models/1")
    refused(tmp_path, "pass one of '[^']*models/1'$")
    refused(tmp_path / "models/1/fingerprint.pb", "one part of a SavedModel")
    (tmp_path / "graph.pb").write_bytes((tmp_path / "models/1/saved_model.pb").read_bytes())
    refused(tmp_path / "graph.pb", "one part of a SavedModel")
    (tmp_path / "models/1/variables/variables.data-00000-of-00001").write_bytes(POINTER)
    refused(tmp_path / "models/1", "variables.data-00000-of-00001' is a Git LFS pointer")


@pytest.mark.parametrize(("op", "chip"), [("edgetpu-custom-op", "Edge TPU"), ("ethos-u", "Vela")])
def test_models_for_accelerators(op, chip):
    model = ModelWriter()
    # Vela gives its op working memory that nothing writes, which no sound model reads.
    operands = [model.input([2]), model.tensor(Spec(np.uint8, shape=[8]), "scratch")]
    with pytest.raises(tflower.UnsupportedError, match=f"{chip}.*compiled from"):
        tflower.compile(model.finish(model.op(f"CUSTOM:{op}", operands)))


def test_an_accelerator_s_op_that_is_listed_but_not_used():
    model = ModelWriter()
    content = model.finish(model.op("NEG", [model.input([2])]))
    edited = schema.ModelT.InitFromPackedBuf(content)
    custom = schema.BuiltinOperator.CUSTOM
    edited.operatorCodes.append(schema.OperatorCodeT(custom, "DISPATCH_OP", builtinCode=custom))
    builder = flatbuffers.Builder()
    builder.Finish(edited.Pack(builder), b"TFL3")
    np.testing.assert_array_equal(tflower.compile(builder.Output(), "interpreter")(X), -X)
