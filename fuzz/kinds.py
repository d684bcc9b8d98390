"""What the fuzzer asks of a generator of programs."""

from __future__ import annotations

import importlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, cast

import numpy as np

from fuzz.programs import Block
from tflower.internal import Tolerance

KINDS = {
    "tensorflow": "fuzz.tensorflow_programs",
    "sizes": "fuzz.sized_programs",
    "counts": "fuzz.counted_programs",
    "tflite": "fuzz.tflite_programs",
}
"""The module for each kind. Only the worker imports it."""


class InvalidProgram(Exception):
    """The program makes no sense, its reference refuses it, or it has no one right answer."""


@dataclass(frozen=True)
class Call:
    """The arguments of a call, and for each output the reference's value and how close is equal."""

    arguments: Sequence[np.ndarray]
    expected: Sequence[np.ndarray]
    tolerances: Sequence[Tolerance]


@dataclass(frozen=True)
class Trial:
    """A source for `tflower.compile`, and the calls to make, in order, on its default function."""

    source: Any
    calls: Sequence[Call]
    stand_ins: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """For values of the main block, the attributes of an `input` step of the same type."""


class Kind(Protocol):
    """A module with these two functions."""

    def generate(self, seed: int) -> Block:
        """The same valid program for the same seed."""

    def build(self, main: Block) -> Trial:
        """Runs the reference.

        The shrinker drops steps, replaces a value with another or with an `input` step, drops
        attributes and lowers their integers, all without regard to meaning. Any exception here
        rejects what it made, so this function must refuse whatever the reference cannot judge.
        """


def load(kind: str) -> Kind:
    return cast(Kind, importlib.import_module(KINDS[kind]))
