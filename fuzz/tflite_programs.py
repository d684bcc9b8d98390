"""Random TFLite graphs, which LiteRT's reference kernels judge."""

from __future__ import annotations

import contextlib
import itertools
import random
from collections.abc import Callable, Sequence

import numpy as np

from fuzz import tflite_layers as layers
from fuzz import tflite_ops as ops
from fuzz.kinds import Call, InvalidProgram, Trial
from fuzz.programs import Block
from fuzz.tflite_evaluation import Evaluation, on_litert
from fuzz.tflite_graphs import Graph, require
from fuzz.tflite_models import LEAVES, write_model
from tflower.internal import Tolerance

_DTYPES = {"int8": 36, "uint8": 17, "int16": 17, "float32": 22, "int32": 5, "int64": 2, "bool": 2}
_DEEPEST_REGION = 2


def generate(seed: int) -> Block:
    rng = random.Random(seed)
    while True:
        with contextlib.suppress(InvalidProgram):
            main = _main(Graph(rng))
            _call(main, 0)
            return main


def build(main: Block) -> Trial:
    """The second call, where it has an answer, finds what the first has left in the buffers."""
    call, evaluation, content = _call(main, 0)
    calls = [call]
    with contextlib.suppress(InvalidProgram):
        calls.append(_call(main, 1)[0])
    stand_ins = {
        name: {"shape": list(value.array.shape), "seed": 0, **value.encoding}
        for step in main.steps
        for name in step.results
        if not (value := evaluation.values[name]).is_constant and step.op != "literal"
    }
    return Trial(content, calls, stand_ins)


def _call(main: Block, number: int) -> tuple[Call, Evaluation, bytes]:
    evaluation = Evaluation(number)
    results = evaluation.block(main)
    content = write_model(main, evaluation.values)
    leaves = [evaluation.values[step.results[0]] for step in main.steps if step.op in LEAVES]
    arguments = [value.array for value in leaves if not value.is_constant]
    expected = on_litert(content)(arguments)
    # It does differ where a region gives one tensor twice: only one of the two gets written.
    for array, value in zip(expected, results, strict=True):
        if not np.array_equal(array, value.array):
            raise InvalidProgram("LiteRT gives other results for the whole than op by op")
    call = Call(arguments, expected, [Tolerance(atol=value.slack) for value in results])
    return call, evaluation, content


def _main(g: Graph) -> Block:
    [dtype] = g.rng.choices(list(_DTYPES), list(_DTYPES.values()))
    if g.chance(0.04):
        layers.large_layer(g, dtype)
        _grow(g, g.rng.randint(0, 1))
    else:
        g.leaf(g.random_shape(), 0.03, **g.encoding(dtype))
        g.scope = list(g.steps[0].results)
        _grow(g, g.rng.choice([1, 2, 2, 3, 3, 4, 5, 7]))
    return Block(tuple(g.steps), (*g.unused(), *(name for name in g.scope if g.chance(0.1))))


def _grow(g: Graph, count: int) -> None:
    """Adds `count` ops, with what they need. Most take up the newest value."""
    for _ in range(20 * count):
        steps, scope = len(g.steps), len(g.scope)
        x = g.scope[-1] if g.chance(0.8) else g.rng.choice(g.scope)
        [add] = g.rng.choices(list(_OPS), list(_OPS.values()))
        try:
            add(g, x)
        except InvalidProgram:
            del g.steps[steps:], g.scope[scope:]
            continue
        if (count := count - 1) == 0:
            return


def _region(outer: Graph, operands: Sequence[str], results_like: Sequence[str]) -> Block:
    g = Graph(outer.rng, outer)
    parameters = tuple(itertools.islice(g.names, len(operands)))
    g.evaluation.bind(parameters, [outer[name] for name in operands])
    g.scope += parameters
    _grow(g, g.rng.randint(0, 2))
    results = tuple(_conformed(g, like) for like in results_like)
    return Block(tuple(g.steps), results, parameters)


def _conformed(g: Graph, like: str) -> str:
    """A value with the type of `like`, into which goes a result that nothing uses yet."""
    same = [name for name in g.scope if g[name].spec == g[like].spec]
    spare = [name for name in g.unused() if g.dtype(name) == g.dtype(like)]
    if not spare or g.chance(0.15):
        return g.rng.choice(same)
    if (x := spare[-1]) in same:
        return x
    if g[x].array.size == g[like].array.size:
        x = g.reshaped(x, g.shape(like))
    elif g.shape(x):
        x = g.op("REDUCE_MAX", x, g.literal(list(range(len(g.shape(x))))))
    return g.op("LOGICAL_OR" if g.dtype(x) == "bool" else "ADD", g.rng.choice(same), x)


def _carried(g: Graph, x: str) -> list[str]:
    require(g.depth < _DEEPEST_REGION)
    others = [g.like(x, g.shape(x), shares_encoding=True), g.rng.choice(g.scope)]
    return [*g.rng.sample(others, g.rng.randint(0, 2)), x]


def _branch(g: Graph, x: str) -> str:
    operands = _carried(g, x)
    flag = g.leaf(g.rng.choice([[], [1]]), 0.1, dtype="bool")
    results = operands[-g.rng.randint(1, 2) :]
    regions = {key: _region(g, operands, results) for key in ("then", "otherwise")}
    return g.add("IF", [flag, *operands], len(results), **regions)[-1]


def _loop(g: Graph, x: str) -> str:
    carried = _carried(g, x)
    operands = [g.leaf([], 0.4, dtype="int32", bounds=[0, 4]), *carried]
    return g.add("WHILE", operands, len(carried), body=_region(g, operands, carried))[-1]


_OPS: dict[Callable[[Graph, str], str], float] = {
    _branch: 1.5,
    _loop: 2,
    layers.batch_matmul: 5,
    layers.blocks: 2,
    layers.convolution: 9,
    layers.depthwise_convolution: 6,
    layers.fully_connected: 7,
    layers.pool: 4,
    layers.resize: 3,
    layers.transposed_convolution: 4,
    ops.binary: 16,
    ops.compare: 1,
    ops.convert: 6,
    ops.gather: 2,
    ops.join: 4,
    ops.pad: 4,
    ops.reduce: 7,
    ops.repeat: 1.5,
    ops.reshape: 3,
    ops.search: 1.5,
    ops.select: 1.5,
    ops.slice_: 4,
    ops.split: 1.5,
    ops.transpose: 4,
    ops.unary: 16,
    ops.update: 1.5,
}
"""How often each is tried."""
