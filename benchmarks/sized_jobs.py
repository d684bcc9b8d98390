"""Six kinds of job whose inputs change size with each call, and the peer of each."""

from __future__ import annotations

import os
import sysconfig
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import engines, models

_Random = np.random.Generator

_PHOTOS = ("coral/grace_hopper.bmp", "coral/parrot.jpg")
_MTCNN_INPUTS = ("input:0", "min_size:0", "thresholds:0", "factor:0")
_MTCNN_OUTPUTS = ("prob:0", "landmarks:0", "box:0")
_MTCNN_SETTINGS = (40, [0.6, 0.7, 0.7], 0.709)
"""The smallest face, the three networks' thresholds and the pyramid's factor, as is usual."""
_SIGNATURE = "serving_default"


class Job(NamedTuple):
    file: Callable[[], Path]
    """Converts the model, if that is still to do."""
    sample: Callable[[_Random], list[np.ndarray]]
    """The inputs of one call."""
    is_real: bool = False
    """Whether it needs $TFLOWER_MODELS."""


def _real(name: str) -> Path:
    return Path(os.environ["TFLOWER_MODELS"], name)


def _convolutional() -> Any:
    """A small residual network that gives ten scores for each 8x8 pixels."""
    import keras
    from keras import layers

    keras.utils.set_random_seed(0)
    image = x = keras.Input((None, None, 3))
    for width in 32, 64, 128:
        x = layers.Conv2D(width, 3, 2, "same", activation="relu")(x)
        x = x + layers.Conv2D(width, 3, padding="same", activation="relu")(x)
        x = layers.SeparableConv2D(width, 3, padding="same", activation="relu")(x)
    return keras.Model(image, layers.Conv2D(10, 1)(x))


def _gru() -> Any:
    """128 units in each direction over 80 features, and a dense layer of 32."""
    import keras
    from keras import layers

    keras.utils.set_random_seed(0)
    steps = keras.Input((None, 80))
    states = layers.Bidirectional(layers.GRU(128, return_sequences=True))(steps)
    return keras.Model(steps, layers.Dense(32)(states))


def _saved(name: str, build: Callable[[], Any]) -> Path:
    return models.kept(name, lambda folder: build().export(str(folder), verbose=False))


def _converted(name: str, build: Callable[[], Any]) -> Path:
    def convert(path: Path) -> None:
        import tensorflow as tf

        source = str(_saved(name, build))
        path.write_bytes(tf.lite.TFLiteConverter.from_saved_model(source).convert())

    return models.kept(f"{name}.tflite", convert)


def _noise(*dimensions: int | tuple[int, int], scale: float = 1) -> Callable[..., Any]:
    """A pair has the least and the greatest size."""

    def sample(random: _Random) -> list[np.ndarray]:
        shape = [
            n if isinstance(n, int) else random.integers(*n, endpoint=True) for n in dimensions
        ]
        return [random.random(shape, np.float32) * np.float32(scale)]

    return sample


def _photo(random: _Random) -> list[np.ndarray]:
    from PIL import Image

    photo = Image.open(_real(random.choice(_PHOTOS))).convert("RGB")
    width = int(random.integers(160, 480))
    height = round(width * photo.height / photo.width * random.uniform(0.9, 1.1))
    blue_green_red = np.asarray(photo.resize((width, height)))[:, :, ::-1]
    return [np.array(x, np.float32, order="C") for x in (blue_green_red, *_MTCNN_SETTINGS)]


def _source_file(random: _Random) -> list[np.ndarray]:
    """One of Python's own library."""
    paths = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    return [np.array([paths[random.integers(len(paths))].read_bytes()], object)]


JOBS = {
    "encoder": Job(
        lambda: _converted("any-encoder", lambda: models.encoder(None, None)),
        _noise((1, 4), (8, 128), 384),
    ),
    "convolutional": Job(
        lambda: _converted("any-convolutional", _convolutional), _noise(1, (96, 384), (96, 384), 3)
    ),
    "MobileNetV3": Job(
        lambda: _converted("any-MobileNetV3", lambda: models.application("MobileNetV3Small")),
        _noise((1, 8), 224, 224, 3, scale=255),
    ),
    "GRU": Job(lambda: _saved("any-GRU", _gru), _noise((1, 8), (10, 200), 80)),
    "mtcnn": Job(lambda: _real("mtcnn/mtcnn.pb"), _photo, is_real=True),
    "guesslang": Job(lambda: _real("guesslang/model"), _source_file, is_real=True),
}


def ours(path: Path, threads: int) -> engines.Call:
    import tflower

    if path.suffix == ".pb":
        return tflower.compile(path, threads=threads, inputs=_MTCNN_INPUTS, outputs=_MTCNN_OUTPUTS)
    return tflower.compile(path, threads=threads, exported_names=[_SIGNATURE] * path.is_dir())


def peer_name(path: Path) -> str:
    return "LiteRT" if path.suffix == ".tflite" else "TensorFlow"


def peer(path: Path, threads: int) -> engines.Call:
    return _litert(path, threads) if path.suffix == ".tflite" else _tensorflow(path, threads)


def _litert(path: Path, threads: int) -> engines.Call:
    model = engines.interpreter(path, threads)
    [source], [result] = model.get_input_details(), model.get_output_details()

    def call(array: np.ndarray) -> Any:
        model.resize_tensor_input(source["index"], array.shape)
        model.allocate_tensors()
        model.set_tensor(source["index"], array)
        model.invoke()
        return model.get_tensor(result["index"])

    return call


def _tensorflow(path: Path, threads: int) -> engines.Call:
    import tensorflow as tf

    session = engines.session(tf.Graph(), threads)
    with session.graph.as_default():
        if path.is_dir():
            saved = tf.compat.v1.saved_model.load(session, ["serve"], str(path))
            signature = saved.signature_def[_SIGNATURE]
            inputs, outputs = (
                [ports[key].name for key in sorted(ports)]
                for ports in (signature.inputs, signature.outputs)
            )
        else:
            tf.import_graph_def(tf.compat.v1.GraphDef.FromString(path.read_bytes()), name="")
            inputs, outputs = list(_MTCNN_INPUTS), list(_MTCNN_OUTPUTS)
    call: engines.Call = session.make_callable(outputs, inputs)
    return call
