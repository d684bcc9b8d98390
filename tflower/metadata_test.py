"""`module.metadata`, and the shapes of outputs that a file leaves out."""

import copy
import pickle
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest

import tflower
from tflower_tflite.format import extras_writer as extras
from tflower_tflite.format.writer import ModelWriter, Spec

X = np.float32([[1, 2, 3]])
LABELS = ("sea lion", "", "café")
FILES = {"en.txt": "\n".join(LABELS).encode(), "de.txt": b"Robbe\nx\nCafe\n", "words": b"\0\1"}
NORMALIZED = {"normalization": [np.float32([1, 2, 3]), np.float32([4])]}


def negation(signature="negate"):
    model = ModelWriter()
    model.signature(signature, {"y": model.op("NEG", [model.input([1, 3])])})
    return model.finish()


def described(files=FILES, method=zipfile.ZIP_STORED, outputs=None, **options):
    labels = [extras.associated_file(f"{locale}.txt", locale=locale) for locale in ("en", "de")]
    outputs = outputs or [extras.tensor("odds", labels, threshold=[np.float32(0.25)])]
    texts = {key: f"its {key}" for key in ("name", "description", "version", "author", "license")}
    inputs = [extras.tensor("clip", audio=np.uint32([8000, 2]), **NORMALIZED | options)]
    return extras.with_metadata(
        negation(), extras.description(inputs, outputs, **texts), files, method
    )


def metadata_of(content):
    """Whatever that is, the model runs."""
    module = tflower.compile(content, "interpreter")
    np.testing.assert_array_equal(module(X), -X)
    assert pickle.loads(pickle.dumps(module)).metadata == module.metadata
    return module.metadata


def test_all_that_a_file_says():
    metadata = metadata_of(described())
    for key in ("name", "description", "version", "author", "license"):
        assert getattr(metadata, key) == f"its {key}"
    [clip], [odds] = metadata.inputs, metadata.outputs
    assert (clip.name, clip.content, clip.sample_rate, clip.channels) == ("clip", "audio", 8000, 2)
    assert (clip.mean, clip.std) == ((1, 2, 3), (4,))
    assert (metadata.labels, odds.score_threshold) == (LABELS, 0.25)
    assert odds.labels_by_locale == {"en": LABELS, "de": ("Robbe", "x", "Cafe")}
    assert (metadata.files, metadata.problems) == (FILES, ())


def test_real_models(models):
    path = models / "tflite-support/coco_ssd_mobilenet_v1_quant.tflite"
    module = tflower.compile(path, "interpreter")
    metadata = module.metadata
    assert (metadata.name, metadata.author) == ("Coco SSD MobileNetV1", "TensorFlow")
    [image], (boxes, classes, *_) = metadata.inputs, metadata.outputs
    assert (image.color_space, image.mean, image.std) == ("RGB", (127.5,), (127.5,))
    assert boxes.box_fields == ("top", "left", "bottom", "right")
    assert classes.has_class_numbers
    with zipfile.ZipFile(path) as archive:
        assert list(classes.labels) == archive.read("labelmap.txt").decode().splitlines()
    assert [port.type.shape for port in module.outputs] == [(1, 10, 4), (1, 10), (1, 10), (1,)]


@pytest.mark.parametrize(
    "content",
    [
        "\ufeffsea lion\r\n\r\ncafé\r\n\r\n".encode(),
        "sea lion \r\rcafé".encode(),
        "sea lion\n\ncafé\n".encode("utf-16"),
    ],
)
def test_labels_as_people_save_them(content):
    files = FILES | {"en.txt": content}
    assert metadata_of(described(files, zipfile.ZIP_DEFLATED)).labels == LABELS


