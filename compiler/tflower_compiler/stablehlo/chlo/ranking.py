"""The largest elements of each row."""

from __future__ import annotations

from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Value
from tflower_runtime.errors import InvalidModelError


def top_k(x: Value, *, k: int) -> list[Value]:
    """The values and their positions. Among equals the first comes first."""
    if x.rank == 0 or not 0 <= k <= x.shape[-1]:
        raise InvalidModelError(f"the rows of {x.type} have no {k} largest elements")
    best = hlo.positions_of_largest(hlo.order_key(x), k)
    return [hlo.take_in_rows(x, best), best]
