"""Matrix products, and Einstein summation."""

from __future__ import annotations

import string
from collections.abc import Collection

import numpy as np

from tflower_compiler import ir
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Value
from tflower_runtime.errors import InvalidModelError
from tflower_tf.lowerings.registry import lowers

_ELLIPSIS = "..."
_BROADCAST_LABELS = string.digits + string.punctuation


@lowers("tf.MatMul", "tf.SparseMatMul")
def matmul(
    a: Value, b: Value, *, transpose_a: bool = False, transpose_b: bool = False, op: ir.Op
) -> Value:
    if (a.rank, b.rank) != (2, 2):
        raise InvalidModelError(f"{a.type} and {b.type} must be matrices")
    dtype = op.types[0].dtype
    return hlo.matmul(hlo.convert(a, dtype), hlo.convert(b, dtype), transpose_a, transpose_b)


@lowers("tf.BatchMatMul", "tf.BatchMatMulV2", "tf.BatchMatMulV3")
def batch_matmul(
    x: Value, y: Value, *, adj_x: bool = False, adj_y: bool = False, op: ir.Op
) -> Value:
    x, y = (hlo.convert(side, op.types[0].dtype) for side in (x, y))
    return hlo.matmul(
        hlo.conjugate(x) if adj_x else x, hlo.conjugate(y) if adj_y else y, adj_x, adj_y
    )


@lowers("tf.TridiagonalMatMul")
def tridiagonal_matmul(above: Value, main: Value, below: Value, x: Value) -> Value:
    """Each diagonal is a row. The last element of `above` and the first of `below` are not read."""

    def term(diagonal: Value, shift: int) -> Value:
        factors = hlo.pad_axis(hlo.transpose_matrices(diagonal), 0, -2, -shift, shift)
        return hlo.pad_axis(factors * x, 0, -2, shift, -shift)

    return term(main, 0) + term(above, -1) + term(below, 1) if x.size else x


@lowers("tf.Cross")
def cross(a: Value, b: Value) -> Value:
    if a.shape != b.shape or a.shape[-1:] != (3,):
        raise InvalidModelError(f"{a.type} and {b.type} must be vectors of three, in one shape")

    def turned(x: Value, steps: int) -> Value:
        return hlo.take(x, np.roll(np.arange(3), -steps), -1)

    return turned(a, 1) * turned(b, 2) - turned(a, 2) * turned(b, 1)


@lowers("tf.Einsum")
def einsum(operands: list[Value], *, equation: str) -> Value:
    inputs, output = _labels(equation, operands)
    sizes = _sizes(operands, inputs, output)
    terms = []
    for number, (x, labels) in enumerate(zip(operands, inputs, strict=True)):
        elsewhere = output + "".join(inputs[:number] + inputs[number + 1 :])
        terms.append(_simplified(x, labels, sizes, elsewhere))
    result, labels = terms[0] if len(terms) == 1 else _contracted(*terms[0], *terms[1], output)
    shape = [sizes[label] for label in output]
    if len(set(output)) == len(output):
        return hlo.transpose(result, [labels.index(label) for label in output])
    spread = hlo.broadcast_in_dim(result, shape, [output.index(label) for label in labels])
    return _on_diagonal(spread, output)


def _labels(equation: str, operands: list[Value]) -> tuple[list[str], str]:
    """A character for each axis of each operand and of the result."""
    left, arrow, output = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    if not arrow or len(terms) != len(operands) or len(terms) > 2:
        raise InvalidModelError(f"{equation!r} is no equation for {len(operands)} operands")
    inputs, widest = [], 0
    for x, term in zip(operands, terms, strict=True):
        hidden = x.rank - len(term.replace(_ELLIPSIS, ""))
        if hidden < 0 or (hidden and _ELLIPSIS not in term):
            raise InvalidModelError(f"{term!r} does not name the axes of {x.type}")
        inputs.append(term.replace(_ELLIPSIS, _BROADCAST_LABELS[:hidden][::-1]))
        widest = max(widest, hidden)
    return inputs, output.replace(_ELLIPSIS, _BROADCAST_LABELS[:widest][::-1])


def _sizes(operands: list[Value], inputs: list[str], output: str) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for x, labels in zip(operands, inputs, strict=True):
        for label, size in zip(labels, x.shape, strict=True):
            earlier = sizes.setdefault(label, size)
            if label in _BROADCAST_LABELS:
                [sizes[label]] = hlo.common_shape([earlier], [size])
            elif earlier != size:
                raise InvalidModelError(f"the axis {label!r} has the sizes {earlier} and {size}")
    if unknown := set(output) - sizes.keys():
        raise InvalidModelError(f"no operand has the axis {min(unknown)!r}")
    return sizes


def _on_diagonal(x: Value, labels: str) -> Value:
    """`x` with zeros wherever two axes of one label differ."""
    for axis, label in enumerate(labels):
        if (first := labels.index(label)) != axis:
            indices = [hlo.iota(x.shape, which, np.int32) for which in (first, axis)]
            x = hlo.select(hlo.equal(*indices), x, 0)
    return x


def _simplified(
    x: Value, labels: str, sizes: dict[str, int], elsewhere: Collection[str]
) -> tuple[Value, str]:
    """Takes diagonals, and sums away the axes that nothing else has."""
    x = _on_diagonal(x, labels)
    kept = [n for n, label in enumerate(labels) if label in elsewhere and labels.index(label) == n]
    x = hlo.reduce_sum(x, [axis for axis in range(x.rank) if axis not in kept])
    labels = "".join(labels[axis] for axis in kept)
    return hlo.broadcast_to(x, [sizes[label] for label in labels]), labels


def _contracted(x: Value, left: str, y: Value, right: str, output: str) -> tuple[Value, str]:
    shared = [label for label in left if label in right]
    batch = [label for label in shared if label in output]
    summed = [label for label in shared if label not in output]
    axes = [list(map(side.index, group)) for group in (batch, summed) for side in (left, right)]
    free = [label for label in left + right if label not in shared]
    return hlo.dot_general(x, y, hlo.DotDimensions(*axes)), "".join(batch + free)
