"""Checks the `input_shapes` that a user gives against a model's inputs."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tflower_runtime.errors import InputError
from tflower_runtime.inputs import describe, takes

if TYPE_CHECKING:
    from tflower_compiler import ir
    from tflower_compiler.frontend import Graph, Model, Port

InputShapes = Sequence[Sequence[int]] | Mapping[str, Sequence[int]]


def input_types(model: Model, shapes: InputShapes | None) -> dict[Graph, list[ir.Type]]:
    """Shapes by name apply to every graph, and shapes by position to the default one."""
    graphs = model.graphs()
    if shapes is None or isinstance(shapes, Mapping):
        names = list(dict.fromkeys(port.name for graph in graphs for port in graph.inputs))
        if unknown := [name for name in shapes or () if name not in names]:
            raise InputError(f"a shape was given for {unknown[0]!r}, but the inputs are {names}")
        return {graph: shaped_types(graph, shapes) for graph in graphs}
    default = model.default and model.default.graph
    if default is None:
        raise InputError("shapes by position need a default function with declared inputs")
    return {g: shaped_types(g, shapes if g is default else None) for g in graphs}


def shaped_types(graph: Graph, shapes: InputShapes | None) -> list[ir.Type]:
    """The unquantized input types of `graph`, with the `shapes` given for its inputs."""
    names = [port.name for port in graph.inputs]
    if shapes is not None and not isinstance(shapes, Mapping):
        if not isinstance(shapes, Collection):
            raise InputError(f"input_shapes must be a list or a dict of shapes, not {shapes!r}")
        if len(shapes) != len(names):
            raise InputError(f"{len(shapes)} shapes were given for the inputs {names}")
        given = list(shapes)
    else:
        given = [(shapes or {}).get(name) for name in names]  # type: ignore[misc]
    return [_shaped(port, shape) for port, shape in zip(graph.inputs, given, strict=True)]


def _shaped(port: Port, shape: Any) -> ir.Type:
    type_ = port.type.with_quantization(None)
    if shape is None:
        return type_
    if np.array(shape, object).ndim != 1 or not all(
        isinstance(size, int | np.integer) and size >= 0 for size in shape
    ):
        raise InputError(f"the shape for the input {port.name!r} must list sizes, not be {shape!r}")
    if not takes(port, shape):
        raise InputError(
            f"the input {port.name!r} is {describe(type_)}, and cannot have the shape {list(shape)}"
        )
    return type_.with_shape(shape)
