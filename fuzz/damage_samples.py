"""Small sound models in every format, for `damage` to spoil."""

from __future__ import annotations

import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
from ai_edge_litert import schema_py_generated as schema
from PIL import Image

import tflower
from tflower.internal import Source, build_module
from tflower_compiler import ir
from tflower_tflite.format import extras_writer as extras
from tflower_tflite.format.writer import ModelWriter, Spec


def _weights(*shape: int, dtype: Any = np.float32) -> np.ndarray:
    return (np.arange(np.prod(shape)).reshape(shape) % 7 - 3).astype(dtype)


def _classifier() -> bytes:
    model = ModelWriter()
    x = model.input([1, 5, 5, 2], name="image")
    x = model.op("PAD", [x, [[0, 0], [1, 0], [0, 1], [0, 0]]])
    steps: dict[str, Any] = {"stride_w": 1, "stride_h": 1, "padding": "SAME"}
    x = model.op("CONV_2D", [x, _weights(3, 2, 2, 2), _weights(3)], **steps)
    x = model.op("MAX_POOL_2D", [x], filter_width=2, filter_height=2, **steps)
    x = model.op("RESIZE_BILINEAR", [x, [2, 2]])
    x = model.op("FULLY_CONNECTED", [model.op("RESHAPE", [x, [1, 12]]), _weights(4, 12), None])
    model.signature("classify", {"scores": model.op("SOFTMAX", [x], beta=1.0)})
    return model.finish()


def _quantized() -> bytes:
    model = ModelWriter()
    x = model.input([1, 4, 4, 2], np.int8, scale=0.5, zero_point=-3)
    weights = model.constant(_weights(1, 2, 2, 2, dtype=np.int8), scale=[0.5, 0.25], axis=3)
    bias = model.constant([1, 2], scale=[0.25, 0.125])
    y = model.op("DEPTHWISE_CONV_2D", [x, weights, bias], stride_w=1, stride_h=1)
    mean = model.op("MEAN", [model.op("ADD", [x, y], Spec(np.int8, 0.75, 1)), [1, 2]])
    packed = model.constant(_weights(3, 2, dtype=np.int8), "INT4", scale=0.5)
    logits = model.op("FULLY_CONNECTED", [mean, packed, None])
    odds = model.op("LOGISTIC", [logits], Spec(np.int8, 1 / 256, -128))
    return model.finish(model.op("DEQUANTIZE", [odds], np.float32))


def _moves() -> bytes:
    model = ModelWriter()
    x, rows = model.input([4, 3]), model.input([2], np.int32)
    sparse = model.constant(np.array([1, 2], np.float32))
    levels = [
        schema.DimensionMetadataT(schema.DimensionType.DENSE, 2),
        schema.DimensionMetadataT(schema.DimensionType.SPARSE_CSR),
    ]
    levels[1].arraySegmentsType = levels[1].arrayIndicesType = schema.SparseIndexVector.Int32Vector
    levels[1].arraySegments = schema.Int32VectorT([0, 1, 2])
    levels[1].arrayIndices = schema.Int32VectorT([2, 0])
    sparse.table.shape, sparse.table.sparsity = (
        [2, 3],
        schema.SparsityParametersT([0, 1], [], levels),
    )
    parts = [model.op("GATHER", [x, rows]), model.op("DENSIFY", [sparse])]
    x = model.op("TILE", [model.op("CONCATENATION", parts, axis=0), [1, 2]])
    x = model.op("STRIDED_SLICE", [model.op("TRANSPOSE", [x, [1, 0]]), [1, 0], [6, 4], [2, 1]])
    return model.finish(*model.op("TOPK_V2", [x, 2], [Spec(np.float32), Spec(np.int32)]))


def _control_flow() -> bytes:
    model = ModelWriter()
    condition, body, double, negate = (model.subgraph() for _ in range(4))
    count, _ = condition.input([], np.int32), condition.input([3])
    condition.outputs(condition.op("LESS", [count, 3], bool))
    count, x = body.input([], np.int32), body.input([3])
    is_first = body.op("EQUAL", [count, 0], bool)
    chosen = body.op(
        "IF", [is_first, x], np.float32, then_subgraph_index=double, else_subgraph_index=negate
    )
    body.outputs(body.op("ADD", [count, 1]), chosen)
    double.outputs(double.op("MUL", [double.input([3]), 2.0]))
    negate.outputs(negate.op("NEG", [negate.input([3])]))
    regions = {"cond_subgraph_index": condition, "body_subgraph_index": body}
    results = [Spec(np.int32), Spec(np.float32)]
    return model.finish(model.op("WHILE", [0, model.input([3])], results, **regions)[1])