def test_it_survives_files_copies_and_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TFLOWER_CACHE", str(tmp_path / "cache"))
    wanted = metadata_of(described())
    (path := tmp_path / "model.tflite").write_bytes(described())
    miss = tflower.compile(path)
    with monkeypatch.context() as patches:
        patches.setattr("tflower._loading.building.compile_ahead", None)
        hit = tflower.compile(path)
    path.write_bytes(b"")
    for module in (miss, hit):
        module.save(saved := tmp_path / "model.tflower")
        loaded = tflower.load(saved)
        others = [copy.copy(module), tflower.compile(saved, "interpreter")]
        others += [pickle.loads(pickle.dumps(one)) for one in (loaded, others[-1])]
        assert [one.metadata for one in (module, loaded, *others)] == [wanted] * 6


def test_models_in_bundles(tmp_path):
    (tmp_path / "a.task").write_bytes(extras.zipped({"inner.tflite": described()}))
    (tmp_path / "a.litertlm").write_bytes(extras.bundle((3, "a", described()), (4, "b", b"more")))
    for name in ("a.task", "a.litertlm"):
        assert metadata_of(tmp_path / name).labels == LABELS


def test_compiling_does_not_read_it(tmp_path, monkeypatch):
    monkeypatch.setenv("TFLOWER_CACHE", str(tmp_path))
    monkeypatch.setattr("tflower_tflite.format.metadata.extract", lambda _: pytest.fail("read"))
    for _ in range(2):
        np.testing.assert_array_equal(tflower.compile(described())(X), -X)


def test_models_without_it():
    assert metadata_of(negation()) is None
    assert tflower.load(Path(__file__).parent / "testdata/version_1_tfl.tflower").metadata is None
    module = tflower.compile(negation("metadata"), "interpreter")
    assert module.metadata is module.functions["metadata"]


@pytest.mark.parametrize(
    ("content", "problem", "labels"),
    [
        (described()[:-30], "output 0: the model lacks the file 'en.txt'", ()),
        (described().replace(b"sea lion", b"sea lamb"), "'en.txt': it cannot be unpacked", ()),
        (described({"en.txt": FILES["en.txt"]}), "a translation", LABELS),
        (described(method=zipfile.ZIP_BZIP2), "unusual compression", ()),
        (described().replace(b"M001", b"M002"), "lacks the identifier", ()),
        (described(normalization=[np.float32([1]), np.float32([0])]), "input 0: its mean", LABELS),
        (described(threshold=[np.float32("nan")]), "a score of nan", LABELS),
        (described(boxes=[np.uint32([0, 1, 2, 9]), np.int8(1)]), "order of its boxes", LABELS),
    ],
    ids=range(8),
)
def test_damage_costs_only_its_part(content, problem, labels):
    metadata = metadata_of(content)
    assert problem in metadata.problems[0]
    assert metadata.labels == labels


def test_a_small_file_cannot_ask_for_much():
    shared = extras.tensor(files=[extras.associated_file("en.txt")] * 3000)
    contents = {
        "too many": described({"en.txt": bytes(65 << 20)}, zipfile.ZIP_DEFLATED),
        "too many lines": described({"en.txt": b"a\n" * (2 << 20)}, zipfile.ZIP_DEFLATED),
        "too many entries": described(outputs=[shared] * 100),
        "too many bytes": described(outputs=[{1: "a" * (1 << 20)}] * 1000),
    }
    for problem, content in contents.items():
        module = tflower.compile(content, "interpreter")
        tracemalloc.start()
        problems = module.metadata.problems
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert problems[0].endswith(problem)
        assert peak < 48 << 20


@pytest.mark.parametrize("backend", ["cpu", "interpreter"])
def test_outputs_have_the_shapes_that_follow_from_the_inputs(backend):
    model = ModelWriter()
    x = model.input([2, 3])
    places = model.op("WHERE", [x], Spec(np.int64, shape=[-1, 2]))
    module = tflower.compile(model.finish(model.op("TILE", [x, [2, 1]]), places), backend)
    for one in (module, pickle.loads(pickle.dumps(module))):
        assert [port.type.shape for port in one.outputs] == [(4, 3), (-1, 2)]
    assert tflower.compile(negation(), backend).negate.outputs[0].type.shape == (1, 3)
