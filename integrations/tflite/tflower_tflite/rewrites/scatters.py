"""Finds the converter's form of a scatter into a tensor, so that it can write only its slices.

SCATTER_ND can only add slices to zeros. So `tf.tensor_scatter_nd_update(x, i, new)` is spelt
`x * (1 - scatter_nd(i, ones)) + scatter_nd(i, new)`, which takes several passes over all of `x`.

That arithmetic also changes what lies between the slices: an infinity becomes the largest float,
and -0 becomes 0. A tensor is *settled* if it provably holds neither, and then needs no pass at all.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from tflower_compiler import ir

_BLEND = "tfl.blend_nd"

_MOVES = (
    *("tfl.broadcast_to", "tfl.fill", "tfl.tile", "tfl.zeros_like"),
    *("tfl.expand_dims", "tfl.reshape", "tfl.squeeze", "tfl.transpose"),
    *("tfl.slice", "tfl.split", "tfl.split_v", "tfl.strided_slice", "tfl.unpack"),
    *("tfl.concatenation", "tfl.dynamic_update_slice", "tfl.pack", "tfl.select", "tfl.select_v2"),
)
"""The ops whose results hold only elements of their float operands, or zeros."""


def find_blends(module: ir.Module) -> None:
    blends = []
    # The mask of an update is such a difference too, so the update must be found first.
    for op in reversed([*ir.walk(module)]):
        if op.name in ("tfl.add", "tfl.sub") and (operands := _blend_operands(op)):
            attributes = {"subtracts": op.name == "tfl.sub"}
            blends.append(ir.make_op(_BLEND, operands, op.types, attributes, node=op.node))
            ir.replace_op(op, blends[-1])
    if not blends:
        return
    for function in ir.functions(module).values():
        ir.remove_dead_ops(function.body.block)
    origins = _Origins(module)
    for blend in blends:
        if blend.parent is not None:
            ir.set_attribute(blend, "is_settled", origins.is_settled(blend.operands[0]))


def _is_plain(op: ir.Op, count: int) -> bool:
    """Whether `op` has so many operands and one result, and neither scales nor an activation."""
    types = [*map(ir.type_of, op.operands), *op.types]
    return (
        (len(op.operands), len(op.results)) == (count, 1)
        and not any(type_.quantization for type_ in types)
        and op.get("fused_activation_function", "NONE") == "NONE"
    )


def _operands(value: ir.SSAValue, name: str, count: int) -> Sequence[ir.SSAValue]:
    op = ir.Value(value).producer
    return op.operands if op and op.name == name and _is_plain(op, count) else ()


def _blend_operands(op: ir.Op) -> list[ir.SSAValue] | None:
    if not _is_plain(op, 2) or op.types[0].dtype.kind not in "fi":
        return None
    orders = [op.operands, op.operands[::-1]] if op.name == "tfl.add" else [op.operands]
    for kept, spread in orders:
        if not (scattered := _operands(spread, "tfl.scatter_nd", 3)):
            continue
        indices, updates, shape = scattered
        factors = _operands(kept, "tfl.mul", 2) if op.name == "tfl.add" else ()
        for x, mask in zip(factors, factors[::-1]):
            if (marks := _marks(mask, indices, shape)) is not None:
                return [x, indices, shape, updates, marks]
        return [kept, indices, shape, updates]
    return None


def _marks(mask: ir.SSAValue, indices: ir.SSAValue, shape: ir.SSAValue) -> ir.SSAValue | None:
    """`marks`, if `mask` is `1 - scatter_nd(indices, marks, shape)`."""
    if not (terms := _operands(mask, "tfl.sub", 2)):
        return None
    one, scattered = ir.Value(terms[0]).constant, _operands(terms[1], "tfl.scatter_nd", 3)
    if one is None or one.shape not in ((), (1,)) or one != 1 or not scattered:
        return None
    return scattered[1] if _equal(scattered[0], indices) and _equal(scattered[2], shape) else None


def _equal(first: ir.SSAValue, second: ir.SSAValue) -> bool:
    a, b = ir.Value(first).constant, ir.Value(second).constant
    return first is second or (a is not None and b is not None and np.array_equal(a, b))


def _holds_settled(array: np.ndarray) -> bool:
    array = array.flat[:1] if ir.is_splat(array) else array
    return not ir.is_float(array.dtype) or not np.any(
        np.isinf(array) | (np.signbit(array) & (array == 0))
    )


class _Origins:
    """Follows the elements of a tensor back through moves, control flow and variables."""

    def __init__(self, module: ir.Module) -> None:
        self._initial = ir.variables.initial_values(module)
        self._uses: dict[str, list[ir.Op]] = defaultdict(list)
        self._stored = functools.cache(self._stored_in)
        for op in ir.walk(module):
            if op.name == "tfl.var_handle":
                users = (use.operation for result in op.results for use in result.uses)
                self._uses[op["shared_name"]] += [u for u in users if isinstance(u, ir.Op)]

    def is_settled(self, value: ir.SSAValue) -> bool:
        """By induction over calls and steps: a circle that brings in nothing else is settled."""
        found, seen = [value], {value}
        for current in found:
            if (sources := self._sources(current)) is None:
                return False
            found += [source for source in sources if source not in seen]
            seen.update(sources)
        return True

    def _sources(self, value: ir.SSAValue) -> Sequence[ir.SSAValue] | None:
        """The tensors that must be settled for `value` to be, or None if that is not enough."""
        owner = value.owner
        op = owner.parent_op() if isinstance(owner, ir.Block) else owner
        if not ir.is_float(ir.type_of(value).dtype):
            return []
        if not isinstance(op, ir.Op):
            return None
        if op.constant is not None:
            return [] if _holds_settled(op.constant) else None
        if op.name in _MOVES:
            return op.operands
        if op.name == _BLEND:
            return op.operands[:1] if op["subtracts"] else []
        if op.name == "tfl.read_variable" and op.operands:
            handle = ir.Value(op.operands[0]).producer
            return self._stored(handle.get("shared_name")) if handle else None
        if op.name not in ("tfl.if", "tfl.while"):
            return None
        number = [*(owner.args if isinstance(owner, ir.Block) else op.results)].index(value)
        yields = [ir.terminator(block).operands for block in op.blocks]
        ways = yields if op.name == "tfl.if" else [op.operands, *yields[1:]]
        return [way[number] for way in ways] if all(number < len(way) for way in ways) else None

    def _stored_in(self, name: str | None) -> list[ir.SSAValue] | None:
        if name not in self._initial or not _holds_settled(self._initial[name]):
            return None
        writes = [op for op in self._uses[name] if op.name != "tfl.read_variable"]
        if any(op.name != "tfl.assign_variable" for op in writes):
            return None
        return [value for op in writes for value in op.operands[1:]]
