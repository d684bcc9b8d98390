"""Finds the converter's form of a tensor-list update, and makes it one write.

It spells `rows[i] = row` as `concatenate(rows[:i], row, rows[i + 1:])`. Taken literally, the two
slices would have sizes that change with every step of a loop.
"""

from __future__ import annotations

from tflower_compiler import ir

_REST = -1
"""The size of a slice that runs to the end of its axis."""


def update_in_place(module: ir.Module) -> None:
    for op in list(ir.walk(module)):
        if op.name == "tfl.concatenation" and (operands := _row_update(op)):
            ir.replace_op(op, ir.make_op("tfl.set_row", operands, op.types, node=op.node))
    for function in ir.functions(module).values():
        ir.remove_dead_ops(function.body.block)


def _row_update(op: ir.Op) -> list[ir.SSAValue] | None:
    """The rows, the index and the new row, if `op` is such an update."""
    if len(op.operands) != 3 or op.get("axis") != 0:
        return None
    head, row, tail = op.operands
    before, after = _operands(head, "tfl.slice"), _operands(tail, "tfl.slice")
    if len(before) != 3 or len(after) != 3 or before[0] is not after[0]:
        return None
    index, following = _leading(before[2], _REST), _leading(after[1], 0)
    if index is None or following is None or not (_is(before[1], 0) and _is(after[2], _REST)):
        return None
    terms = _operands(following, "tfl.add")
    is_next = any(_scalar(a) is index and _is(b, 1) for a, b in zip(terms, terms[::-1]))
    is_one_row = _operands(row, "tfl.expand_dims") or (
        ir.type_of(row).is_ranked and ir.type_of(row).shape[:1] == (1,)
    )
    is_unscaled = len({ir.type_of(part).quantization for part in (*op.operands, *op.results)}) == 1
    return [before[0], index, row] if is_next and is_one_row and is_unscaled else None


def _operands(value: ir.SSAValue, name: str) -> list[ir.SSAValue]:
    """The operands of the op that makes `value`, or none if it is not the op `name`."""
    producer = ir.Value(value).producer
    return list(producer.operands) if producer and producer.name == name else []


def _is(value: ir.SSAValue, number: int) -> bool:
    array = ir.Value(value).constant
    return array is not None and bool((array == number).all())


def _scalar(value: ir.SSAValue) -> ir.SSAValue:
    """Looks through the ops that make a vector of a single number."""
    while operands := _operands(value, "tfl.reshape") or _operands(value, "tfl.expand_dims"):
        value = operands[0]
    return value


def _leading(vector: ir.SSAValue, rest: int) -> ir.SSAValue | None:
    """The first element of a vector whose other elements are the constant `rest`."""
    parts = _operands(vector, "tfl.concatenation") or _operands(vector, "tfl.pack") or [vector]
    first = ir.type_of(parts[0])
    is_single = first.is_static and first.size == 1
    return _scalar(parts[0]) if is_single and all(_is(part, rest) for part in parts[1:]) else None
