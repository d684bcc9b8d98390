"""Shortens a function to one layer of each kind, and brings the others back after the passes.

The short function is an ordinary one, so no pass knows of this. What enters or leaves a layer that
stands for several is a further argument or result, and a constant that differs between them is a
weight that stands for all (`core/series.py`).
"""

from __future__ import annotations

import contextlib
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from tflower_compiler import ir
from tflower_compiler.core import tensors
from tflower_compiler.core.lowering import CHECK, CONTROL_FLOW
from tflower_compiler.core.series import LayersDiffer, series_weight
from tflower_compiler.core.state import thread_state
from tflower_compiler.layers.search import Layer, layers_of, values_read
from tflower_compiler.layers.unrolling import Step, unroll
from tflower_runtime.errors import MODEL_ERRORS

_FEWEST_OPS = 64
"""A shorter function is not searched. A judgement: its passes take less time than LLVM does."""
_LEAST_SHARE = 0.4
"""Of the ops, which must be spared. A judgement: six layers of a transformer spare about half.

An attempt that is given up costs the passes on the rest.
"""

_ACCESSES = (ir.variables.LOAD, ir.variables.STORE)


def once_for_equal_layers(module: ir.Module, passes: Callable[[ir.Module], ir.Module]) -> ir.Module:
    """`passes(module)`, for passes that end in fused `core` and leave `module` as it was.

    Where layers turn out not to be alike after all, or the model has a fault, they get all of it.
    """
    with contextlib.suppress(LayersDiffer, *MODEL_ERRORS):
        function = _pure_function(module)
        if function and (layers := _layers_to_roll(block := function.body.block)):
            rolled = _Rolled(block, layers)
            [short] = ir.functions(passes(ir.make_module([_like(function, rolled.block)]))).values()
            whole = unroll(short.body.block, rolled.steps, block)
            variables = [op.clone() for op in ir.declarations(module)]
            return ir.make_module([*variables, _like(short, whole)])
    return passes(module)


def _pure_function(module: ir.Module) -> ir.Function | None:
    """The public function with its variables as arguments and results, if it is long and flat."""
    [function] = filter(ir.is_public, ir.functions(module).values())
    ops, block = list(ir.walk(function)), function.body.block
    accesses = [op for op in ops if op.name in _ACCESSES]
    has_calls = any(op.name == "func.call" for op in ops)
    if len(ops) < _FEWEST_OPS or has_calls or any(op.parent is not block for op in accesses):
        return None
    if ir.counts_of(function):
        return None
    if accesses:
        function = _like(function, ir.copy_block(block, {}))
        thread_state(ir.make_module([*(op.clone() for op in ir.declarations(module)), function]))
    return function


def _like(function: ir.Function, block: ir.Block) -> ir.Function:
    return ir.make_function(function.sym_name, block, ir.attributes_of(function))


def _layers_to_roll(block: ir.Block) -> list[Layer] | None:
    """Neighbours that equal no other are joined, and the first of a kind keeps its ops' order."""
    found = layers_of(block)
    sizes = {layer.kind: len(layer.ops) for layer in found}
    if sum(sizes.values()) >= (1 - _LEAST_SHARE) * sum(len(layer.ops) for layer in found):
        return None
    counts = Counter(layer.kind for layer in found)
    numbers = {op: number for number, op in enumerate(ir.body_ops(block))}
    layers: list[Layer] = []
    orders: dict[int, list[int]] = {}
    for _, [first, *others] in itertools.groupby(found, lambda one: counts[one.kind] > 1 and one):
        ops = [*first.ops, *(op for layer in others for op in layer.ops)]
        order = sorted(range(len(ops)), key=[numbers[op] for op in ops].__getitem__)
        ops = [ops[position] for position in orders.setdefault(first.kind, order)]
        layers.append(Layer(ops, first.residual, first.kind))
    # The same check must be the first to fail, and still come before a loop that it guards.
    running = (op for layer in layers for op in layer.ops)
    ordered = [numbers[op] for op in running if op.has_effects or op.name in CONTROL_FLOW]
    return layers if ordered == sorted(ordered) else None


