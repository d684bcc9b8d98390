"""CHLO's ops: how each is built, and how it becomes StableHLO."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from tflower_compiler import core, ir
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.chlo import elementary, gamma, products, ranking, special
from tflower_compiler.stablehlo.hlo import Value
from tflower_runtime.errors import InvalidModelError

PATTERNS = ir.Patterns()

FUNCTIONS: dict[str, Callable[..., Value]] = {
    "acos": elementary.acos,
    "acosh": elementary.acosh,
    "asin": elementary.asin,
    "asinh": elementary.asinh,
    "atan": elementary.atan,
    "atanh": elementary.atanh,
    "bessel_i1e": special.bessel_i1e,
    "conj": hlo.conjugate,
    "cosh": elementary.cosh,
    "digamma": gamma.digamma,
    "erf": special.erf,
    "erf_inv": special.erf_inverse,
    "erfc": special.erfc,
    "is_inf": lambda x: hlo.equal(abs(x), np.inf),
    "is_neg_inf": lambda x: hlo.equal(x, -np.inf),
    "is_pos_inf": lambda x: hlo.equal(x, np.inf),
    "lgamma": gamma.log_gamma,
    "mulhi": products.multiply_high,
    "next_after": elementary.next_after,
    "polygamma": gamma.polygamma,
    "sinh": elementary.sinh,
    "square": lambda x: x * x,
    "tan": hlo.tan,
    "zeta": gamma.zeta,
}
"""The elementwise functions, by their names in CHLO."""

_BROADCASTING: dict[str, Callable[..., Value]] = {
    **hlo.BINARY,
    **{name: FUNCTIONS[name] for name in ("next_after", "polygamma", "zeta")},
    "select": hlo.select,
}


def _is_kept() -> bool:
    return "chlo" in ir.current_conversion().rules.legal_dialects


def apply(name: str, *operands: Value) -> Value:
    """One of the `FUNCTIONS` whose result has the type of its operands, which broadcast."""
    operands = tuple(hlo.broadcast_all(*operands))
    if _is_kept():
        return hlo.emit(f"chlo.{name}", operands, operands[0].shape, operands[0].dtype)
    return FUNCTIONS[name](*operands)


def top_k(x: Value, k: int) -> list[Value]:
    """The `k` largest of each row, in IEEE's total order, and their int32 positions."""
    if not _is_kept():
        return ranking.top_k(x, k=k)
    types = [ir.Type((*x.shape[:-1], k), dtype) for dtype in (x.dtype, np.int32)]
    return [Value(result.ssa) for result in ir.emit_many("chlo.top_k", [x], types, {"k": k})]


PATTERNS.lowers("chlo.top_k")(ranking.top_k)
PATTERNS.lowers("chlo.ragged_dot")(products.ragged_dot)


@PATTERNS.lowers("chlo.scan")
def scan(*operands: Value, dimension: int, is_reverse: bool = False, op: ir.Op) -> list[Value]:
    """The region takes a slice of each input and the carries, and gives slices and new carries."""
    count, [block] = op["operandSegmentSizes"][0], op.blocks
    inputs, initial = operands[:count], operands[count:]
    lengths = [x.shape[dimension] for x in inputs] or [op["scan_dim_size"]]
    if any(length != lengths[0] for length in lengths):
        raise InvalidModelError(f"its inputs {list(inputs)} differ along axis {dimension}")
    total = len(op.results) - len(initial)

    def run(position: hlo.Operand, carries: Sequence[Value]) -> list[ir.Value]:
        # An input may be empty, and the shapes of the slices must be found all the same.
        filled = [x if lengths[0] else hlo.pad_axis(x, 0, dimension, 0, 1) for x in inputs]
        slices = [hlo.take(x, position, dimension) for x in filled]
        return core.inliner(block)(*slices, *carries)

    def step(number: Value, *carried: Value) -> list[ir.Value]:
        position = lengths[0] - 1 - number if is_reverse else number
        results = run(position, carried[total:])
        outputs = [
            hlo.with_element_at(output, dimension, position, hlo.expand_dims(part, dimension))
            for output, part in zip(carried[:total], results, strict=False)
        ]
        return [*outputs, *results[total:]]

    empty = [
        hlo.full((*x.shape[:dimension], lengths[0], *x.shape[dimension:]), 0, x.dtype)
        for x in run(0, initial)[:total]
    ]
    return hlo.for_loop(lengths[0], [*empty, *initial], step)


@PATTERNS.lowers(*(f"{dialect}.{name}" for dialect in ("chlo", "mhlo") for name in FUNCTIONS))
def function(*operands: Value, op: ir.Op) -> Value:
    """TensorFlow's XLA bridge leaves some of these in XLA's own dialect."""
    return FUNCTIONS[op.name.partition(".")[2]](*operands)


def _aligned(operands: tuple[Value, ...], op: ir.Op) -> list[Value]:
    """`broadcast_dimensions` places the axes of the lower rank, in place of NumPy's rule."""
    axes, rank = op.get("broadcast_dimensions"), max(x.rank for x in operands)
    if axes is None:
        return hlo.broadcast_all(*operands)

    def placed(x: Value) -> Value:
        sizes = dict(zip(axes, x.shape, strict=False))
        return hlo.broadcast_in_dim(x, [sizes.get(axis, 1) for axis in range(rank)], axes)

    return hlo.broadcast_all(*(x if x.rank == rank else placed(x) for x in operands))


@PATTERNS.lowers(*(f"chlo.broadcast_{name}" for name in _BROADCASTING))
def broadcasting(*operands: Value, op: ir.Op) -> Value:
    return _BROADCASTING[op.name.removeprefix("chlo.broadcast_")](*_aligned(operands, op))


@PATTERNS.lowers("chlo.broadcast_compare")
def compare(
    *operands: Value, comparison_direction: ir.Case, compare_type: ir.Case | None = None, op: ir.Op
) -> Value:
    x, y = _aligned(operands, op)
    if compare_type and compare_type.value == "TOTALORDER":
        x, y = hlo.order_key(x), hlo.order_key(y)
    return hlo.compare(x, y, comparison_direction.value)


@PATTERNS.lowers("chlo.constant")
def constant(*, value: np.ndarray) -> Value:
    return hlo.constant(value)


@PATTERNS.lowers("chlo.constant_like")
def constant_like(x: Value, *, op: ir.Op) -> Value:
    return hlo.full(x.shape, op["value"], op.types[0].dtype)
