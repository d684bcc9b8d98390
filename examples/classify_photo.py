"""Says what a photo shows, with an image classifier such as a TFLite MobileNet."""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import tflower


def read_photo(path: Path, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """A batch of one photo. Pixels span an 8-bit type, or 0 to 1 for a float model."""
    _, height, width, _ = shape
    upright = ImageOps.exif_transpose(Image.open(path))
    photo = upright.convert("RGB").resize((width, height), Image.Resampling.BILINEAR)
    pixels = np.asarray(photo, np.int32)[np.newaxis]
    return pixels / 255 if dtype.kind == "f" else pixels + np.iinfo(dtype).min


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("photo", type=Path)
    parser.add_argument("labels", type=Path, help="a text file with a line for each class")
    options = parser.parse_args(arguments)

    classifier = tflower.compile(options.model)
    [image], [output] = classifier.inputs, classifier.outputs
    [scores] = classifier(read_photo(options.photo, image.type.shape, image.type.dtype))
    if quantization := output.type.quantization:
        scores = quantization.scale * (scores.astype(np.float32) - quantization.zero_point)

    labels = options.labels.read_text("utf-8-sig").splitlines()
    for best in np.argsort(-scores)[:3]:
        print(f"{scores[best]:.2f}  {labels[best]}")


if __name__ == "__main__":
    main()
