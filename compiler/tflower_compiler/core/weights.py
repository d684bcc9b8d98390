"""Turns large constants into weights, and work on those into recipes.

A transpose, a dequantization, a folded batch norm or a packing of a weight is another weight, whose
name follows from the kernel and the names that it reads. Nothing is computed until a backend needs
the last of them and finds that it does not have it yet.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import numpy as np

from tflower_compiler import expr, ir
from tflower_compiler.core import tensors
from tflower_compiler.core.interpreter import run_kernel
from tflower_compiler.core.kernels import Kernel, input_name
from tflower_compiler.core.series import LayersDiffer, member, series_in, settled
from tflower_compiler.core.tensors import Tensor
from tflower_compiler.expr import Expr
from tflower_compiler.ir import weights
from tflower_compiler.ir.weights import Derived, Weight
from tflower_runtime.thread_pool import on_all_cores

_Fact = TypeVar("_Fact")

_BYTES_WORTH_A_THREAD = 1 << 20
"""Hashing so many takes most of a millisecond, and starting a thread a tenth of one."""


def name_weights(module: ir.Module) -> ir.Module:
    """Makes each large constant a weight, which later passes neither read nor copy."""
    arrays = {op: op.constant for op in ir.walk(module) if op.name == tensors.CONSTANT}
    large = {op: x for op, x in arrays.items() if weights.is_weight(x) and not ir.is_splat(x)}
    on_all_cores(weights.name_of, [x for x in large.values() if x.nbytes >= _BYTES_WORTH_A_THREAD])
    for op, array in large.items():
        ir.set_attribute(op, "value", Weight.of(array))
    return module


@dataclass(frozen=True, eq=False)
class _Recipe(Derived):
    """The `make` of a weight that is a dense kernel of others."""

    kernel: Kernel
    flushes: bool

    @property
    def sources(self) -> dict[str, np.ndarray | Weight]:
        return {input_name(number): item for number, item in enumerate(self.inputs)}

    def __call__(self) -> np.ndarray:
        sources = {name: weights.contents_of(value) for name, value in self.sources.items()}
        with expr.flushing_subnormals(self.flushes):
            # A mere change of layout stays a view, which its reader copies to where it is needed.
            [result] = expr.evaluate([self.kernel.value], self.kernel.domain, sources)
        return result


@dataclass(frozen=True, eq=False)
class _Transform(Derived):
    """The `make` of a weight that NumPy computes from one other."""

    function: Callable[[np.ndarray], np.ndarray]
    dtype: np.dtype
    flushes: bool

    def __call__(self) -> np.ndarray:
        [array] = map(weights.contents_of, self.inputs)
        with expr.flushing_subnormals(self.flushes), expr.arithmetic():
            return self.function(array).astype(self.dtype, copy=False)


def fold(kernel: Kernel) -> Tensor:
    """The result of a dense kernel that loads from constants only. A weight gives a weight."""
    values: dict[Any, Any] = {source: Tensor(source).literal for source in kernel.sources}
    if not any(isinstance(value, Weight) for value in values.values()):
        return tensors.constant(run_kernel(kernel, values))
    named = kernel.reading({source: input_name(number) for number, source in enumerate(values)})
    flushes = expr.flushes_subnormals()
    method = f"{kernel.extents} {flushes} {expr.expression_text(named.value)}"
    recipe = _Recipe(method, tuple(values.values()), named, flushes)
    type_ = ir.Type(kernel.extents, kernel.value.type.dtype)
    return tensors.literal(settled(Weight.derived(type_, recipe)))


def transformed(
    tensor: Tensor, method: str, function: Callable[[np.ndarray], np.ndarray], type_: ir.Type
) -> Tensor:
    """`function` of a constant, for what NumPy does faster than a kernel. `method` names it."""
    value, flushes = tensor.literal, expr.flushes_subnormals()
    assert value is not None
    method = f"{method} {tensor.type} {type_} {flushes}"
    make = _Transform(method, (value,), function, type_.dtype, flushes)
    return tensors.literal(Weight.derived(type_, make))


def measured(tensor: Tensor, measure: Callable[..., _Fact], *arguments: Any) -> _Fact:
    """`measure(contents, *arguments)`, a small fact of a constant. A weight is read only once."""
    value = tensor.literal
    assert value is not None
    if (series := series_in(value)) is None:
        return _measured(value, measure, *arguments)
    members = (member(value, layer) for layer in range(len(series.inputs)))
    facts = (_measured(one, measure, *arguments) for one in members)
    first = next(facts)
    if not all(np.array_equal(cast(Any, first), cast(Any, fact)) for fact in facts):
        raise LayersDiffer
    return first


def _measured(value: np.ndarray | Weight, measure: Callable[..., _Fact], *arguments: Any) -> _Fact:
    if not isinstance(value, Weight):
        return measure(value, *arguments)
    facts, key = _facts_of(value.name, value.type), (measure, *arguments)
    if key not in facts:
        facts[key] = measure(value.view(), *arguments)
    return cast(_Fact, facts[key])


@functools.lru_cache(maxsize=1024)
def _facts_of(name: str, type_: ir.Type) -> dict[Any, Any]:
    """The size is a judgement: the convolutions of a dozen large models."""
    return {}


def decoded(value: Expr) -> Expr:
    """`value` in terms of what the source stores: the recipes that it loads from are written out.

    This is where a weight's encoding shows, such as bytes times a scale for each channel.
    """

    def expand(node: Expr) -> Expr | None:
        weight = Tensor(node.data).literal if node.op == "load" else None
        if not isinstance(weight, Weight) or not isinstance(recipe := weight.make, _Recipe):
            return None
        kernel, (position, valid) = recipe.kernel, node.args
        if kernel.value.nesting or kernel.value.type is not node.type or valid is not expr.TRUE:
            return None
        sources = {name: tensors.literal(item).ssa for name, item in recipe.sources.items()}
        index: Sequence[Expr] = expr.unflatten(position, kernel.extents)
        places = dict(zip(kernel.domain, index, strict=True))
        return decoded(expr.substitute(kernel.reading(sources).value, places))

    return expr.rewriter(expand)(value)
