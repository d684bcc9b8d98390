"""The calling convention of compiled code.

    int32_t tflower_run(const struct Context *context, void *const buffers[]);

`buffers` holds the inputs, the variables that the function reads, the outputs, and the new values
of the variables that it writes: all dense, row-major and aligned to their elements. The function
writes only to the last two groups and to the arena, whose contents at the start mean nothing, and
never allocates. It returns `SUCCESS`, `CANCELLED`, or the number of the check that failed, counting
from 1. The caller keeps the new values of the variables only on success.

A variable that is `in_place` is written where it is read. The buffer for its new value is its
journal (`journal.ll`), with which the caller takes back a call that failed. For a `reusable` pair,
the caller may pass the input's buffer as the output, if it overlaps no other.

Code for many sizes takes one more input after the others: the `int64_t` table of its layout.

The context's `weights` is a table of `int64_t`. Each is the distance in bytes from the table to a
piece of read-only memory: first the program's own constants, then each weight that it shares.

The function computes in a float mode of its own. `poll` runs in the caller's, which is also what
the function leaves behind.
"""

from __future__ import annotations

import ctypes
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tflower_runtime.layout import Layout

CONVENTION = 2
"""Saved code runs only if it names this number.

Raise it with any change that older code would notice: to what this file describes, to the functions
that code imports, or to the variables of entropy.py.
"""

ENTRY = "tflower_run"
RUN_TASKS = "tflower_run_tasks"
"""`void(pool, kernel, buffers, int64_t tasks, bool backward)`, which the code imports.

Its only other import is `journal.KEEP`.
"""

SUCCESS = 0
CANCELLED = -1

ALIGNMENT = 64
"""Of the weights, the arena, and each buffer in them: a cache line, and AVX-512's vector."""
_HUGE_PAGE_BYTES = 2 << 20
"""Linux's transparent huge page, on x86-64 and on Arm with pages of 4 kB."""


class Context(ctypes.Structure):
    """`poll` is null or `int32_t(context)`. Loops call it now and then, and end unless it is 0."""

    _fields_ = (
        ("pool", ctypes.c_void_p),
        ("weights", ctypes.c_void_p),
        ("arena", ctypes.c_void_p),
        ("poll", ctypes.c_void_p),
    )


@dataclass(frozen=True)
class Signature:
    """What the caller must provide. `results` ends with those for `state_outputs`."""

    results: Sequence[tuple[tuple[int, ...], np.dtype]]
    state_inputs: Sequence[str]
    state_outputs: Sequence[str]
    arena_bytes: int
    messages: Sequence[str]
    """For each check, what to say when it fails."""
    guesses: Sequence[int]
    """The numbers of the checks that guard a guessed size."""
    in_place: Sequence[str]
    """Some of the `state_outputs`."""
    reusable: Sequence[tuple[int, int]]
    """The number of an input, and that of the output which is an update of it."""
    layout: Layout | None = None
    """Code for many sizes has one, which stands for `arena_bytes` and the shapes of `results`."""


@dataclass(frozen=True)
class NativeProgram:
    """`code` is a relocatable object that defines `ENTRY`."""

    code: bytes
    constants: np.ndarray
    weights: Mapping[str, np.ndarray]
    """The bytes of each packed form by its name, in the order of the table."""
    signature: Signature

    def weight_table(self) -> np.ndarray:
        """What the context's `weights` points to. A copy of it would be wrong."""
        pieces = [self.constants, *self.weights.values()]
        table = np.array([piece.ctypes.data for piece in pieces], np.int64)
        table -= table.ctypes.data
        return table


def aligned_bytes(size: int) -> np.ndarray:
    """Zeros. NumPy asks for huge pages for large blocks, which pays only if they cover them."""
    alignment = _HUGE_PAGE_BYTES if size >= _HUGE_PAGE_BYTES // 2 else ALIGNMENT
    block = np.zeros(size + 2 * alignment, np.uint8)
    start = -block.ctypes.data % alignment
    return block[start : start + size]
