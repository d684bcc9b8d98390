"""Cuts a call's commands into pieces of bounded work, each of which is one submission.

A driver's watchdog ends a submission that takes seconds, and nothing else can end one.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tflower_runtime.vulkan.device import Launch, Transfer
from tflower_runtime.vulkan.program import Dispatch, Keep, Pace

_MOST_COMMANDS = 4096
"""Of a piece. A judgement: even an empty dispatch takes a device up to tens of microseconds."""
_WORK_PER_BYTE = 8
"""Of a copy, which reads and writes each word."""


@dataclass
class Part:
    """Commands that stay together. If it `is_reused`, it is recorded ahead of its next use."""

    commands: list[Launch | Transfer] = field(default_factory=list)
    keeps: list[Keep] = field(default_factory=list)
    work: int = 0
    start: int | None = None
    """For a slice of a dispatch, the number of its first workgroup."""
    is_reused: bool = True
    recording: Any = None


class _Sliced(NamedTuple):
    """A dispatch that runs so many `workgroups` at a time."""

    launch: Launch
    workgroups: int


def is_sliced(dispatch: Dispatch, pace: Pace) -> bool:
    columns, rows = dispatch.workgroups
    return dispatch.takes_start and dispatch.work * columns * rows > pace.work


class Batch:
    """Commands with no decision between them."""

    def __init__(self, pace: Pace, is_reused: bool = True) -> None:
        self._pace, self._is_reused = pace, is_reused
        self._items: list[Part | _Sliced] = []

    def dispatch(self, dispatch: Dispatch, launch: Launch) -> None:
        (columns, rows), pace = dispatch.workgroups, self._pace
        if is_sliced(dispatch, pace):
            self._items.append(_Sliced(launch, max(pace.work // dispatch.work, 1)))
        else:
            work = dispatch.work * max(columns * rows, pace.workgroups)
            self._room_for(work).commands.append(launch)

    def copy(self, transfer: Transfer) -> None:
        self._room_for(transfer.size * _WORK_PER_BYTE).commands.append(transfer)

    def keep(self, keep: Keep, launch: Launch | None) -> None:
        part = self._room_for(0)
        part.keeps.append(keep)
        part.commands += [launch] if launch else []

    def parts(self) -> Iterator[Part]:
        for item in self._items:
            yield from [item] if isinstance(item, Part) else self._slices(*item)

    def _room_for(self, work: int) -> Part:
        work += max(self._pace.work // _MOST_COMMANDS, 1)
        last = self._items[-1] if self._items else None
        if not isinstance(last, Part) or last.work + work > self._pace.work:
            self._items.append(last := Part(is_reused=self._is_reused))
        last.work += work
        return last

    def _slices(self, launch: Launch, step: int) -> Iterator[Part]:
        """Each is some whole rows of the workgroups, or else one shorter row."""
        columns, rows = launch.workgroups
        step -= step % columns if step > columns else 0
        for start in range(0, columns * rows, step):
            count = min(step, columns * rows - start)
            part = launch._replace(workgroups=(min(count, columns), -(-count // columns)))
            yield Part([part], work=self._pace.work, start=start, is_reused=False)


def pieces_of(batches: Iterable[Batch], pace: Pace) -> Iterator[list[Part]]:
    """A slice fills a piece, and so is alone in it."""
    piece: list[Part] = []
    work = 0
    for batch in batches:
        for part in batch.parts():
            if piece and work + part.work > pace.work:
                yield piece
                piece, work = [], 0
            piece.append(part)
            work += part.work
    yield piece