def _state() -> bytes:
    model = ModelWriter()
    x, handle = model.input([1, 2]), model.op("VAR_HANDLE", [], "RESOURCE", shared_name="total")
    y = model.op("RNN", [x, _weights(2, 2), _weights(2, 2), _weights(2), model.variable([1, 2])])
    total = model.op("ADD", [y, model.op("READ_VARIABLE", [handle], Spec(shape=[1, 2]))])
    total.table.shape = [1, 2]
    model.op("ASSIGN_VARIABLE", [handle, total], [])
    return model.finish(total)


def _strings() -> bytes:
    model = ModelWriter()
    words = model.op("GATHER", [np.array([b"a", b"", b"ccc"], object), model.input([2], np.int32)])
    is_equal = model.op("EQUAL", [words, model.input([2], object)], bool)
    return model.finish(words, model.op("WHERE", [is_equal], np.int64))


def _write_tflite(folder: Path) -> None:
    for make in (_classifier, _quantized, _moves, _control_flow, _state, _strings):
        (folder / f"{make.__name__[1:]}.tflite").write_bytes(make())


def _described() -> dict[str, bytes]:
    """A classifier, a detector and a sound model, with all kinds of metadata."""
    files = {
        "en": b"a\nb\nc\nd\n",
        "de": b"\xef\xbb\xbfw\r\nx\r\ny\r\nz",
        "fit": b"1,2,0\n\n1,1,1,.5",
    }
    labels = [extras.associated_file(name, locale=name) for name in ("en", "de")]
    scores = extras.tensor(
        "scores",
        [*labels, extras.associated_file("fit", "calibration")],
        calibration=[np.int8(1), np.float32(0.25)],
        threshold=[np.float32(0.125)],
    )
    image = extras.tensor(
        "image",
        image=[np.int8(1), {0: np.uint32(4), 1: np.uint32(4)}],
        normalization=[np.array([1, 2, 3], np.float32), np.array([128], np.float32)],
    )
    boxes = extras.tensor("boxes", boxes=[np.array([1, 0, 3, 2], np.uint32), np.int8(1)])
    classes = extras.tensor("classes", [extras.associated_file("en", "value_labels")])
    sound = extras.tensor("sound", audio=[np.uint32(4000), np.uint32(2)])

    def model(shape: list[int], *results: tuple[int, ...]) -> bytes:
        writer = ModelWriter()
        mean = writer.op("MEAN", [writer.input(shape), list(range(len(shape)))])
        return writer.finish(*(writer.op("ADD", [mean, _weights(*one)]) for one in results))

    parts = {
        "photo_classifier": (model([1, -1, -1, 3], (1, 4)), image, [scores]),
        "photo_detector": (
            model([1, 4, 4, 3], (1, 4, 4), (1, 4), (1, 4)),
            image,
            [boxes, classes, scores],
        ),
        "sound_classifier": (model([1, 64], (1, 4)), sound, [scores]),
    }
    return {
        name: extras.with_metadata(
            content, extras.description([given], outputs, name=name), files, zipfile.ZIP_DEFLATED
        )
        for name, (content, given, outputs) in parts.items()
    }


def _write_extras(folder: Path) -> None:
    """Models with metadata, alone and in bundles, and the files that `tflower run` gives them."""
    for name, content in (described := _described()).items():
        (folder / f"{name}.metadata").write_bytes(content)
        tflower.compile(content, "interpreter").save(folder / f"{name}.tflower")
    Image.new("RGB", (5, 4), "teal").save(folder / "photo.png")
    soundfile.write(folder / "sound.wav", np.linspace(-1, 1, 200), 8000)
    members = {"model.tflite": described["photo_classifier"], "notes.txt": b"a"}
    (folder / "flat.task").write_bytes(flat := extras.zipped(members))
    nested = extras.zipped({"inner.task": flat}, method=zipfile.ZIP_DEFLATED)
    (folder / "nested.task").write_bytes(nested)
    outside = ModelWriter()
    weights = outside.constant(_weights(2))
    weights.table.buffer, weights.table.externalBuffer = 0, 1
    outside.model.externalBuffers = [schema.ExternalBufferT(id=1, offset=0, length=8)]
    outside.model.externalBufferGroups = [schema.ExternalBufferGroupT("weights")]
    apart = outside.finish(outside.op("ADD", [outside.input([2]), weights]))
    for name, sections in {
        "whole": [(3, "a", described["sound_classifier"]), (4, "tokens", b"a")],
        "apart": [(3, "a", apart), (7, "a", _weights(2).tobytes())],
    }.items():
        (folder / f"{name}.litertlm").write_bytes(extras.bundle(*sections))


