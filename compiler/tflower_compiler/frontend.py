"""What a frontend makes of a source, and all that the public API needs to know of it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from tflower_compiler import ir
from tflower_compiler.host import Host
from tflower_runtime.calling import Parameters, flat_template
from tflower_runtime.elements import Shapes
from tflower_runtime.encoding import Document
from tflower_runtime.errors import Refusal
from tflower_runtime.executable import State
from tflower_runtime.saved_code import Versions


@dataclass(frozen=True)
class Port:
    """An input or an output. Its type may have unknown dimensions and quantization."""

    name: str
    type: ir.Type
    recorded_shape: ir.Shape | None = None
    """The sizes that the file suggests for unknown dimensions."""
    is_resizable: bool = False
    """Whether this input takes any sizes that the graph's ops fit, whatever its type says."""


def with_implied_shapes(
    outputs: Sequence[Port],
    inputs: Sequence[ir.Type],
    infer: Callable[[Shapes], Sequence[ir.Shape | None]],
) -> Sequence[Port]:
    """`outputs`, with the shapes that their source leaves out but static `inputs` decide."""
    if all(port.type.is_static for port in outputs) or not all(t.is_static for t in inputs):
        return outputs
    return [
        port if shape is None else replace(port, type=port.type.with_shape(shape))
        for port, shape in zip(outputs, infer(tuple(type_.shape for type_ in inputs)))
    ]


@dataclass(frozen=True, eq=False)
class Graph:
    """A function of a module at the source's level, with flat inputs and outputs.

    The module declares its variables with `ir.variables`. Graphs of one model share those by name.
    """

    module: ir.Module
    function: str
    inputs: Sequence[Port]
    outputs: Sequence[Port]
    pack_results: Callable[[list[np.ndarray]], Any]
    """Puts the flat outputs in the structure that the caller expects."""

    @property
    def identity(self) -> tuple[int, str]:
        """Equal for graphs that differ only in their names and in how they pack their results."""
        return id(self.module), self.function

    @property
    def source_ops(self) -> dict[str, str]:
        """The name of each node's op, such as `tfl.add`."""
        return {op.node: op.name for op in ir.walk(self.module) if op.node and op.operands}


@dataclass(frozen=True)
class Variant:
    """A graph, and how it is called in terms that need no framework."""

    graph: Graph
    parameters: Parameters
    results: Any
    """A template, as `tflower_runtime.calling` defines them."""


class Entry(Protocol):
    """Something that a user can call."""

    @property
    def graph(self) -> Graph | None:
        """None if it can only be traced once there are arguments, or is refused."""

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Graph, list[Any]]:
        """The graph for these arguments, and the caller's value for each of its inputs.

        Raises InputError if the arguments do not fit in number, name or structure. Any thread may
        call this, so it takes the compiler's lock to make a graph, and none to find one.
        """

    def variants(self) -> Sequence[Variant]:
        """All the ways to call it that are known by now, in the order in which to try them.

        Raises the model's error if none of them can be read.
        """


@dataclass(frozen=True)
class FlatEntry:
    """An `Entry` that takes the inputs of its one graph by position or by name."""

    graph: Graph

    @functools.cached_property
    def _parameters(self) -> Parameters:
        return Parameters([port.name for port in self.graph.inputs])

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Graph, list[Any]]:
        return self.graph, self._parameters.flatten(args, kwargs)

    def variants(self) -> list[Variant]:
        results = self.graph.pack_results(flat_template(len(self.graph.outputs)))
        return [Variant(self.graph, self._parameters, results)]


@dataclass(frozen=True)
class RefusedEntry:
    """An `Entry` for a function that could not be read, in a model where others could."""

    refusal: Refusal
    graph: None = None

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Graph, list[Any]]:
        raise self.refusal.error()

    def variants(self) -> list[Variant]:
        raise self.refusal.error()


@dataclass(frozen=True)
class Model:
    """A source that has been read."""

    level: str
    """`tf`, `tfl`, or the level of an MLIR file."""
    rules: ir.Rules
    """Legalizes its graphs to StableHLO and TOSA."""
    default: Entry | None
    """What `module(...)` calls."""
    functions: Mapping[str, Entry] = field(default_factory=dict)
    host: Host = field(default_factory=Host)
    """What runs between the compiled stages of its graphs."""
    initial_state: State = field(default_factory=dict)
    """The first values of the variables, if the source lists them apart from its graphs."""
    state: State = field(default_factory=dict)
    """What calls had made of the variables when the source was saved."""
    saved_code: Mapping[Graph, Versions] = field(default_factory=dict)
    """The native code that a `.tflower` file has for its graphs."""
    metadata: Document | None = None
    """What a `.tflite` file says about itself, in the form that a `.tflower` file keeps."""

    @property
    def is_source(self) -> bool:
        """Whether its graphs are lowered for the shapes of a call before a backend gets them."""
        return bool(self.rules.patterns.names)

    def entries(self) -> list[Entry]:
        """All that a user can call, the default first."""
        return list(filter(None, [self.default, *self.functions.values()]))

    def graphs(self) -> list[Graph]:
        """Those that need no arguments to exist, the default one first."""
        return [entry.graph for entry in self.entries() if entry.graph is not None]
