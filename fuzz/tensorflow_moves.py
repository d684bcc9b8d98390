"""Draws a whole TensorFlow program: its theme, its control flow and its use of variables."""

from __future__ import annotations

import dataclasses
import functools
import random
from collections.abc import Mapping, Sequence

import numpy as np

from fuzz import tensorflow_steps as steps
from fuzz.kinds import InvalidProgram
from fuzz.programs import Block
from fuzz.rounding import Value
from fuzz.tensorflow_draft import Draft, Name
from fuzz.tensorflow_ops import WRITES
from fuzz.tensorflow_steps import Move

_DEEPEST = 2
_TRIES = 8


def draw_program(chance: random.Random) -> Block:
    """Programs keep to a theme, since the faults worth finding lie between ops that fit well."""
    [theme] = chance.choices(list(_THEMES), [3, 4, 2, 3, 2])
    room = 40_000 if theme == "layers" else chance.choice([100, 600, 600, 3000, 40_000])
    draft = Draft(chance, room, chance.choice([1, 2, 3, 4]) if chance.random() < 0.2 else None)
    if theme == "layers":
        _start_with_image(draft)
    else:
        dtype = draft.one_of(*steps.DTYPES, *["float32"] * 12 * (theme == "products"))
        options = {"wide": True} if "int" in dtype and draft.maybe(0.4) else {}
        shape = draft.shape(draft.one_of(0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 4, 5))
        draft.visible.append(draft.leaf(shape, dtype, "input", **options))
    if draft.maybe(0.5 if theme == "control" else 0.08):
        x = draft.visible[0]
        draft.variables += [draft.leaf(x.shape, x.dtype, "variable") for _ in range(2)]
        draft.visible[:0] = draft.variables
    _go_on(draft, _THEMES[theme], chance.randint(*(2, 4) if theme == "control" else (3, 10)))
    return draft.finish()


def _start_with_image(draft: Draft) -> None:
    if draft.maybe(0.08):
        # Large enough for Winograd's algorithm.
        height, width, inputs, outputs = (draft.chance.randint(38, 46) for _ in range(4))
        x = draft.leaf([1, height, width, inputs], "float32", "input")
        w = draft.leaf([3, 3, inputs, outputs], "float32", "constant")
        draft.emit("conv2d", x, w, strides=1, padding=draft.one_of("SAME", "VALID"))
        return
    sides = [draft.chance.randint(1, draft.one_of(8, 24)) for _ in range(2)]
    shape = [draft.one_of(1, 1, 1, 2, 3), *sides, min(draft.size(), 33)]
    draft.visible.append(draft.leaf(shape, draft.one_of(*["float32"] * 12, "float16"), "input"))


def _go_on(draft: Draft, moves: Mapping[Move, float], count: int) -> None:
    for _ in range(count):
        for move in draft.chance.choices(list(moves), list(moves.values()), k=_TRIES):
            if draft.attempt(functools.partial(move, draft, draft.pick())):
                break


def _nest(draft: Draft) -> None:
    if draft.depth >= _DEEPEST:
        raise InvalidProgram("too deep")


def _fill(draft: Draft, wanted: Sequence[Name]) -> list[Name]:
    """Draws a region's steps, and returns values of the `wanted` types: new, swapped or outer."""
    _go_on(draft, _IN_REGIONS, draft.one_of(0, 1, 2, 2, 3, 4))
    last, results = draft.visible[-1], []
    for like in wanted:
        same = [x for x in draft.visible if (x.shape, x.dtype) == (like.shape, like.dtype)]
        if last not in results and draft.maybe(0.9 if last in same else 0.4):
            results.append(draft.fitted(last, like.shape, like.dtype))
        else:
            results.append(draft.chance.choice(same[-3:] if draft.maybe(0.8) else same))
    return results


def _carried(draft: Draft, x: Name) -> list[Name]:
    others = [draft.operand(x.shape, x.dtype) for _ in range(draft.one_of(0, 0, 1, 2))]
    return [*([draft.pick()] if draft.maybe(0.2) else []), *others, x]


def _branch(draft: Draft, x: Name) -> None:
    _nest(draft)
    count, wanted = draft.one_of(2, 2, 2, 3), [x, draft.pick()][: draft.one_of(1, 1, 2)]
    if count > 2:
        choice = draft.leaf([], "int32", "input", below=[count + 1])
    elif draft.maybe():
        choice = draft.operand([], "bool")
    else:
        first = draft.fitted(draft.pick(), [], "int32")
        choice = draft.emit("less", first, draft.leaf([], "int32", "constant", value=1))
    regions = {f"case{n}": draft.region([], lambda: _fill(draft, wanted)) for n in range(count)}
    draft.emit_many("branch", [choice], len(wanted), **regions)


