"""Makes `concat([x[:i], new, x[i + n :]])` one write, where `i` is known only at run time.

Taken literally, the two slices would have another size, and so other code, for each `i`.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tflower_compiler import ir
from tflower_compiler.expr.size_ranges import Range
from tflower_compiler.expr.sizes import whole
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Value
from tflower_tf.lowerings.linear_forms import linear_forms
from tflower_tf.lowerings.registry import lowers

SPLICE = "tf._Splice"
"""No op of TensorFlow's. It takes `x`, `new`, and the vectors that hold `i` and `i + n`."""

_READS = ("tf.ReadVariableOp", "tfl.read_variable")
_SLICES = ("tf.StridedSlice", "tfl.strided_slice")


class _Cut(NamedTuple):
    """All of `x` on one side of `bounds[position]` along `axis`."""

    x: ir.SSAValue
    axis: int
    position: int
    bounds: ir.SSAValue


def find_splices(module: ir.Module) -> None:
    """For both `tf` and `tfl`, whose slices have the same operands and masks."""
    for op in list(ir.walk(module)):
        if op.name not in ("tf.ConcatV2", "tfl.concatenation") or (found := _parts(op)) is None:
            continue
        (before, new, after), axis = found
        head, tail = _cut(before, is_head=True), _cut(after, is_head=False)
        if head is None or tail is None or head[1:3] != tail[1:3] or not _same(head.x, tail.x):
            continue
        if axis in (head.axis, head.axis - len(ir.type_of(head.x).shape)):
            operands = [head.x, new, head.bounds, tail.bounds]
            attributes = {"axis": head.axis, "position": head.position}
            ir.replace_op(op, ir.make_op(SPLICE, operands, op.types, attributes, node=op.node))
            for part in (before, after):
                if not part.uses and isinstance(unused := part.owner, ir.Op):
                    unused.detach()
                    unused.erase()


def _parts(op: ir.Op) -> tuple[list[ir.SSAValue], int] | None:
    """The three parts that `op` joins without changing them, and its axis."""
    parts, axis = list(op.operands), op.get("axis")
    if op.name == "tf.ConcatV2" and parts:
        array = ir.Value(parts.pop()).constant
        axis = array.item() if array is not None and array.size == 1 else None
    elements = {(t.dtype, t.quantization) for t in [*map(ir.type_of, parts), *op.types]}
    is_plain = len(elements) == 1 and op.get("fused_activation_function", "NONE") == "NONE"
    if len(parts) != 3 or len(op.results) != 1 or not is_plain or not isinstance(axis, int):
        return None
    return None if op.types[0].dtype == ir.STRING else (parts, axis)


def _same(first: ir.SSAValue, second: ir.SSAValue) -> bool:
    """Each subscript of a variable reads it anew, which gives the same while nothing is written."""
    op, last = ir.Value(first).producer, ir.Value(second).producer
    if first is second or not (op and last and op.name == last.name and op.name in _READS):
        return first is second
    if [*op.operands] != [*last.operands]:
        return False
    later = op.next_op
    while isinstance(later, ir.Op) and later is not last:
        if later.has_effects and later.name not in _READS:
            break
        later = later.next_op
    return later is last


def _constant(vector: ir.SSAValue) -> np.ndarray | None:
    """TensorFlow packs each vector of a subscript, even one that holds only constants."""
    value = ir.Value(vector)
    if not (op := value.producer) or op.name != "tf.Pack":
        return value.constant
    parts = [ir.Value(operand).constant for operand in op.operands]
    return None if any(part is None or part.ndim for part in parts) else np.array(parts)


def _cut(value: ir.SSAValue, is_head: bool) -> _Cut | None:
    op = ir.Value(value).producer
    if op is None or op.name not in _SLICES or len(op.operands) != 4 or len(op.results) != 1:
        return None
    x, begin, end, strides = op.operands
    steps, starts = _constant(strides), _constant(begin)
    is_plain = not any(map(op.get, ("new_axis_mask", "shrink_axis_mask", "offset")))
    if steps is None or not (is_plain and np.all(steps == 1) and ir.type_of(x).is_ranked):
        return None

    def places(name: str) -> set[int]:
        return {n for n in range(steps.size) if op.get(f"{name}_mask", 0) >> n & 1}

    ellipses = places("ellipsis")
    named = set(range(steps.size)) - ellipses
    begins, ends = named - places("begin"), named - places("end")
    if starts is not None and not starts.any():
        begins = set()
    bounds, bounded, others = (end, ends, begins) if is_head else (begin, begins, ends)
    rank = len(ir.type_of(x).shape)
    if others or len(bounded) != 1 or len(ellipses) > 1 or len(named) > rank:
        return None
    [position] = bounded
    skipped = rank - steps.size if any(n < position for n in ellipses) else 0
    is_moving = _constant(bounds) is None
    return _Cut(x, position + skipped, position, bounds) if is_moving else None


@lowers(SPLICE)
def splice(x: Value, new: Value, ends: Value, begins: Value, *, axis: int, position: int) -> Value:
    size, count = x.shape[axis], new.shape[axis]
    gap = linear_forms(begins)[position] - linear_forms(ends)[position]
    fits = count <= size and new.shape == (*x.shape[:axis], count, *x.shape[axis + 1 :])
    if gap.constant == count and fits and hlo.may_guess() and ir.known(ends) is None:
        start = hlo.reshape(hlo.slice_axis(ends, 0, position, position + 1), ())
        message = "a part that replaces a slice reaches past the end of its axis"
        hlo.guess((start >= 0) & (start <= size - count), message)
        return hlo.dynamic_update_slice(x, new, [start if n == axis else 0 for n in range(x.rank)])
    vectors = (ir.require_sizes(bounds, "the bounds of its slices") for bounds in (ends, begins))
    stop, resume = (Range.of_slice(size, None, whole(at[position])).length for at in vectors)
    parts = [hlo.slice_axis(x, axis, 0, stop), new, hlo.slice_axis(x, axis, resume, size)]
    return hlo.concatenate(parts, axis)
