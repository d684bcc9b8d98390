"""Sends the tiles of a float convolution that Winograd's algorithm would spoil to the direct sum.

The algorithm mixes all pixels of a patch, so each result has a rounding error of the size of the
largest, and one infinity makes them all NaN. That does no harm where each result's own window is
about as large as the patch. The test of that reads the image once.
"""

from __future__ import annotations

import functools
import operator
from dataclasses import replace

import numpy as np

from tflower_compiler import core, expr
from tflower_compiler.core import Tensor
from tflower_compiler.core.contractions import Contraction
from tflower_compiler.core.kernels import Kernel, domain_of
from tflower_compiler.cpu.winograd_algorithms import TAPS, pixel_of
from tflower_compiler.expr import Expr
from tflower_compiler.expr.sizes import bounds, maximum

_TILE = 4
"""The results along each side of a tile, which holds whole patches of either algorithm."""
_BLOCK = 2
"""The pixels along each side of a block. Every 3x3 window holds one block whole."""
_WIDEST_RATIO = 128
"""Of a tile's norm to one block's; an even image has 4. Results then keep five digits."""
_LEAST_GAIN = 2.0**-40
"""A pixel that is large enough to overflow in the transform counts even if its weights are zero."""


def block_energies(contraction: Contraction, largest: np.ndarray) -> Tensor:
    """The sum of squares of each block, with every channel at the size of its `largest` weight.

    Block `n` has the centres of the windows `2n - 2` and `2n - 1`, so the outermost are the rim.
    """
    pixels = _pixel_energies(contraction, largest)
    *batch_extents, height, width = pixels.shape

    def energy(*index: Expr) -> Expr:
        *batch, top, left = index
        rows, columns = (
            [expr.clamp(block * _BLOCK + step - 1, 0, count - 1) for step in range(_BLOCK)]
            for block, count in ((top, height), (left, width))
        )
        return functools.reduce(operator.add, (pixels[*batch, y, x] for y in rows for x in columns))

    return core.compute([*batch_extents, *(-(-n // _BLOCK) + 1 for n in (height, width))], energy)


def direct_sums(contraction: Contraction, energies: Tensor) -> Kernel:
    """Stores the convolution anew in the tiles whose `block_energies` are uneven."""
    *batch_axes, height, width = contraction.rows
    sides = [min(bounds(axis.extent)[1], _TILE) for axis in (height, width)]
    tiles = (*energies.shape[:-2], *(-(-axis.extent // _TILE) for axis in (height, width)))
    *batch, top, left = tile = domain_of(tiles)
    is_uneven = ~_is_even(energies, batch, top, left)
    # The last tile steps back over its neighbour, so that no result needs a test of its own.
    y = expr.minimum(top * _TILE, maximum(height.extent - sides[0], 0))
    x = expr.minimum(left * _TILE, maximum(width.extent - sides[1], 0))

    def within(row: Expr, column: Expr, rim: int = 0) -> tuple[Expr, Expr]:
        """An image of symbolic size may be smaller than a tile. Its last results then repeat."""
        return (
            expr.minimum(row, height.extent + rim - 1),
            expr.minimum(column, width.extent + rim - 1),
        )

    # Padding cannot be fused into a contraction, so all of the image would be copied in every call.
    # Instead the pixels of the uneven tiles are.
    down, across, channel = contraction.depth
    extents = (*tiles, *(side + TAPS - 1 for side in sides), channel.extent)
    *_, row, column, own_channel = domain_of(extents)
    source = within(y + row, x + column, TAPS - 1)
    copy = Kernel.dense(extents, pixel_of(contraction, batch, *source, own_channel))
    patches = core.Tensor(replace(copy, valid=is_uneven).emit(core.empty(extents, np.float32)).ssa)

    extents = (*tiles, *sides, contraction.column.extent)
    *_, row, column, output = domain_of(extents)
    axes = [*batch_axes, height, width, contraction.column]
    result = [*batch, *within(y + row, x + column), output]
    place = expr.substituter(dict(zip(axes, result, strict=True)))
    row, column = within(row, column)
    pixel = patches[*tile, row + down, column + across, channel]
    total = contraction.summing(pixel * place(contraction.right))
    marker = expr.local("sum", total.type)
    kernel = contraction.replaced(marker).rewritten(place)
    kernel = kernel.rewritten(expr.rewriter({marker: total}.get))
    return replace(kernel, extents=extents, valid=is_uneven)


def _pixel_energies(contraction: Contraction, largest: np.ndarray) -> Tensor:
    """This reads each element once, so fusion puts the padding into it."""
    gains = core.constant(np.maximum(largest, _LEAST_GAIN), np.float32)
    *batch_extents, height, width = (axis.extent for axis in contraction.rows)

    def energy(*index: Expr) -> Expr:
        *batch, y, x = index

        def square(channel: Expr) -> Expr:
            value = pixel_of(contraction, batch, y, x, channel) * gains[channel]
            return value * value

        return expr.reduce("add", gains.shape, square)

    return core.compute([*batch_extents, height + TAPS - 1, width + TAPS - 1], energy)


def _is_even(energies: Tensor, batch: list[Expr], top: Expr, left: Expr) -> Expr:
    """Whether a tile's pixels are finite, and not much larger than those of any of its windows."""
    blocks = _TILE // _BLOCK

    def over(steps: range, rim: int) -> list[Expr]:
        rows, columns = (
            [expr.minimum(tile * blocks + step, count - 1 - rim) for step in steps]
            for tile, count in zip((top, left), energies.shape[-2:], strict=True)
        )
        return [energies[*batch, row, column] for row in rows for column in columns]

    whole = functools.reduce(operator.add, over(range(blocks + 2), rim=0))
    least = functools.reduce(expr.minimum, over(range(1, blocks + 1), rim=1))
    return (whole < np.inf) & (whole <= least * _WIDEST_RATIO**2)
