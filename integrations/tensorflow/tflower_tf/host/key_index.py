"""A hash table that finds the positions of strings or integers in an array of them."""

from __future__ import annotations

import numpy as np

from tflower_runtime.errors import InputError
from tflower_runtime.routines import routine
from tflower_tf.host.hash_functions import fingerprints

_SLOTS_PER_KEY = 3
"""At least. With a third of the slots taken, a search for an absent key tries 1.6 on average."""
_FREE = -1
_SPREAD = 0x9E3779B97F4A7C15
"""2^64 over the golden ratio, which spreads even steps evenly over the slots."""


class KeyIndex:
    """Open addressing. Of equal keys, the last counts."""

    def __init__(self, keys: np.ndarray) -> None:
        bits = (_SLOTS_PER_KEY * keys.size).bit_length() + (not keys.size)
        self._slots = np.full(1 << bits, _FREE, np.int64)
        hashes = _hashes(keys)
        self._parts = keys if keys.dtype == object else hashes, hashes, self._slots, 64 - bits
        _fill(*self._parts)
        self.size = np.count_nonzero(self._slots != _FREE)

    def find(self, keys: np.ndarray) -> np.ndarray:
        """A position for each key, or -1."""
        if (keys.dtype == object) != (self._parts[0].dtype == object):
            raise InputError(f"the table has no keys of the type {keys.dtype}")
        found: np.ndarray = _find(keys, _hashes(keys), *self._parts)
        return found


def _hashes(keys: np.ndarray) -> np.ndarray:
    return fingerprints(keys) if keys.dtype == object else keys.astype(np.int64, copy=False)


def _slot_of(
    key: bytes | int, hash_: int, keys: np.ndarray, hashes: np.ndarray, slots: np.ndarray, slot: int
) -> int:
    """The first from `slot` on that holds `key`, or is free."""
    while slots[slot] != _FREE and (hashes[slots[slot]] != hash_ or keys[slots[slot]] != key):
        slot = slot + 1 & len(slots) - 1
    return slot


@routine
def _fill(keys: np.ndarray, hashes: np.ndarray, slots: np.ndarray, shift: int) -> None:
    for place in range(len(keys)):
        first = hashes[place] * _SPREAD >> shift
        slots[_slot_of(keys[place], hashes[place], keys, hashes, slots, first)] = place


@routine
def _find(
    wanted: np.ndarray,
    wanted_hashes: np.ndarray,
    keys: np.ndarray,
    hashes: np.ndarray,
    slots: np.ndarray,
    shift: int,
) -> list[int]:
    places: list[int] = []
    for number in range(len(wanted)):
        hash_ = wanted_hashes[number]
        first = hash_ * _SPREAD >> shift
        places.append(slots[_slot_of(wanted[number], hash_, keys, hashes, slots, first)])
    return places
