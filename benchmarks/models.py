"""The benchmarks' models: Keras architectures with seeded weights, converted once and kept."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

FOLDER = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache")).expanduser() / "tflower" / "benchmarks"

_IMAGE_SIZE = 224


def encoder() -> Any:
    """A transformer encoder: 6 layers of width 384 with 12 heads, on 128 tokens."""
    import keras
    from keras import layers

    keras.utils.set_random_seed(0)
    tokens = x = keras.Input((128, 384), batch_size=1)
    for _ in range(6):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(12, 32)(x, x))
        hidden = layers.Dense(1536, activation="gelu")(x)
        x = layers.LayerNormalization()(x + layers.Dense(384)(hidden))
    return keras.Model(tokens, x)


def lstm() -> Any:
    """Two LSTM layers of 256 over 100 steps of 80 features, and a dense layer of 32."""
    import keras
    from keras import layers

    keras.utils.set_random_seed(0)
    steps = x = keras.Input((100, 80), batch_size=1)
    for _ in range(2):
        x = layers.LSTM(256, return_sequences=True)(x)
    return keras.Model(steps, layers.Dense(32)(x))


def _converted(build: Callable[[], Any]) -> bytes:
    from e2e.models import keras_models

    return bytes(keras_models.to_tflite(build()))


def _application(name: str, is_quantized: bool = False) -> bytes:
    from e2e.models import keras_models

    calibration = keras_models.images(name, _IMAGE_SIZE, 4) if is_quantized else None
    return bytes(keras_models.to_tflite(keras_models.build(name, _IMAGE_SIZE), calibration))


MODELS: dict[str, Callable[[], bytes]] = {
    "MobileNetV2": functools.partial(_application, "MobileNetV2"),
    "ResNet50": functools.partial(_application, "ResNet50"),
    "EfficientNetB0": functools.partial(_application, "EfficientNetB0"),
    "encoder": functools.partial(_converted, encoder),
    "LSTM": functools.partial(_converted, lstm),
    "MobileNetV2-int8": functools.partial(_application, "MobileNetV2", is_quantized=True),
    "ResNet50-int8": functools.partial(_application, "ResNet50", is_quantized=True),
}


def tflite_file(name: str) -> Path:
    """One of `MODELS`, or any .tflite file by its path."""
    if name not in MODELS:
        return Path(name)
    path = FOLDER / f"{name}.tflite"
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        partial.write_bytes(MODELS[name]())
        partial.replace(path)
    return path
