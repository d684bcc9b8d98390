"""Convolution and pooling, in any number of dimensions, with channels last.

Padding is a tensor of its own, so the windows read without a bounds test. Fusion later makes
its producer write straight into it.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from tflower_compiler import expr, ir
from tflower_compiler.core.layouts import pad, place
from tflower_compiler.core.tensors import Tensor, compute, empty, view
from tflower_compiler.expr import Expr
from tflower_compiler.expr.size_ranges import Range
from tflower_compiler.expr.sizes import any_symbolic, bounds, is_at_most, is_symbolic, maximum, same
from tflower_runtime.errors import InvalidModelError


@dataclass(frozen=True)
class Window:
    """How a window slides along one axis. `spread` is the dilation of the input."""

    size: int
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0
    spread: int = 1

    def __post_init__(self) -> None:
        if min(self.stride, self.dilation, self.spread) < 1:
            raise InvalidModelError(f"strides and dilations must be positive: {self}")

    def count(self, extent: int) -> int:
        """How many windows fit in an axis of `extent` elements."""
        padded = self.before + maximum((extent - 1) * self.spread + 1, 0) + self.after
        return max((padded - (self.size - 1) * self.dilation - 1) // self.stride + 1, 0)

    def centered(self, extent: int, count: int | None = None) -> Window:
        """Padded so that `count` fit in an axis. By default one starts at each stride: `SAME`."""
        count = -(-extent // self.stride) if count is None else count
        total = maximum((count - 1) * self.stride + (self.size - 1) * self.dilation + 1 - extent, 0)
        return replace(self, before=total // 2, after=total - total // 2)

    def source(self, output: Expr, tap: Expr) -> Expr:
        """The index that a tap reads, in the padded input."""
        return output * self.stride + tap * self.dilation


def _padded(x: Tensor, windows: Sequence[Window], filler: Expr) -> Tensor:
    before, after = [w.before for w in windows], [w.after for w in windows]
    return pad(x, filler, before, after, [w.spread - 1 for w in windows])


def pool(kind: str, x: Tensor, windows: Sequence[Window], filler: Expr) -> Tensor:
    """Reduces each window, given one `Window` for every axis of `x`."""
    padded = _padded(x, windows, filler)
    windows = [replace(window, before=0, after=0, spread=1) for window in windows]
    if not _is_better_by_axis(windows, padded.shape):
        return _pooled(kind, padded, windows)
    for axis, window in enumerate(windows):
        if window != Window(1):
            alone = [window if other == axis else Window(1) for other in range(x.rank)]
            padded = _pooled(kind, padded, alone)
    return padded


def _is_better_by_axis(windows: Sequence[Window], shape: Sequence[int]) -> bool:
    """Whether windows overlap so much that one pass for each axis takes under half of the steps."""
    if any_symbolic(window.size for window in windows) or ir.weights.is_saving_space():
        return False
    steps = 0
    for window, size in zip(windows, shape, strict=True):
        stride = window.size if same(window.size, size) else window.stride
        steps = steps * stride + (window.size if window != Window(1) else 0)
    return 0 < 2 * steps < math.prod(window.size for window in windows)


def _pooled(kind: str, padded: Tensor, windows: Sequence[Window]) -> Tensor:
    def element(*index: Expr) -> Expr:
        def tap(*taps: Expr) -> Expr:
            return padded[[w.source(i, k) for w, i, k in zip(windows, index, taps, strict=True)]]

        return expr.reduce(kind, [window.size for window in windows], tap)

    return compute([w.count(size) for w, size in zip(windows, padded.shape, strict=True)], element)


@dataclass(frozen=True)
class Filter:
    """A convolution's weights, whatever their layout.

    `product(value, taps, input, output)` multiplies an element of the image by the weight at
    those spatial taps, that input channel of its group, and that output channel. `kind` is one of
    `expr.CONTRACTIONS`.
    """

    outputs: int
    product: Callable[[Expr, Sequence[Expr], Expr, Expr], Expr]
    groups: int = 1
    kind: str = expr.CONTRACT


def convolve(x: Tensor, weights: Filter, windows: Sequence[Window], filler: Expr) -> Tensor:
    """Correlates `x`, of shape (batch, *spatial, channels), which is padded with `filler`."""
    channels, groups = x.shape[-1], weights.groups
    if groups < 1 or channels % groups or weights.outputs % groups:
        raise InvalidModelError(f"{groups} groups do not divide the channels of a convolution")
    counts = [w.count(size) for w, size in zip(windows, x.shape[1:-1], strict=True)]
    if any(window.spread > 1 for window in windows) and 0 not in (*counts, x.size):
        # The padding in front decides the phases, so a symbolic one becomes a slice of the result.
        fixed = [replace(window, before=_most_before(window)) for window in windows]
        if not any_symbolic(n for window in fixed for n in (window.size, window.before)):
            whole = _convolve_by_phase(x, weights, fixed, filler)
            cuts = [window.before - more.before for window, more in zip(windows, fixed)]
            return pad(whole, expr.const(0, whole.scalar), [0, *cuts, 0], [0] * x.rank)
    padded = _padded(x, [Window(1), *windows, Window(1)], filler)
    inputs, outputs = channels // groups, weights.outputs // groups

    def element(batch: Expr, *index: Expr) -> Expr:
        *position, group, output = index

        def term(*point: Expr) -> Expr:
            *taps, channel = point
            sources = [w.source(i, k) for w, i, k in zip(windows, position, taps, strict=True)]
            value = padded[batch, *sources, group * inputs + channel]
            return weights.product(value, taps, channel, group * outputs + output)

        return expr.reduce(weights.kind, [*(window.size for window in windows), inputs], term)

    grouped = compute([x.shape[0], *counts, groups, outputs], element)
    return view(grouped, [x.shape[0], *counts, weights.outputs])


def _most_before(window: Window) -> int:
    """A number in the place of a symbolic padding, if one within the window's reach bounds it."""
    if window.stride == 1 and not is_symbolic(window.size):
        for amount in range(window.size * window.dilation if is_symbolic(window.before) else 0):
            if is_at_most(window.before, amount):
                return amount
    return window.before


