"""StableHLO ops that stand for whole algorithms, and the forms of those that take any region."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tflower_compiler import ir
from tflower_compiler.core import Window, replaced
from tflower_compiler.expr.sizes import maximum
from tflower_compiler.stablehlo.hlo.control import Body, region
from tflower_compiler.stablehlo.hlo.reductions import identity, window_attributes
from tflower_compiler.stablehlo.hlo.shapes import normalize_axis
from tflower_compiler.stablehlo.hlo.values import Value, emit
from tflower_runtime.errors import InvalidModelError


def _emit_with_region(
    name: str,
    operands: Sequence[ir.Value],
    types: Sequence[ir.Type],
    attributes: dict[str, Any],
    block: ir.Block,
) -> list[Value]:
    results = ir.emit_many(f"stablehlo.{name}", operands, types, attributes, [block])
    return [Value(result.ssa) for result in results]


def sort(operands: Sequence[ir.Value], precedes: Callable[..., Value]) -> list[Value]:
    """A stable sort of the last axis. `precedes` takes two elements of each operand in turn."""
    scalars = [ir.Type((), x.dtype) for x in operands for _ in range(2)]
    block = region(scalars, lambda *elements: [precedes(*elements)])
    attributes = {"dimension": normalize_axis(-1, operands[0].rank), "is_stable": True}
    return _emit_with_region("sort", operands, [x.type for x in operands], attributes, block)


def fold_windows(
    operands: Sequence[ir.Value], initial: Sequence[ir.Value], windows: Sequence[Window], step: Body
) -> list[Value]:
    """`reduce_window` with any region. `step` takes the totals so far, then the next elements."""
    shape = [window.count(size) for window, size in zip(windows, operands[0].shape, strict=True)]
    types = [ir.Type(shape, value.dtype) for value in initial]
    block = region([value.type for value in initial] * 2, step)
    attributes = window_attributes(windows)
    return _emit_with_region("reduce_window", [*operands, *initial], types, attributes, block)


def running_windows(shape: ir.Shape, axis: int, reverse: bool = False) -> tuple[Window, ...]:
    """The windows that make `reduce_window` cumulative along `axis`."""
    axis = normalize_axis(axis, len(shape))
    reach = maximum(shape[axis] - 1, 0)
    window = Window(reach + 1, after=reach) if reverse else Window(reach + 1, before=reach)
    return replaced([Window(1)] * len(shape), axis, window)


def cumulative(combiner: str, x: ir.Value, axis: int, reverse: bool = False) -> Value:
    """Each element combined with all before it, by one of `COMBINERS`."""
    windows = running_windows(x.shape, axis, reverse)
    initial = [identity(combiner, x.dtype)]
    [totals] = fold_windows([x], initial, windows, lambda *two: [emit(combiner, two, (), x.dtype)])
    return totals


def fft(x: ir.Value, kind: str, lengths: Sequence[int]) -> Value:
    """`kind` is FFT, IFFT, RFFT or IRFFT, over as many last axes as there are `lengths`."""
    *outer, last = x.shape
    dtype = np.result_type(x.dtype, np.complex64)
    if kind == "RFFT":
        last = last and last // 2 + 1
    elif kind == "IRFFT":
        last, dtype = lengths[-1], np.finfo(dtype).dtype
    fft_type = ir.Case("stablehlo.fft_type", kind, spaced=True)
    return emit("fft", [x], [*outer, last], dtype, fft_type=fft_type, fft_length=tuple(lengths))


def require_square(x: ir.Value) -> int:
    """The size of the square matrices in the last two axes."""
    if x.rank < 2 or x.shape[-1] != x.shape[-2]:
        raise InvalidModelError(f"{x.type} does not hold square matrices")
    return x.shape[-1]


def cholesky(x: ir.Value) -> Value:
    """The lower factor. The upper triangle is not read, and is not defined in the result."""
    require_square(x)
    return emit("cholesky", [x], x.shape, x.dtype, lower=True)


def triangular_solve(
    a: ir.Value, b: ir.Value, lower: bool, adjoint: bool = False, unit_diagonal: bool = False
) -> Value:
    """The `x` of `a @ x = b`, reading one triangle of `a`."""
    if (*a.shape[:-2], require_square(a)) != b.shape[:-1]:
        raise InvalidModelError(f"cannot solve {a.type} for {b.type}")
    form = ir.Case("stablehlo.transpose", "ADJOINT" if adjoint else "NO_TRANSPOSE", spaced=True)
    options = {"lower": lower, "unit_diagonal": unit_diagonal, "transpose_a": form}
    return emit("triangular_solve", [a, b], b.shape, b.dtype, left_side=True, **options)
