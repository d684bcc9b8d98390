"""Supplies an op that tflower lacks, DecodeWebP, and compiles a function that needs it."""

import argparse
import io
from pathlib import Path

import numpy as np
import tensorflow as tf
from PIL import Image

import tflower

MODES = {3: "RGB", 4: "RGBA"}


@tflower.custom_op("DecodeWebP")
def decode_webp(contents: np.ndarray, *, channels: int) -> np.ndarray:
    """Operands come as arrays, and keyword-only parameters are the op's attributes."""
    image = Image.open(io.BytesIO(contents.item())).convert(MODES[channels])
    return np.asarray(image)[np.newaxis]


@tf.function(input_signature=[tf.TensorSpec([], tf.string)])
def mean_colour(contents: tf.Tensor) -> tf.Tensor:
    frames = tf.io.decode_webp(contents, channels=3)
    # Python runs only the decoding. The rest is native code, for each size of image that comes.
    return tf.reduce_mean(tf.cast(frames, tf.float32), axis=[0, 1, 2])


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, nargs="+", metavar="WEBP")
    options = parser.parse_args(arguments)

    module = tflower.compile(mean_colour)
    for path in options.images:
        red, green, blue = module(path.read_bytes())
        print(f"{path.name}: red {red:.1f}, green {green:.1f}, blue {blue:.1f}")


if __name__ == "__main__":
    main()
