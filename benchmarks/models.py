"""The benchmarks' models: Keras architectures with seeded weights, and real files."""

from __future__ import annotations

import functools
import os
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

FOLDER = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache")).expanduser() / "tflower" / "benchmarks"

_IMAGE_SIZE = 224


def encoder(length: int | None = 128, batch: int | None = 1) -> Any:
    """A transformer encoder: 6 layers of width 384 with 12 heads."""
    import keras
    from keras import layers

    keras.utils.set_random_seed(0)
    tokens = x = keras.Input((length, 384), batch_size=batch)
    for _ in range(6):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(12, 32)(x, x))
        hidden = layers.Dense(1536, activation="gelu")(x)
        x = layers.LayerNormalization()(x + layers.Dense(384)(hidden))
    return keras.Model(tokens, x)


def vision_transformer() -> Any:
    """ViT-Small on patches of 16, with the mean of its 196 tokens in place of a class token."""
    import keras
    from keras import layers

    keras.utils.set_random_seed(0)
    image = keras.Input((_IMAGE_SIZE, _IMAGE_SIZE, 3), batch_size=1)
    x = layers.Reshape((-1, 384))(layers.Conv2D(384, 16, strides=16)(image))
    x = x + np.random.default_rng(0).normal(0, 0.02, x.shape).astype(np.float32)
    for _ in range(12):
        normal = layers.LayerNormalization()(x)
        x = x + layers.MultiHeadAttention(6, 64)(normal, normal)
        hidden = layers.Dense(1536, activation="gelu")(layers.LayerNormalization()(x))
        x = x + layers.Dense(384)(hidden)
    pooled = layers.GlobalAveragePooling1D()(layers.LayerNormalization()(x))
    return keras.Model(image, layers.Dense(1000)(pooled))


def lstm() -> Any:
    """Two LSTM layers of 256 over 100 steps of 80 features, and a dense layer of 32."""
    import keras
    from keras import layers

    keras.utils.set_random_seed(0)
    steps = x = keras.Input((100, 80), batch_size=1)
    for _ in range(2):
        x = layers.LSTM(256, return_sequences=True)(x)
    return keras.Model(steps, layers.Dense(32)(x))


@functools.cache
def application(name: str, size: int = _IMAGE_SIZE) -> Any:
    from e2e.models import keras_models

    return keras_models.build(name, size)


class Recipe(NamedTuple):
    build: Callable[[], Any]
    """Gives the Keras model, with the same weights every time."""
    input_range: tuple[float, float] = (-1, 1)
    batch: int = 1
    quantized_for: str | None = None
    """For an int8 model: the Keras application whose kind of images calibrates it."""


_MOBILENET = Recipe(lambda: application("MobileNetV2"))
_RESNET = Recipe(lambda: application("ResNet50"), (-120, 130))

MODELS = {
    "MobileNetV2": _MOBILENET,
    "ResNet50": _RESNET,
    "EfficientNetB0": Recipe(lambda: application("EfficientNetB0"), (0, 255)),
    "encoder": Recipe(encoder),
    "LSTM": Recipe(lstm),
    "MobileNetV2-int8": _MOBILENET._replace(quantized_for="MobileNetV2"),
    "ResNet50-int8": _RESNET._replace(quantized_for="ResNet50"),
}

UNTUNED = {
    "InceptionV3": Recipe(lambda: application("InceptionV3", 299)),
    "ConvNeXtTiny": Recipe(lambda: application("ConvNeXtTiny"), (0, 255)),
    "ViT-Small": Recipe(vision_transformer),
    "MobileNetV2-batch8": _MOBILENET._replace(batch=8),
    "ResNet50-batch8": _RESNET._replace(batch=8),
}
"""Models that no schedule is tuned on, to show whether the gains on `MODELS` carry over."""

RECIPES = MODELS | UNTUNED

REAL_FILES = [
    "mlperf-tiny/ad01_int8.tflite",
    "mlperf-tiny/kws_ref_model.tflite",
    "mlperf-tiny/vww_96_int8.tflite",
    "mlperf-tiny/pretrainedResnet_quant.tflite",
    "coral/mobilenet_v2_1.0_224_quant.tflite",
    "coral/movenet_single_pose_lightning_ptq.tflite",
    "mediapipe/face_landmark.tflite",
    "tflite-support/yamnet.tflite",
    "dtln/model_quant_1.tflite",
]
"""Under $TFLOWER_MODELS: MLPerf Tiny, then uint8, int8 and float vision, and two of audio."""


def kept(name: str, write: Callable[[Path], object]) -> Path:
    """The file or folder `name` of the cache. `write` makes it, the first time only."""
    path = FOLDER / name
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f"partial-{os.getpid()}-{name}")
        write(partial)
        partial.replace(path)
    return path


def key(name: str) -> str:
    """What the cache calls the files made from a model. Those of a path follow its content."""
    if name in RECIPES:
        return name
    return f"{Path(name).stem}-{zlib.crc32(Path(name).read_bytes()):08x}"


def has_saved_model(name: str) -> bool:
    return name in RECIPES and RECIPES[name].quantized_for is None


def saved_model(name: str) -> Path:
    """A float model of `RECIPES`, with the weights and the batch of its .tflite file."""

    def export(folder: Path) -> None:
        import tensorflow as tf

        model = RECIPES[name].build()
        signature = [tf.TensorSpec((RECIPES[name].batch, *model.input_shape[1:]), tf.float32)]
        model.export(str(folder), input_signature=signature, verbose=False)

    if not has_saved_model(name):
        raise LookupError("the model has no SavedModel")
    return kept(name, export)


def _converted(name: str) -> bytes:
    import tensorflow as tf

    from e2e.models import keras_models

    if calibrated := RECIPES[name].quantized_for:
        calibration = keras_models.images(calibrated, _IMAGE_SIZE, 4)
        return bytes(keras_models.to_tflite(RECIPES[name].build(), calibration))
    return bytes(tf.lite.TFLiteConverter.from_saved_model(str(saved_model(name))).convert())


def tflite_file(name: str) -> Path:
    """One of `RECIPES`, or any .tflite file by its path."""
    if name not in RECIPES:
        return Path(name)
    return kept(f"{name}.tflite", lambda path: path.write_bytes(_converted(name)))
