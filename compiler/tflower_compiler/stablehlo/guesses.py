"""Proves that the sizes which lowerings have guessed are right, since an export cannot check them.

A guess is a condition on a few integers. It is computed here on symbols: one for the trips of each
loop around it, and one for each integer of which nothing is known.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from tflower_compiler import core, ir
from tflower_compiler.expr import size_scopes, sizes
from tflower_compiler.stablehlo.canonicalize import FOLDER
from tflower_compiler.stablehlo.hlo import Value
from tflower_compiler.stablehlo.passes import without_tosa
from tflower_runtime.errors import UnsupportedError

_DEEPEST = 64
"""How many ops back a condition is followed. A judgement: a subscript and its test take some 25."""
_LARGEST = 64
"""The most elements of a tensor that is followed. A judgement: twice the highest rank."""
_MOST_REMAINDERS = 3
"""Each remainder of unknown sign makes three cases."""

_SIGNS = {"stablehlo.add": 1, "stablehlo.subtract": -1}
_MARGINS = {"LT": (1, 1), "LE": (1, 0), "GT": (-1, 1), "GE": (-1, 0)}
"""A comparison holds where `sign * (right - left) - gap` is not negative."""


class UnprovedGuess(UnsupportedError):
    """A function would be right only for some of its inputs."""


def require_right_guesses(module: ir.Module) -> None:
    """Raises `UnprovedGuess` unless each guess holds for every input."""
    if not _guesses(module):
        return
    if doubtful := [op for op in _guesses(without_tosa(module)) if not _holds(op, ())]:
        lines = dict.fromkeys(f"  {op['message']}" for op in doubtful)
        raise UnprovedGuess(
            "an export has one size for each result, but that would change if\n"
            + "\n".join(lines)
            + "\nClamp the position in the model, so that this cannot happen"
        )


def _guesses(module: ir.Module) -> list[ir.Op]:
    return [op for op in ir.walk(module) if op.name == core.CHECK and op.get("is_guess")]


class _Undecided(BaseException):
    """The ranges of the symbols do not answer a question. No handler of errors may catch it."""


class _NeedsSign(BaseException):
    """A remainder may have either sign, and the case does not say which."""


class _Facts(size_scopes.Scope):
    """Takes nothing for granted but what it `learns`."""

    def assume(self, size: int) -> None:
        if not sizes.is_at_most(0, size):
            raise _Undecided

    def learns(self, size: int) -> bool:
        """Notes that `size` is not negative, if the hints allow that."""
        if sizes.hint(size) >= 0:
            super().assume(size)
        return sizes.hint(size) >= 0


def _holds(guess: ir.Op, signs: tuple[int, ...]) -> bool:
    """In the case that the first remainders have these `signs`."""
    case = _Case(guess, signs)
    try:
        with case.facts.guarding():
            condition = case.value(Value(guess.operands[0]), 0)
            return condition is not None and all(map(bool, condition.flat))
    except (_Undecided, sizes.Refinement):
        return False
    except _NeedsSign:
        cases = (_holds(guess, (*signs, sign)) for sign in (-1, 0, 1))
        return len(signs) < _MOST_REMAINDERS and all(cases)


class _Case:
    """The values that one guess sees, as arrays of sizes."""

    def __init__(self, guess: ir.Op, signs: Sequence[int]) -> None:
        self.facts = _Facts()
        self._guess, self._signs = guess, iter(signs)
        self._values: dict[ir.SSAValue, np.ndarray | None] = {}
        self._symbols: dict[sizes.Symbol, int] = {}
        self._trips: dict[ir.Op, int | None] = {}

    def value(self, x: Value, depth: int) -> np.ndarray | None:
        if x.type.is_sized or not x.type.is_static or x.size > _LARGEST:
            return None
        if x.ssa not in self._values:
            try:
                found = self._computed(x, depth + 1) if depth < _DEEPEST else None
            except (_Undecided, sizes.Refinement):
                found = None
            if found is None and x.dtype.kind in "iu":
                limits = np.iinfo(x.dtype)
                found = self._each(x, int(limits.min), int(limits.max))
            self._values[x.ssa] = found
        return self._values[x.ssa]

    def _each(self, x: Value, low: int, high: int) -> np.ndarray:
        """Any numbers from `low` to `high`."""
        elements = [
            self.facts.symbol(min(max(low, 0), high), low, high) if low < high else low
            for _ in range(x.size)
        ]
        return np.array(elements, object).reshape(x.shape)

    def _computed(self, x: Value, depth: int) -> np.ndarray | None:
        if (op := x.producer) is None:
            return self._carried(x, depth)
        if op.constant is not None:
            return op.constant
        if op.name == ir.SIZES:
            own = [sizes.evaluate(size, self._own_symbol) for size in op["values"]]
            return np.array(own, object).reshape(x.shape)
        if op.has_effects or len(op.results) != 1:
            return None
        operands = [self.value(Value(operand), depth) for operand in op.operands]
        arrays = [array for array in operands if array is not None]
        if len(arrays) < len(operands):
            return None
        if op.name == "stablehlo.remainder" and x.dtype.kind == "i" and x.size == 1:
            dividend, divisor = (array.item() for array in arrays)
            if not sizes.is_symbolic(divisor) and divisor > 1 and sizes.bounds(dividend)[0] < 0:
                if (sign := next(self._signs, None)) is None:
                    raise _NeedsSign
                return self._each(x, *sorted([sign, sign * (divisor - 1)]))
        results = FOLDER.evaluate_sizes(op, arrays)
        return results[0] if results else None

    def _own_symbol(self, symbol: sizes.Symbol) -> int:
        if symbol not in self._symbols:
            self._symbols[symbol] = self.facts.symbol(symbol.hint, symbol.low, symbol.high)
        return self._symbols[symbol]

    def _carried(self, x: Value, depth: int) -> np.ndarray | None:
        """An argument of a loop's body."""
        block = x.ssa.owner
        loop = block.parent_op()
        if not isinstance(loop, ir.Op) or loop.name != "stablehlo.while":
            return None
        course = self._course(loop, x, depth) if block is loop.blocks[1] else None
        if course is None or (trip := self._trip(loop, depth) if course[1] else 0) is None:
            return None
        number, limits = course[0] + course[1] * trip, np.iinfo(x.dtype)
        fits = sizes.is_at_most(int(limits.min), number) and sizes.is_at_most(number, limits.max)
        return np.array([number], object).reshape(x.shape) if fits else None

    def _course(self, loop: ir.Op, x: Value, depth: int) -> tuple[int, int] | None:
        """The value of an integer in the first trip of `loop`, and what each trip adds to it."""
        if x.dtype.kind != "i" or x.type.is_sized or x.size != 1 or depth >= _DEEPEST:
            return None
        op, block = x.producer, x.ssa.owner
        if op is None and isinstance(block, ir.Block) and block in loop.blocks:
            position = list[ir.SSAValue](block.args).index(x.ssa)
            start, stride = (
                self.value(Value(loop.operands[position]), depth),
                _stride(loop, position),
            )
            return None if start is None or stride is None else (start.item(), stride)
        if op is not None and op.name in _SIGNS and loop.is_ancestor(op):
            left, right = (self._course(loop, Value(side), depth + 1) for side in op.operands)
            if left is None or right is None:
                return None
            return left[0] + _SIGNS[op.name] * right[0], left[1] + _SIGNS[op.name] * right[1]
        found = self.value(x, depth)
        return None if found is None else (found.item(), 0)

    def _trip(self, loop: ir.Op, depth: int) -> int | None:
        """How many trips came before this one, if the loop's condition limits that."""
        if loop not in self._trips:
            self._trips[loop] = None
            lasts = [last for last in self._last_trips(loop, depth) if self.facts.learns(last)]
            trip = self.facts.symbol(0, 0, min(sizes.bounds(n)[1] for n in lasts)) if lasts else 0
            for last in lasts:
                trip = sizes.minimum(trip, last)
            self._trips[loop] = trip if lasts else None
        return self._trips[loop]

    def _last_trips(self, loop: ir.Op, depth: int) -> Iterator[int]:
        pending = [Value(ir.terminator(loop.blocks[0]).operands[0])]
        while pending:
            op = pending.pop().producer
            if op is not None and op.name in ("stablehlo.and", "stablehlo.reshape"):
                pending += map(Value, op.operands)
            elif op is not None and op.name == "stablehlo.compare":
                left, right = (self._course(loop, Value(side), depth) for side in op.operands)
                sign, gap = _MARGINS.get(op["comparison_direction"].value, (0, 0))
                if left and right and (loss := sign * (left[1] - right[1])) > 0:
                    last = (sign * (right[0] - left[0]) - gap) // loss
                    # A counter that wraps around in the last step would let the loop go on.
                    ends = [start + stride * (last + 1) for start, stride in (left, right)]
                    largest = np.iinfo(Value(op.operands[0]).dtype).max
                    if all(abs(sizes.hint(end)) <= largest for end in ends):
                        yield last


def _stride(loop: ir.Op, position: int) -> int | None:
    """The constant that the body adds to one of the loop's values."""
    body = loop.blocks[1]
    argument, result = body.args[position], Value(ir.terminator(body).operands[position])
    if result.ssa is argument:
        return 0
    op = result.producer
    if op is None or op.name not in _SIGNS or op.operands[0] is not argument:
        return None
    step = Value(op.operands[1]).constant
    return None if step is None else _SIGNS[op.name] * int(step.item())