class _Rolled:
    """The `block` of the short function, and the `steps` that make it long again."""

    def __init__(self, source: ir.Block, layers: Sequence[Layer]) -> None:
        self.block = ir.make_block(source.arg_types)
        self._values: dict[ir.SSAValue, ir.SSAValue] = dict(
            zip(source.args, self.block.args, strict=True)
        )
        self._results: dict[ir.SSAValue, int] = {}
        end = ir.terminator(source)
        self._leaving = {*end.operands, *(layer.residual for layer in layers)}
        kinds: dict[int, list[Layer]] = {}
        for layer in layers:
            kinds.setdefault(layer.kind, []).append(layer)
        steps = {
            layer: step
            for part, alike in enumerate(kinds.values())
            for layer, step in zip(alike, self._add_part(part, alike), strict=True)
        }
        self.steps = [steps[layer] for layer in layers]
        for value in end.operands:
            if ir.Value(value).constant is not None:
                self.steps[0].gives[self._result(self._value(value))] = value
        self.block.add_op(ir.make_op(end.name, list(self._results)))

    def _value(self, value: ir.SSAValue) -> ir.SSAValue:
        """A constant is copied when it is first read."""
        if value not in self._values and isinstance(constant := value.owner, ir.Op):
            self.block.add_op(ir.copy_op(constant, self._values))
        return self._values[value]

    def _result(self, value: ir.SSAValue) -> int:
        return self._results.setdefault(value, len(self._results))

    def _add_part(self, part: int, layers: Sequence[Layer]) -> list[Step]:
        """Adds the ops of one of the `layers`, and returns a step for each."""
        first = layers[0]
        steps = [
            Step(part, number, layer.residual, _texts(first.ops, layer.ops))
            for number, layer in enumerate(layers)
        ]
        # By what each of the layers has in its place.
        copies: dict[tuple[ir.SSAValue, ...], ir.SSAValue] = {}
        if residuals := tuple(layer.residual for layer in layers if layer.residual):
            copies[residuals] = self._entering(residuals, steps)
        for ops in zip(*(layer.ops for layer in layers), strict=True):
            inputs = []
            for values in zip(*map(values_read, ops), strict=True):
                if values not in copies:
                    copies[values] = self._from_outside(values, steps)
                inputs.append(copies[values])
            operands, captured = inputs[: len(ops[0].operands)], inputs[len(ops[0].operands) :]
            inner = dict(zip(values_read(ops[0])[len(operands) :], captured, strict=True))
            self.block.add_op(copy := ir.copy_op(ops[0], inner, operands))
            results = zip(*(op.results for op in ops), strict=True)
            for result, values in zip(copy.results, results, strict=True):
                copies[values] = self._values[values[0]] = result
                for step, value in zip(steps, values) if values[0] in self._leaving else ():
                    step.gives[self._result(result)] = value
        return steps

    def _from_outside(self, values: Sequence[ir.SSAValue], steps: Sequence[Step]) -> ir.SSAValue:
        """What stands for the constants, the arguments or the shared value that layers read."""
        first = values[0]
        if ir.Value(first).constant is not None:
            arrays = [array for x in values if (array := ir.Value(x).constant) is not None]
            series = self._series(arrays, steps[0].part) if len(set(values)) > 1 else None
            return self._value(first) if series is None else series.ssa
        if len(set(values)) > 1:
            return self._entering(values, steps)
        if len(steps) > 1:
            # Several layers read it, so fusion must not take it for this one's alone.
            self._result(self._values[first])
        return self._values[first]

    def _series(self, arrays: Sequence[np.ndarray], part: int) -> ir.Value | None:
        """None if the constants are equal. Of those that repeat one number, only that is kept."""
        shape, is_splat = arrays[0].shape, ir.is_splat(arrays[0])
        weight = series_weight([one.flat[:1] for one in arrays] if is_splat else arrays, part)
        if weight is None:
            return None
        with ir.Builder().active() as builder, builder.inside(self.block):
            series = tensors.literal(weight)
            return tensors.compute(shape, lambda *_: series[0]) if is_splat else series

    def _entering(self, values: Sequence[ir.SSAValue], steps: Sequence[Step]) -> ir.SSAValue:
        number = len(self.block.args)
        for step, value in zip(steps, values, strict=True):
            step.takes[number] = value
        return ir.add_argument(self.block, values[0].type, number)


def _texts(first: Iterable[ir.Op], layer: Iterable[ir.Op]) -> dict[str, str]:
    """For each node's name and each check's message in `first`, that of `layer`."""
    texts = {}
    for old, new in zip(first, layer, strict=True):
        pairs = zip(ir.walk(old), ir.walk(new), strict=True) if old.regions else [(old, new)]
        texts.update({inner.node: own.node for inner, own in pairs})
        if old.name == CHECK:
            texts[old["message"]] = new["message"]
    return texts
