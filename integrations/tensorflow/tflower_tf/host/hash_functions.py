"""FarmHash's Fingerprint64, MurmurHash64A and SipHash-2-4, as routines over arrays of strings.

Each gives its 64 bits as an int64.
"""

from __future__ import annotations

import numpy as np

from tflower_runtime.routines import routine

_K0, _K1, _K2 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F
"""FarmHash's three primes."""
_MURMUR = 0xC6A4A7935BD1E995
_MURMUR_SEED = 0xDECAFCAFFE
"""The default seed of TensorFlow's Hash64."""

_Pair = tuple[int, int]


def _word(text: bytes, at: int) -> int:
    return int.from_bytes(text[at : at + 8], "little")


def _rest(text: bytes) -> int:
    """The bytes that follow the last whole word."""
    word = 0
    for at in range(len(text) & -8, len(text)):
        word |= text[at] << 8 * (at & 7)
    return word


def _right(word: int, bits: int) -> int:
    """Rotates."""
    return word >> bits | word << 64 - bits


def _folded(word: int) -> int:
    return word ^ word >> 47


def _merged(first: int, second: int, factor: int) -> int:
    return _folded((second ^ _folded((first ^ second) * factor)) * factor) * factor


def _merged_four(a: int, b: int, c: int, d: int, salt: int, factor: int) -> _Pair:
    """A sum of the words, and their hash."""
    total = _right(a + b, 43) + _right(c, 30) + d
    return total, _merged(total, a + _right(b + salt, 18) + c, factor)


def _absorbed(text: bytes, a: int, b: int) -> _Pair:
    """Two seeds with 32 bytes mixed in."""
    a += _word(text, 0)
    last, middle = _word(text, 24), a + _word(text, 8) + _word(text, 16)
    return middle + last, _right(a + b + last, 21) + _right(middle, 44) + a


def _long_fingerprint(text: bytes) -> int:
    """Blocks of 64 bytes. The last one steps back to end with the text, and has its own factors."""
    y = 81 * _K1 + 113
    x, z = 81 * _K2 + _word(text, 0), _folded(y * _K2 + 113) * _K2
    v0, v1, w0, w1, factor, weight = 0, 0, 0, 0, _K1, 1
    for start in range(0, len(text), 64):
        at = min(start, len(text) - 64)
        block = text[at : at + 64]
        if start + 64 >= len(text):
            factor, weight = _K1 + 2 * (z & 0xFF), 9
            w0 += len(text) - 1 & 63
            v0 += w0
            w0 += v0
        x = _right(x + y + v0 + _word(block, 8), 37) * factor ^ w1 * weight
        y = _right(y + v1 + _word(block, 48), 42) * factor + v0 * weight + _word(block, 40)
        z = _right(z + w0, 33) * factor
        v0, v1 = _absorbed(block, v1 * factor, x + w0)
        w0, w1 = _absorbed(block[32:], z + w1, y + _word(block, 16))
        x, z = z, x
    first = _merged(v0, w0, factor) + _folded(y) * _K0 + z
    return _merged(first, _merged(v1, w1, factor) + x, factor)


def _fingerprint(text: bytes) -> int:
    size = len(text)
    factor = _K2 + 2 * size
    if size > 64:
        return _long_fingerprint(text)
    if size > 16:
        a = _word(text, 0) * (_K2 if size > 32 else _K1)
        c, d = _word(text, size - 8) * factor, _word(text, size - 16) * _K2
        y, z = _merged_four(a, _word(text, 8), c, d, _K2, factor)
        if size > 32:
            g, h = (y + _word(text, size - 32)) * factor, (z + _word(text, size - 24)) * factor
            y, z = _merged_four(_word(text, 16) * factor, _word(text, 24), g, h, a, factor)
        return z
    if size >= 8:
        a, b = _word(text, 0) + _K2, _word(text, size - 8)
        return _merged(_right(b, 37) * factor + a, (_right(a, 25) + b) * factor, factor)
    if size >= 4:
        a, b = int.from_bytes(text[:4], "little"), int.from_bytes(text[size - 4 :], "little")
        return _merged(size + (a << 3), b, factor)
    if size:
        a, b = text[0] + (text[size >> 1] << 8), size + (text[size - 1] << 2)
        return _folded(a * _K2 ^ b * _K0) * _K2
    return _K2


@routine
def fingerprints(texts: np.ndarray) -> list[int]:
    hashes: list[int] = []
    for text in texts:
        hashes.append(_fingerprint(text))
    return hashes


def _murmur_step(state: int, word: int) -> int:
    return (state ^ _folded(word * _MURMUR) * _MURMUR) * _MURMUR


def _murmur_end(state: int) -> int:
    return _folded(_folded(state) * _MURMUR)


@routine
def murmur_hashes(texts: np.ndarray) -> list[int]:
    hashes: list[int] = []
    for text in texts:
        state = _MURMUR_SEED ^ len(text) * _MURMUR
        for at in range(0, len(text) - 7, 8):
            state = _murmur_step(state, _word(text, at))
        if len(text) & 7:
            state = (state ^ _rest(text)) * _MURMUR
        hashes.append(_murmur_end(state))
    return hashes


@routine
def chained(firsts: np.ndarray, seconds: np.ndarray) -> list[int]:
    """TensorFlow's FingerprintCat64."""
    hashes: list[int] = []
    for number in range(len(firsts)):
        hashes.append(_murmur_end(_murmur_step(firsts[number] ^ _MURMUR, seconds[number])))
    return hashes


def _sip_round(a: int, b: int, c: int, d: int) -> tuple[int, int, int, int]:
    a, c = a + b, c + d
    b, d = _right(b, 64 - 13) ^ a, _right(d, 64 - 16) ^ c
    a, c = _right(a, 32) + d, c + b
    return a, _right(b, 64 - 17) ^ c, _right(c, 32), _right(d, 64 - 21) ^ a


@routine
def sip_hashes(texts: np.ndarray, key0: int, key1: int) -> list[int]:
    hashes: list[int] = []
    for text in texts:
        a, b = key0 ^ 0x736F6D6570736575, key1 ^ 0x646F72616E646F6D
        c, d = key0 ^ 0x6C7967656E657261, key1 ^ 0x7465646279746573
        for at in range(0, len(text) + 1, 8):
            word = _word(text, at) if at + 8 <= len(text) else _rest(text) | len(text) << 56
            d ^= word
            for _ in range(2):
                a, b, c, d = _sip_round(a, b, c, d)
            a ^= word
        c ^= 0xFF
        for _ in range(4):
            a, b, c, d = _sip_round(a, b, c, d)
        hashes.append(a ^ b ^ c ^ d)
    return hashes
