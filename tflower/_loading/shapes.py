"""Checks the `input_shapes` that a user gives against a model's inputs."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from typing import TYPE_CHECKING, Any

import numpy as np

from tflower._staging.spans import ANY_SIZE, Span, Spans, is_open, shape_of
from tflower_runtime.elements import UNKNOWN
from tflower_runtime.errors import InputError
from tflower_runtime.inputs import describe, takes

if TYPE_CHECKING:
    from tflower_compiler import ir
    from tflower_compiler.frontend import Graph, Model, Port

InputShape = Sequence[int | range | None]
InputShapes = Sequence[InputShape] | Mapping[str, InputShape]


def input_types(model: Model, shapes: InputShapes | None) -> dict[Graph, list[ir.Type]]:
    return {graph: shaped_types(graph, given) for graph, given in _by_graph(model, shapes).items()}


def wanted_spans(model: Model, shapes: InputShapes | None) -> dict[Graph, Spans | None]:
    """What to compile each graph for at once, or None where that is left to its calls."""
    return {graph: _wanted(graph, given) for graph, given in _by_graph(model, shapes).items()}


def _by_graph(model: Model, shapes: InputShapes | None) -> dict[Graph, InputShapes | None]:
    """Shapes by name apply to every graph, and shapes by position to the default one."""
    graphs = model.graphs()
    if shapes is None or isinstance(shapes, Mapping):
        names = list(dict.fromkeys(port.name for graph in graphs for port in graph.inputs))
        if unknown := [name for name in shapes or () if name not in names]:
            raise InputError(f"a shape was given for {unknown[0]!r}, but the inputs are {names}")
        return dict.fromkeys(graphs, shapes)
    default = model.default and model.default.graph
    if default is None:
        raise InputError("shapes by position need a default function with declared inputs")
    return {graph: shapes if graph is default else None for graph in graphs}


def _wanted(graph: Graph, shapes: InputShapes | None) -> Spans | None:
    """Once one input is open, so are the unknown dimensions of those that were left out."""
    given = given_spans(graph, shapes)
    has_open, spans = is_open(tuple(filter(None, given))), []
    for port, span in zip(graph.inputs, given, strict=True):
        if span is None and not (port.type.is_static or (has_open and port.type.is_ranked)):
            return None
        if span is None:
            span = tuple(ANY_SIZE if size == UNKNOWN else size for size in port.type.shape)
        spans.append(span)
    return tuple(spans)


def shaped_types(graph: Graph, shapes: InputShapes | None) -> list[ir.Type]:
    """The unquantized input types of `graph`, with the `shapes` given for its inputs."""
    types = [port.type.with_quantization(None) for port in graph.inputs]
    pairs = zip(types, given_spans(graph, shapes), strict=True)
    return [type_ if span is None else type_.with_shape(shape_of(span)) for type_, span in pairs]


def given_spans(graph: Graph, shapes: InputShapes | None) -> list[Span | None]:
    """What `shapes` says of each input of `graph`."""
    names = [port.name for port in graph.inputs]
    if shapes is not None and not isinstance(shapes, Mapping):
        if not isinstance(shapes, Collection):
            raise InputError(f"input_shapes must be a list or a dict of shapes, not {shapes!r}")
        if len(shapes) != len(names):
            raise InputError(f"{len(shapes)} shapes were given for the inputs {names}")
        given = list(shapes)
    else:
        given = [(shapes or {}).get(name) for name in names]  # type: ignore[misc]
    return [None if x is None else _span(port, x) for port, x in zip(graph.inputs, given)]


def _span(port: Port, shape: Any) -> Span:
    is_list = isinstance(shape, Iterable) and not isinstance(shape, str | bytes | Mapping | Set)
    sizes = list(map(_size, shape)) if is_list and getattr(shape, "ndim", 1) == 1 else [None]
    span = tuple(size for size in sizes if size is not None)
    if len(span) < len(sizes):
        raise InputError(
            f"the shape for the input {port.name!r} must list sizes, not be {shape!r}: "
            f"each is a whole number, None, or a range of sizes up to {ANY_SIZE[-1]:,}"
        )
    if not takes(port, shape_of(span)):
        raise InputError(
            f"the input {port.name!r} is {describe(port.type)}, "
            f"and cannot have the shape {list(shape)}"
        )
    return span


def _size(size: Any) -> int | range | None:
    """None for what is no size."""
    if size is None:
        return ANY_SIZE
    if isinstance(size, range) and size and size[0] in ANY_SIZE and size[-1] in ANY_SIZE:
        return size[0] if len(size) == 1 else size[:: 1 if size.step > 0 else -1]
    return int(size) if isinstance(size, int | np.integer) and size >= 0 else None
