"""What a frontend makes of a source, and all that the public API needs to know of it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from tflower_compiler import ir
from tflower_compiler.host import Host
from tflower_runtime.errors import InputError


@dataclass(frozen=True)
class Port:
    """An input or an output. Its type may have unknown dimensions and quantization."""

    name: str
    type: ir.Type
    recorded_shape: ir.Shape | None = None
    """The sizes that the file suggests for unknown dimensions."""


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


class Entry(Protocol):
    """Something that a user can call."""

    @property
    def graph(self) -> Graph | None:
        """None if it can only be traced once there are arguments."""

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Graph, list[Any]]:
        """The graph for these arguments, and the caller's value for each of its inputs.

        Raises InputError if the arguments do not fit in number, name or structure.
        """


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


def in_order(names: Sequence[str], args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """The value of each of the inputs `names`, from arguments by position and by name."""
    if len(args) == len(names) and not kwargs:
        return list(args)
    named = names[len(args) :]
    if len(args) > len(names):
        problem = f"{len(args)} inputs are too many"
    elif extra := [name for name in kwargs if name not in named]:
        problem = f"the input {extra[0]!r} is {'given twice' if extra[0] in names else 'unknown'}"
    elif missing := [name for name in named if name not in kwargs]:
        problem = f"no value for {', '.join(map(repr, missing))}"
    else:
        return [*args, *[kwargs[name] for name in named]]
    raise InputError(f"{problem}: the inputs are {', '.join(map(repr, names)) or 'none'}")
