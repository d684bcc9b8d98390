"""Exports a function whose inputs have open sizes, and says for which sizes the text holds."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeGuard

import tflower
from tflower.internal import Spans
from tflower_compiler import ir
from tflower_compiler.expr import size_scopes, sizes
from tflower_runtime.elements import Shapes

_ODD_HINTS = (131, 137, 139, 149, 151, 157, 163, 167)
"""Primes are equal to nothing by chance. These outlast an image network's strides, by judgement."""
_ROUND_HINTS = (192, 320, 448)
"""For a network that halves an image up to six times, and doubles it again."""
_SMALL_HINT = 7
"""For a length that a table of positions bounds. A judgement."""


class TracingConversion(ir.Conversion):
    """Tells a refinement which op of the source asked for it."""

    def lower(self, op: ir.Op, operands: Sequence[Any]) -> list[Any]:
        try:
            return super().lower(op, operands)
        except sizes.Refinement as refinement:
            if op.parent is not None:
                vars(refinement).setdefault("place", ir.place_of(op, self.node))
            raise

    def append(self, op: ir.Op) -> list[Any]:
        if op.name == "stablehlo.fft":
            # It is expanded only later, when its source is no longer known.
            sizes.need_numbers(op["fft_length"])
        return super().append(op)


def text_for_spans(names: Sequence[str], spans: Spans, export: Callable[[Shapes], str]) -> str:
    """What `export` writes for symbols, below comments on all that it has assumed of them.

    A conversion follows example sizes, so others are tried if the function rejects the first.
    """
    errors: list[tflower.Error] = []
    for hints in dict.fromkeys(_examples(spans)):
        scope = size_scopes.Scope()
        flat = [
            scope.symbol(hint, max(size.start, 1), size[-1]) if _is_open(size) else hint
            for size, hint in zip(itertools.chain(*spans), hints, strict=True)
        ]
        try:
            return _refined_text(names, spans, flat, export)
        except (tflower.InvalidModelError, _PinnedByChance) as error:
            errors.append(error)
    if isinstance(errors[0], _PinnedByChance):
        raise errors[0]
    raise tflower.InputError(
        f"it does not convert for open sizes, so give them with --input-shape: {errors[0]}"
    )


class _PinnedByChance(tflower.UnsupportedError):
    """A size had to be a number, which other example sizes may avoid."""


def _is_open(size: int | range) -> TypeGuard[range]:
    return isinstance(size, range) and size[-1] > max(size.start, 1)


def _examples(spans: Spans) -> Iterator[tuple[int, ...]]:
    """Sizes that all differ come first. Then inputs agree on each axis, and then all axes do."""
    places = [(axis, size) for span in spans for axis, size in enumerate(span)]
    counts = list(itertools.accumulate(_is_open(size) for _, size in places))
    axes, zeros = [axis for axis, _ in places], [0] * len(places)
    for hints in _ODD_HINTS, _ROUND_HINTS, [_SMALL_HINT]:
        for choices in counts, axes, zeros:
            yield tuple(
                _within(size, hints[choice % len(hints)], choice * (hints is _ODD_HINTS))
                for (_, size), choice in zip(places, choices, strict=True)
            )


def _within(size: int | range, hint: int, below_end: int) -> int:
    if not isinstance(size, range):
        return size
    return hint if hint in size else max(size[-1] - below_end, size.start, min(size[-1], 2))


def _refined_text(
    names: Sequence[str], spans: Spans, flat: list[int], export: Callable[[Shapes], str]
) -> str:
    places = [(name, axis) for name, span in zip(names, spans) for axis in range(len(span))]
    while True:
        remaining = iter(flat)
        shapes = tuple(tuple(itertools.islice(remaining, len(span))) for span in spans)
        try:
            text = export(shapes)
            return "".join(f"// {line}\n" for line in _assumptions(names, shapes)) + text
        except sizes.Refinement as refinement:
            before, flat = flat, size_scopes.refined(flat, refinement)
            for (name, axis), old, new in zip(places, before, flat, strict=True):
                if sizes.is_symbolic(old) and not sizes.is_symbolic(new):
                    kind = tflower.UnsupportedError if refinement.is_lasting else _PinnedByChance
                    raise kind(
                        f"{vars(refinement).get('place', 'the export')} needs a number for axis "
                        f"{axis} of the input {name!r}: give one with --input-shape"
                    ) from None


def _assumptions(names: Sequence[str], shapes: Shapes) -> Iterator[str]:
    scope = sizes.scope_of(itertools.chain(*shapes))
    if scope is None:
        return
    yield "The export holds for these sizes, and does not check them:"
    for name, shape in zip(names, shapes, strict=True):
        if sizes.any_symbolic(shape):
            yield f"  {name!a} is {list(shape)}"
    given = sizes.symbols_of(itertools.chain(*shapes))
    for symbol in sorted(given, key=lambda x: x.order):
        yield f"  {symbol.low} <= {symbol}" + f" <= {symbol.high}" * (symbol.high < sizes.LARGEST)
    yield from (f"  0 <= {guard}" for guard in scope.guards if guard.symbols <= given)
