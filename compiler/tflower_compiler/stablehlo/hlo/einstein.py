"""Einstein summation, as sums and one product."""

from __future__ import annotations

import string
from collections.abc import Collection

import numpy as np

from tflower_compiler.stablehlo.hlo.dimensions import DotDimensions
from tflower_compiler.stablehlo.hlo.reductions import dot_general, reduce_sum
from tflower_compiler.stablehlo.hlo.shapes import iota, transpose
from tflower_compiler.stablehlo.hlo.values import (
    Value,
    broadcast_in_dim,
    broadcast_to,
    common_shape,
    equal,
    select,
)
from tflower_runtime.errors import InvalidModelError

_ELLIPSIS = "..."
_BROADCAST_LABELS = string.digits + string.punctuation


def einsum(equation: str, operands: list[Value]) -> Value:
    """Of one or two operands. The equation names its result."""
    inputs, output = _labels(equation, operands)
    sizes = _sizes(operands, inputs, output)
    terms = []
    for number, (x, labels) in enumerate(zip(operands, inputs, strict=True)):
        elsewhere = output + "".join(inputs[:number] + inputs[number + 1 :])
        terms.append(_simplified(x, labels, sizes, elsewhere))
    result, labels = terms[0] if len(terms) == 1 else _contracted(*terms[0], *terms[1], output)
    shape = [sizes[label] for label in output]
    if len(set(output)) == len(output):
        return transpose(result, [labels.index(label) for label in output])
    spread = broadcast_in_dim(result, shape, [output.index(label) for label in labels])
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
                [sizes[label]] = common_shape([earlier], [size])
            elif earlier != size:
                raise InvalidModelError(f"the axis {label!r} has the sizes {earlier} and {size}")
    if unknown := set(output) - sizes.keys():
        raise InvalidModelError(f"no operand has the axis {min(unknown)!r}")
    return sizes


def _on_diagonal(x: Value, labels: str) -> Value:
    """`x` with zeros wherever two axes of one label differ."""
    for axis, label in enumerate(labels):
        if (first := labels.index(label)) != axis:
            indices = [iota(x.shape, which, np.int32) for which in (first, axis)]
            x = select(equal(*indices), x, 0)
    return x


def _simplified(
    x: Value, labels: str, sizes: dict[str, int], elsewhere: Collection[str]
) -> tuple[Value, str]:
    """Takes diagonals, and sums away the axes that nothing else has."""
    x = _on_diagonal(x, labels)
    kept = [n for n, label in enumerate(labels) if label in elsewhere and labels.index(label) == n]
    x = reduce_sum(x, [axis for axis in range(x.rank) if axis not in kept])
    labels = "".join(labels[axis] for axis in kept)
    return broadcast_to(x, [sizes[label] for label in labels]), labels


def _contracted(x: Value, left: str, y: Value, right: str, output: str) -> tuple[Value, str]:
    shared = [label for label in left if label in right]
    batch = [label for label in shared if label in output]
    summed = [label for label in shared if label not in output]
    axes = [list(map(side.index, group)) for group in (batch, summed) for side in (left, right)]
    free = [label for label in left + right if label not in shared]
    return dot_general(x, y, DotDimensions(*axes)), "".join(batch + free)