@dataclass(frozen=True)
class _Phase:
    """The outputs `first, first + step, ...` of one axis, which all use the same taps."""

    first: int
    step: int
    count: int
    taps: range
    window: Window


def _phases(window: Window, extent: int, count: int) -> list[_Phase]:
    step = window.spread // math.gcd(window.spread, window.stride)
    tap_step = window.spread // math.gcd(window.spread, window.dilation)
    stride = step * window.stride // window.spread
    dilation = tap_step * window.dilation // window.spread
    phases = []
    for first in range(min(step, bounds(count)[1])):
        offsets = [
            first * window.stride + tap * window.dilation - window.before
            for tap in range(window.size)
        ]
        hits = [tap for tap, offset in enumerate(offsets) if offset % window.spread == 0]
        before = -(offsets[hits[0]] // window.spread) if hits else 0
        outputs = Range.between(first, count, step).length
        reach = (outputs - 1) * stride + (len(hits) - 1) * dilation + 1
        dense = Window(len(hits), stride, dilation, before, reach - before - extent)
        phases.append(
            _Phase(first, step, outputs, range(min(hits, default=0), window.size, tap_step), dense)
        )
    return phases


def _convolve_by_phase(
    x: Tensor, weights: Filter, windows: Sequence[Window], filler: Expr
) -> Tensor:
    """A transposed convolution as several dense ones, so that no inserted zero is multiplied."""
    counts = list(map(Window.count, windows, x.shape[1:-1]))
    axes = list(map(_phases, windows, x.shape[1:-1], counts))
    shape = [x.shape[0], *counts, weights.outputs]
    zero = expr.const(
        0, weights.product(filler, [expr.ZERO] * len(axes), expr.ZERO, expr.ZERO).type
    )
    result = empty(shape, zero.type.dtype)
    for phases in itertools.product(*axes):

        def product(
            value: Expr, taps: Sequence[Expr], *channels: Expr, phases: Sequence[_Phase] = phases
        ) -> Expr:
            chosen = [p.taps.start + k * p.taps.step for p, k in zip(phases, taps, strict=True)]
            return weights.product(value, chosen, *channels)

        if all(phase.window.size for phase in phases):
            dense = replace(weights, product=product)
            part = convolve(x, dense, [phase.window for phase in phases], filler)
        else:
            part = compute(
                [shape[0], *(phase.count for phase in phases), shape[-1]], lambda *_: zero
            )
        starts, steps = [p.first for p in phases], [p.step for p in phases]
        result = place(result, part, [0, *starts, 0], [1, *steps, 1])
    return result
