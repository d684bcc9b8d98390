"""What a conversion is told: how to lower, what to leave, and how to compute while compiling."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from tflower_compiler.ir.builder import Value
from tflower_compiler.ir.operations import (
    FLUSHES_SUBNORMALS,
    Op,
)
from tflower_compiler.ir.patterns import Patterns
from tflower_compiler.ir.types import Type

_LEGAL_EVERYWHERE = ("builtin", "func", "ml_program", "tflower")
"""The dialects that every level may hold: functions, variables and our own checks."""


class Folder(Protocol):
    """Computes the legal ops of a conversion while compiling."""

    def evaluate(self, op: Op, operands: Sequence[np.ndarray]) -> list[np.ndarray] | None:
        """The results of `op`, or None if it cannot be computed now."""

    def evaluate_sizes(self, op: Op, operands: Sequence[np.ndarray]) -> list[np.ndarray] | None:
        """As `evaluate`, with arrays of Python objects, among which are symbolic sizes."""

    def constant(self, op: Op, array: np.ndarray, type_: Type) -> Op:
        """A constant op to stand for a result of `op`."""

    def simplify(self, op: Op) -> list[Value] | None:
        """Emits something simpler that equals `op` and returns it, if there is such a thing."""


@dataclass(frozen=True)
class Rules:
    """What a conversion works with: its lowerings, the dialects that it leaves, and its folder.

    An op that has a lowering is lowered even if its dialect is among the legal ones.
    """

    patterns: Patterns
    legal_dialects: Collection[str]
    folder: Folder | None = None
    keeps_types: bool = False
    """Whether the types that source ops declare are exact, so that their results must have them."""
    flushes_subnormals: bool = False
    """Whether the source's arithmetic takes subnormal numbers for zero."""
    guards_sizes: bool = False
    """Whether what an op means can depend on two symbolic sizes happening to be equal."""
    keeps_weights: bool = False
    """Whether to leave the decoding and transposing of weights to a backend, which does it once."""
    keeps_compression: bool = False
    """Whether to leave unfolded what would take more bytes than the weights that it is made of."""
    tolerated: tuple[type[Exception], ...] = ()
    """Errors of a lowering that only leave its op as it is, with their message as the reason."""

    @property
    def function_attributes(self) -> dict[str, Any]:
        """What a converted function must say of itself, since its ops no longer do."""
        return {FLUSHES_SUBNORMALS: True} if self.flushes_subnormals else {}

    def is_legal(self, op: Op) -> bool:
        dialect = op.name.partition(".")[0]
        is_kept = dialect in self.legal_dialects or dialect in _LEGAL_EVERYWHERE
        return is_kept and op.name not in self.patterns