def _loop(draft: Draft, x: Name) -> None:
    _nest(draft)
    carried = _carried(draft, x)
    options = draft.one_of(*[{}] * 12, {"stops": True}, {"grows": True})
    trips = draft.leaf([], "int32", "constant", value=draft.one_of(0, 1, 2, 2, 3, 3, 4, 5))
    if draft.maybe(0.3):
        trips = draft.leaf([], "int32", "input", below=[5])

    def body(counter: Name, *values: Name) -> list[Name]:
        if "grows" in options:
            return [*values[:-1], draft.one_of(steps.pad, steps.binary)(draft, values[-1])]
        return _fill(draft, values)

    arguments = [Value(np.array(0, np.int32)), *(draft.reference[y.text] for y in carried)]
    region = draft.region(arguments, body)
    draft.emit_many("loop", [trips, *carried], len(carried), body=region, **options)


def _scan(draft: Draft, x: Name) -> None:
    _nest(draft)
    if not 0 < x.shape[0] < 10:
        raise InvalidProgram("the loop is empty or too long")
    carried = [draft.operand(x.shape[1:], x.dtype) for _ in range(draft.one_of(0, 1, 1, 2))]

    def body(row: Name, *values: Name) -> list[Name]:
        if draft.maybe(0.4):
            draft.attempt(lambda: steps.matmul(draft, row))
        results = _fill(draft, values)
        return [draft.pick(), *results]

    rows = draft.reference[x.text]
    first = dataclasses.replace(rows, array=rows.array[0, ...])
    region = draft.region([first, *(draft.reference[y.text] for y in carried)], body)
    draft.emit_many("scan", [x, *carried], 1 + len(carried), body=region)


def _write(draft: Draft, x: Name) -> None:
    variable, op = draft.chance.choice(draft.variables), draft.one_of(*WRITES)
    if op.endswith("rows"):
        operands: Sequence[Name] = steps.rows_and_updates(draft, variable, op == "assign_rows")
    else:
        operands = [draft.fitted(x, variable.shape, variable.dtype)]
    if draft.maybe(0.3):
        draft.emit("identity", variable)
    draft.emit_many(op, [variable, *operands], 0)
    if draft.maybe():
        draft.emit("identity", variable)


_ELEMENTWISE: dict[Move, float] = {
    steps.unary: 3,
    steps.binary: 6,
    steps.divide: 0.7,
    steps.compare: 0.5,
    steps.select: 1.5,
    steps.cast: 1.5,
}
_LAYOUTS: dict[Move, float] = {
    steps.transpose: 3,
    steps.reshape: 4,
    steps.subscript: 3,
    steps.window: 0.7,
    steps.pad: 2.5,
    steps.join: 2.5,
    steps.split: 1,
    steps.repeat: 1.5,
    steps.rearrange: 2,
    steps.gather: 1.5,
}
_OTHERS: dict[Move, float] = {
    steps.scatter: 1.5,
    steps.set_slice: 0.7,
    steps.reduce: 3,
    steps.normalize: 1,
    steps.by_position: 1,
    steps.order: 0.3,
    steps.mask: 0.2,
    steps.matmul: 1.5,
    steps.einsum: 1,
    steps.multiply_bytes: 0.7,
    steps.convolve: 1,
    steps.pool: 0.5,
    _write: 3,
}
_CONTROL: dict[Move, float] = {_branch: 0.4, _loop: 0.5, _scan: 0.2}
_ALL = _ELEMENTWISE | _LAYOUTS | _OTHERS | _CONTROL


def _favouring(weights: Mapping[Move, float], factor: float) -> dict[Move, float]:
    return {move: weight * factor for move, weight in weights.items()}


_IN_REGIONS = (
    _ALL
    | _favouring(_CONTROL, 8)
    | {steps.binary: 20, steps.scatter: 10, steps.set_slice: 4, steps.rearrange: 8, _write: 20}
)
_TAILS: dict[Move, float] = {steps.unary: 8, steps.pad: 6, steps.join: 6, steps.scatter: 3}
"""What a contraction takes over, and then stores for."""
_THEMES: dict[str, dict[Move, float]] = {
    "anything": _ALL,
    "layouts": _ALL | _favouring(_LAYOUTS, 5) | {steps.reduce: 8},
    "control": _ALL | _favouring(_CONTROL, 60) | {steps.scatter: 8, _write: 25},
    "products": _ALL
    | _TAILS
    | {steps.matmul: 20, steps.einsum: 12, steps.multiply_bytes: 8, steps.per_channel: 10},
    "layers": _ALL | _TAILS | {steps.convolve: 45, steps.pool: 12, steps.per_channel: 25},
}
