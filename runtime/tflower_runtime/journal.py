"""The sizes and names of `journal.ll`, which lets a call take back its writes to a variable."""

from __future__ import annotations

KEEP = "tflower_keep"
"""`void(journal, variable, int64_t size, int64_t *offsets, int64_t count, int64_t length)`."""
UNDO = "tflower_undo"
"""`void(journal, variable, int64_t mark)`."""

HEADER_BYTES = 8
TRAILER_BYTES = 16
LIMIT_DIVISOR = 2
"""Entries take at most this fraction of the variable's size, and then one holds all of it.

That copy goes to fresh pages. It took over 20 times as long as noting an eighth of the variable,
and a prompt is often an eighth or a quarter of its cache.
"""


def limit(size: int) -> int:
    """The most bytes of entries in the journal of a variable of `size` bytes, until it is full."""
    return size // LIMIT_DIVISOR


def fits(size: int, count: int, length: int) -> bool:
    """Whether an empty journal has room for `count` entries of `length` bytes."""
    return count * (length + TRAILER_BYTES) <= limit(size)


def capacity(size: int) -> int:
    """The bytes that a journal needs. Most calls touch only its start."""
    return HEADER_BYTES + limit(size) + size + TRAILER_BYTES