def _write_saved_models(folder: Path) -> None:
    import tensorflow as tf

    (vocabulary := folder / "vocabulary.txt").write_text("a\nb\n")

    def table() -> Any:
        columns = tf.string, tf.lookup.TextFileIndex.WHOLE_LINE, tf.int64, -1
        return tf.lookup.StaticHashTable(
            tf.lookup.TextFileInitializer(str(vocabulary), *columns), 9
        )

    def layers(module: Any, x: Any) -> Any:
        y = tf.nn.avg_pool2d(tf.nn.conv2d(x, module.weights, 1, "SAME"), 2, 1, "VALID")
        y = tf.quantization.fake_quant_with_min_max_args(tf.concat([y, y[:, ::-1]], 1))
        return tf.nn.softmax(tf.reduce_mean(y, [1, 2]))

    def loop(module: Any, x: Any) -> Any:
        def step(count: Any, y: Any) -> Any:
            return count + 1, tf.cond(count > 0, lambda: -y, lambda: y * module.weights)

        return module.weights.assign_add(tf.while_loop(lambda n, _: n < 3, step, (0, x))[1])

    def lookup(module: Any, words: Any) -> Any:
        return module.table.lookup(tf.strings.lower(words))

    for function, members, spec in [
        (layers, {"weights": tf.Variable(_weights(2, 2, 1, 2))}, tf.TensorSpec([None, 3, 3, 1])),
        (loop, {"weights": tf.Variable(_weights(2))}, tf.TensorSpec([2])),
        (lookup, {"table": table()}, tf.TensorSpec([2], tf.string)),
    ]:
        module = tf.Module()
        for name, member in members.items():
            setattr(module, name, member)
        module.run = tf.function(function.__get__(module), [spec], autograph=False)
        tf.saved_model.save(module, folder / f"{function.__name__}.savedmodel")

    v1 = tf.compat.v1
    with v1.Session(graph=tf.Graph()) as session:
        words, weights = (
            v1.placeholder(tf.string, [2]),
            v1.Variable(_weights(10, 2), use_resource=False),
        )
        rows = tf.nn.relu(tf.gather(weights, table().lookup(words)))
        session.run(weights.initializer)
        path = str(folder / "session.savedmodel")
        v1.saved_model.simple_save(
            session, path, {"x": words}, {"y": rows}, v1.tables_initializer()
        )
    with tf.Graph().as_default() as graph:
        module = tf.Module()
        module.weights = tf.constant(_weights(2, 2, 1, 2))
        layers(module, v1.placeholder(tf.float32, [1, 3, 3, 1]))
    (folder / "layers.pb").write_bytes(graph.as_graph_def().SerializeToString())
    vocabulary.unlink()


def _write_levels(source: Path) -> None:
    """The text of each level that the model passes, and its saved module."""

    def observe(level: str, module: ir.Module) -> None:
        text = ir.print_module(module, locations=level in ("tf", "tfl"))
        source.with_name(f"{source.stem}_{level}.mlir").write_text(text)

    ports = tflower.compile(source, "interpreter").inputs or ()
    shapes = [[abs(size) for size in port.type.shape] for port in ports]
    module = build_module(Source.of(source), "cpu", 1, shapes, observe)
    module.save(source.with_suffix(".tflower"))


def write_samples(folder: Path, with_tensorflow: bool) -> Iterator[Path]:
    """Yields each as it is done. A `.savedmodel` is a folder."""
    writers: list[Callable[[Path], None]] = [_write_tflite]
    for write in [*writers, _write_saved_models] if with_tensorflow else writers:
        write(folder)
    for source in sorted(folder.iterdir()):
        if source.suffix != ".pb":
            _write_levels(source)
    _write_extras(folder)
    yield from sorted(folder.iterdir())
