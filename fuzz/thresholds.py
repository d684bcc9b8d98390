"""Lets small programs take the ways that `cpu` keeps for large tensors."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from unittest import mock

_THRESHOLDS = (
    "core.demand._SMALLEST_SIZE",
    "core.padding._SMALLEST_SPLIT",
    "core.updates._SMALLEST_BYTES",
    "cpu.byte_tables._FEWEST_ELEMENTS",
    "cpu.packing._FEWEST_ROWS_TO_COPY",
    "cpu.packing._FEWEST_SHIFTED",
    "cpu.requantization._FEWEST_ELEMENTS",
    "cpu.rescales._FEWEST_ELEMENTS",
    "cpu.routines._FEWEST_PARALLEL_ELEMENTS",
    "cpu.schedules._FEWEST_PARALLEL_CYCLES",
)
"""Each says only from which size on a way pays. Those that change how floats round are not here."""


@contextmanager
def lowered_thresholds() -> Iterator[None]:
    with ExitStack() as stack:
        for name in _THRESHOLDS:
            stack.enter_context(mock.patch(f"tflower_compiler.{name}", 2))
        yield
