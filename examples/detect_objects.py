"""Finds the objects in a photo, with a quantized TFLite SSD that does its own post-processing."""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps

import tflower

LEAST_SCORE = 0.5


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("photo", type=Path)
    parser.add_argument("labels", type=Path, help="a text file with a line for each class")
    parser.add_argument("--output", type=Path, help="where to save the photo with its boxes")
    options = parser.parse_args(arguments)

    detector = tflower.compile(options.model)
    _, height, width, _ = detector.inputs[0].type.shape
    photo = ImageOps.exif_transpose(Image.open(options.photo)).convert("RGB")
    pixels = np.asarray(photo.resize((width, height), Image.Resampling.BILINEAR))
    # Decoding the boxes and suppressing the overlaps are part of the same native call.
    [boxes], [classes], [scores], [count] = detector(pixels[np.newaxis])

    labels = options.labels.read_text("utf-8-sig").splitlines()
    canvas = ImageDraw.Draw(photo)
    for found in np.flatnonzero(scores[: int(count)] >= LEAST_SCORE):
        top, left, bottom, right = boxes[found].clip(0, 1) * (2 * [photo.height, photo.width])
        label = labels[int(classes[found])]
        print(f"{scores[found]:.2f}  {label}  x {left:.0f}-{right:.0f}  y {top:.0f}-{bottom:.0f}")
        canvas.rectangle((left, top, right, bottom), outline="yellow", width=2)
        canvas.text((left + 4, top + 2), label, fill="yellow")
    if options.output:
        photo.save(options.output)


if __name__ == "__main__":
    main()
