"""Large constants, which are known by a name and whose contents are made only when asked for."""

from __future__ import annotations

import hashlib
import weakref
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TypeGuard

import numpy as np

from tflower_compiler.ir.types import STRING, Type
from tflower_runtime.private_copies import page_out

_MOST_PLAIN_BYTES = 4096
"""A constant up to one page is no weight: passes look at it, and each program has its own copy."""
_MOST_PLAIN_BYTES_IN_FLASH = 64
"""The same when `saving_space`. The code that decodes a weight takes about so many bytes."""
_IS_SAVING_SPACE = ContextVar("is_saving_space", default=False)

UNPACK = "tflower.unpack_bits"
"""Gives a byte for each element of so many `bits` in a constant. It is for `keeps_weights` only."""

_names: dict[int, dict[Hashable, str]] = {}
"""By the `id` of an array that owns memory, the names of the parts of it that have been hashed."""


@dataclass(frozen=True)
class Weight:
    """The `value` of a constant op that passes do not read. Equal names mean equal bytes."""

    name: str
    type: Type
    make: Callable[[], np.ndarray] = field(compare=False, repr=False)
    """Gives the bytes, as an array of any shape and element type."""

    @classmethod
    def of(cls, array: np.ndarray) -> Weight:
        return cls(name_of(array), Type.of(array), Stored(array))

    @classmethod
    def derived(cls, type_: Type, make: Derived) -> Weight:
        names = [item.name if isinstance(item, Weight) else name_of(item) for item in make.inputs]
        text = repr([make.method, *names]).encode()
        return cls(_digest(b"recipe", np.frombuffer(text, np.uint8)), type_, make)

    @property
    def nbytes(self) -> int:
        return self.type.nbytes

    def write(self, destination: np.ndarray) -> None:
        """Puts the bytes into as many of `destination`, with no copy in between."""
        made = self.make()
        np.copyto(destination.view(made.dtype).reshape(made.shape), made)

    def view(self) -> np.ndarray:
        """As `contents`, for a reader that takes any strides."""
        made = self.make()
        if (made.shape, made.dtype) == (self.type.shape, self.type.dtype):
            return made
        return np.ascontiguousarray(made).reshape(-1).view(self.type.dtype).reshape(self.type.shape)

    def contents(self) -> np.ndarray:
        """Nothing keeps the result, so each call does all the work again."""
        return np.asarray(self.view(), order="C")


@dataclass(frozen=True, eq=False)
class Stored:
    """The `make` of a weight that is used as the source has it."""

    array: np.ndarray

    def __call__(self) -> np.ndarray:
        return self.array


@dataclass(frozen=True, eq=False)
class Derived:
    """The `make` of a weight that is computed from others, which it reaches only by `inputs`.

    So `dataclasses.replace` gives the same work on other inputs.
    """

    method: str
    """A text that says all that it does."""
    inputs: tuple[np.ndarray | Weight, ...]

    def __call__(self) -> np.ndarray:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Packed(Derived):
    """The `make` of a weight whose elements share the bytes of its input, lowest bits first."""

    bits: int
    is_signed: bool

    def __call__(self) -> np.ndarray:
        return unpacked(contents_of(self.inputs[0]), self.bits, self.is_signed)


def unpacked(stored: np.ndarray, bits: int, is_signed: bool) -> np.ndarray:
    """A byte for each element of 2 or 4 `bits` in the bytes `stored`."""
    count = 8 // bits
    # Whole groups of bytes at a time: NumPy is ten times slower along an axis of 2.
    spread = stored.reshape(-1).astype(f"<u{count}")
    for step in range(count // 2, 0, -1):
        spread |= spread << step * (8 - bits)
        kept = (2 ** (step * bits) - 1).to_bytes(step, "little") * (count // step)
        spread &= int.from_bytes(kept, "little")
    elements = spread.view(np.uint8)
    if not is_signed:
        return elements
    elements ^= 1 << bits - 1
    elements -= 1 << bits - 1
    return elements.view(np.int8)


def contents_of(value: np.ndarray | Weight) -> np.ndarray:
    return value.contents() if isinstance(value, Weight) else value


def page_out_sources(value: np.ndarray | Weight) -> None:
    """Lets the bytes that `value` was just made from leave memory, if a file holds them."""
    if isinstance(value, np.ndarray):
        page_out(value)
    elif isinstance(value.make, Stored):
        page_out(value.make.array)
    elif isinstance(value.make, Derived):
        for item in value.make.inputs:
            page_out_sources(item)


@contextmanager
def saving_space() -> Iterator[None]:
    """Reads and compiles a model for a microcontroller.

    Small weights keep their encoding too. Pools take one pass, 16-bit sums are not widened by
    fusion, and LSTMs have neither tables nor a product for all steps. It is a mode and no option,
    since the reader, the folder and many passes ask `is_weight`, and must all agree.
    """
    token = _IS_SAVING_SPACE.set(True)
    try:
        yield
    finally:
        _IS_SAVING_SPACE.reset(token)


def is_saving_space() -> bool:
    return _IS_SAVING_SPACE.get()


def _most_plain_bytes() -> int:
    return _MOST_PLAIN_BYTES_IN_FLASH if is_saving_space() else _MOST_PLAIN_BYTES


def is_large(type_: Type) -> bool:
    return type_.dtype != STRING and type_.nbytes > _most_plain_bytes()


def is_weight(array: np.ndarray | None) -> TypeGuard[np.ndarray]:
    """Whether a constant is large, and no broadcast of a smaller one."""
    if array is None or array.nbytes <= _most_plain_bytes() or array.dtype == STRING:
        return False
    return all(stride or size == 1 for size, stride in zip(array.shape, array.strides))


def name_of(array: np.ndarray) -> str:
    """A hash of the bytes of `array`, which must never change. Memory is hashed only once."""
    owner = array
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    # Several threads may hash parts of one array.
    fresh: dict[Hashable, str] = {}
    if _names.setdefault(id(owner), fresh) is fresh:
        weakref.finalize(owner, _names.pop, id(owner))
    layout = () if array.flags.c_contiguous else (array.shape, array.strides)
    known, place = _names[id(owner)], (array.ctypes.data, array.nbytes, layout)
    if place not in known:
        known[place] = _digest(b"stored", np.ascontiguousarray(array).reshape(-1).view(np.uint8))
        page_out(array)
    return known[place]


def _digest(kind: bytes, content: np.ndarray) -> str:
    # Names are keys of the disk cache, where one model must not be able to pose as another.
    digest = hashlib.sha256(kind)
    digest.update(content.data)
    return digest.hexdigest()[:40]
