"""Removes the noise from speech, 8 ms at a time, with the stateful SavedModel of DTLN.

The model is `pretrained_model/dtln_saved_model` in https://github.com/breizhn/DTLN.
"""

import argparse
import wave
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

import tflower

RATE = 16_000
WINDOW, HOP = 512, 128
"""In samples. The output lags the input by their difference."""
FULL_SCALE = 2**15


def denoise(model: tflower.Module, hops: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """The module keeps the state of its LSTMs from call to call, so each stream resets it."""
    model.reset()
    heard, cleaned = np.zeros((2, WINDOW), np.float32)
    for hop in hops:
        heard = np.concatenate([heard[HOP:], hop])
        cleaned = np.pad(cleaned[HOP:], (0, HOP)) + model(heard[np.newaxis]).ravel()
        yield cleaned[:HOP]


def read_hops(recording: wave.Wave_read) -> Iterator[np.ndarray]:
    while frames := recording.readframes(HOP):
        samples = np.frombuffer(frames, np.int16).astype(np.float32) / FULL_SCALE
        yield np.pad(samples, (0, HOP - samples.size))


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("noisy", help="a WAV file")
    parser.add_argument("clean", help="the WAV file to write")
    options = parser.parse_args(arguments)
    if Path(options.clean).resolve() == Path(options.noisy).resolve():
        parser.error("the recording is read as the result is written, so they must be two files")

    with wave.open(options.noisy) as noisy:
        if (noisy.getnchannels(), noisy.getsampwidth(), noisy.getframerate()) != (1, 2, RATE):
            parser.error("the recording must be mono, with 16-bit samples at 16 kHz")
        model = tflower.compile(options.model, threads=1)
        with wave.open(options.clean, "wb") as clean:
            clean.setparams(noisy.getparams())
            for hop in denoise(model, read_hops(noisy)):
                samples = (hop * FULL_SCALE).clip(-FULL_SCALE, FULL_SCALE - 1)
                clean.writeframes(samples.astype(np.int16).tobytes())


if __name__ == "__main__":
    main()
