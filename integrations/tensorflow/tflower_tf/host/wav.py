"""Reading and writing WAV files that are held in strings."""

from __future__ import annotations

import struct

import numpy as np

from tflower_compiler import ir
from tflower_runtime.errors import InputError
from tflower_tf.host.registry import runs, scalar

_PCM = 1
"""The code of uncompressed samples in a WAV file's header."""
_FULL_SCALE = 32768
"""The 16-bit sample that stands for 1."""


def _wav_chunks(file: bytes) -> dict[bytes, bytes]:
    if file[:4] != b"RIFF" or file[8:12] != b"WAVE":
        raise InputError("the string is not a WAV file")
    chunks: dict[bytes, bytes] = {}
    position = 12
    while position + 8 <= len(file) and b"data" not in chunks:
        name, size = struct.unpack_from("<4sI", file, position)
        chunks[name] = file[position + 8 : position + 8 + size]
        if len(chunks[name]) < size:
            raise InputError("the WAV file is cut short")
        position += 8 + size + size % 2
    if len(chunks.get(b"fmt ", b"")) < 16 or b"data" not in chunks:
        raise InputError("the WAV file lacks its format or its samples")
    return chunks


@runs("tf.DecodeWav")
def decode_wav(
    contents: np.ndarray, *, desired_channels: int = -1, desired_samples: int = -1
) -> list[np.ndarray]:
    chunks = _wav_chunks(scalar(contents, "the WAV file"))
    coding, channels, rate, _, _, bits = struct.unpack_from("<HHiIHH", chunks[b"fmt "])
    if (coding, bits) != (_PCM, 16) or not channels:
        raise InputError("the WAV file does not hold 16-bit PCM")
    frames = len(chunks[b"data"]) // (2 * channels)
    samples = np.frombuffer(chunks[b"data"], "<i2", frames * channels).reshape(frames, channels)
    if desired_channels >= 0:
        samples = samples[:, np.minimum(np.arange(desired_channels), channels - 1)]
    if desired_samples >= 0:
        samples = np.pad(samples, [(0, max(desired_samples - frames, 0)), (0, 0)])[:desired_samples]
    return [samples / np.float32(_FULL_SCALE), np.array(rate, np.int32)]


@runs("tf.EncodeWav")
def encode_wav(audio: np.ndarray, sample_rate: np.ndarray) -> np.ndarray:
    rate = scalar(sample_rate, "the sample rate")
    if audio.ndim != 2 or not audio.shape[1] or rate <= 0:
        raise InputError("a WAV file takes frames by channels, and a positive sample rate")
    scaled = np.nan_to_num(audio).astype(np.float64) * _FULL_SCALE
    rounded = np.trunc(scaled + np.copysign(0.5, scaled))
    data = rounded.clip(-_FULL_SCALE, _FULL_SCALE - 1).astype("<i2").tobytes()
    frame = 2 * audio.shape[1]
    riff = struct.pack("<4sI4s", b"RIFF", 36 + len(data), b"WAVE")
    layout = struct.pack("<4sIHHIIHH", b"fmt ", 16, _PCM, frame // 2, rate, rate * frame, frame, 16)
    return np.array(riff + layout + struct.pack("<4sI", b"data", len(data)) + data, ir.STRING)
