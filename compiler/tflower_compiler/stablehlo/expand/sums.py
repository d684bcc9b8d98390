"""Long sums of rows that do not drift, without a wider type, which a device may lack."""

from __future__ import annotations

import numpy as np

from tflower_compiler import ir
from tflower_compiler.expr.sizes import maximum, minimum
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.expand.table import expands
from tflower_compiler.stablehlo.hlo import Value
from tflower_compiler.stablehlo.hlo.routines import SUM_SEGMENTS

_PARTS = 8
"""TensorFlow's sparse segment sums add eight rows at a time."""
_FEWEST_TERMS = 32
"""A sum is open to at least so many rows. A judgement: equal terms are then off by under 6e-7."""


@expands(SUM_SEGMENTS)
def sum_segments(rows: Value, ids: Value, *, op: ir.Op) -> Value:
    """The rows are dealt out to several sums for each segment."""
    count, width = op.types[0].shape
    # Each band of rows has sums of its own, which are few enough to stay in the cache.
    band, row = _PARTS * maximum(count, _FEWEST_TERMS), hlo.iota(ids.shape, 0, np.int32)
    # Each round of the deal starts one further on, or ids that repeat could keep to one part.
    part = row / minimum(band, ids.size) * _PARTS + ((row + row / _PARTS) & (_PARTS - 1))
    parts, wide = _PARTS * -(-ids.size // band), hlo.convert(ids, np.int64)
    slots = hlo.select((wide >= 0) & (wide < count), hlo.convert(part, np.int64) * count + wide, -1)
    zeros = hlo.full([parts * count, width], 0, rows.dtype)
    sums = hlo.scatter(zeros, slots, rows, hlo.ScatterDimensions([1], [0], (), (), [0], 1), "add")
    return hlo.reduce_sum(hlo.reshape(sums, [parts, count, width]), [0])
