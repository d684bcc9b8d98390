"""Scalar loops for any kernel, which move bytes by the word where they can."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tflower_compiler import expr
from tflower_compiler.core.axes import merge_axes
from tflower_compiler.core.kernels import SET, Kernel, domain_of
from tflower_compiler.expr import FALSE, I32, TRUE, Expr
from tflower_compiler.loops import statements
from tflower_compiler.loops.accumulators import Accumulators
from tflower_compiler.loops.nests import build_loops
from tflower_compiler.loops.schedule import Schedule
from tflower_compiler.micro.sums import WORD, border_tests, word_at

_LONGEST_UNROLLED_RUN = 9
"""A copy of so many elements has no loop: a row of a 3x3 window on a colour image."""
_UNROLLED = 4
"""The elements in an iteration of a longer one. The loop's own instructions are then a third."""


def build_scalar_loops(
    kernel: Kernel, accumulators: Accumulators, buffer: str = statements.OUTPUT
) -> None:
    kernel = merge_axes(kernel)
    tiles = [1] * len(kernel.extents)
    if tiles and kernel.value.op in ("load", "const") and kernel.valid is TRUE:
        kernel = _in_words(kernel) or kernel
        run = kernel.extents[-1]
        tiles[-1] = run if run <= _LONGEST_UNROLLED_RUN else _UNROLLED
    build_loops(kernel, Schedule(tuple(tiles)), accumulators, buffer)


def _in_words(kernel: Kernel) -> Kernel | None:
    """The same copy or fill of bytes, if its runs are whole and aligned words."""
    value, last = kernel.value, kernel.domain[-1]
    if value.type.size > 1 or last.extent % WORD or kernel.combine != SET or not kernel.unique:
        return None
    extents = (*kernel.extents[:-1], last.extent // WORD)
    start = domain_of(extents)[-1] * WORD
    target = word_at(expr.load(statements.OUTPUT, value.type, kernel.position), last, start)
    if value.is_const:
        word: Expr | None = expr.const((value.data & 0xFF) * 0x01010101, I32)
    else:
        word = word_at(value, last, start)
    if word is None or target is None:
        return None
    return replace(kernel, extents=extents, value=word, position=target.args[0])


def gather_patch(
    value: Expr, position: Expr, taps: Sequence[Expr], accumulators: Accumulators
) -> None:
    """Stores a window's `value` in the tile, for each point of its `taps`.

    Most windows lie wholly inside the image, and are copied without a test for each tap.
    """

    def copy(value: Expr, axes: Sequence[Expr]) -> None:
        extents = tuple(axis.extent for axis in axes)
        rename = expr.substituter(dict(zip(axes, domain_of(extents), strict=True)))
        kernel = Kernel(extents, rename(value), rename(position))
        build_scalar_loops(kernel, accumulators, statements.TILE)

    def copy_inside(axes: Sequence[Expr], tests: Sequence[Expr]) -> None:
        known = [test for test in tests if test.variables.isdisjoint(axes)]
        waiting = [test for test in tests if test not in set(known)]
        if known:
            statements.when(expr.all_of(known), lambda: copy_inside(axes, waiting))
        elif tests:
            statements.loop(axes[0], lambda: copy_inside(axes[1:], tests))
        else:
            copy(inside, axes)

    def copy_at_border() -> None:
        copy(fillers[0], taps)
        copy_inside(taps, tests)

    tests = border_tests(value)
    fillers = list({expr.replaced(value, {test: FALSE}) for test in tests})
    if len(fillers) != 1 or not fillers[0].is_const:
        return copy(value, taps)
    inside = expr.replaced(value, dict.fromkeys(tests, TRUE))
    is_inside = expr.all_of(_at_worst_tap(test, taps) for test in tests)
    statements.when(is_inside, lambda: copy(inside, taps))
    statements.when(~is_inside, copy_at_border)


def _at_worst_tap(test: Expr, taps: Sequence[Expr]) -> Expr:
    """A condition under which `test` holds for all taps."""
    if test.op not in ("lt", "le") or test.args[0].type is not expr.INDEX:
        return FALSE
    slopes = {tap: expr.stride_along(test.args[0] - test.args[1], tap) for tap in taps}
    if None in slopes.values():
        return FALSE
    ends = {tap: expr.const((tap.extent - 1) * ((slope or 0) > 0)) for tap, slope in slopes.items()}
    return expr.substitute(test, ends)
