"""What every kind of source comes down to: programs, and the names under which users call them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tflower_compiler.frontend import Port
from tflower_runtime.errors import InputError
from tflower_tf.readers.nodes import Body
from tflower_tf.readers.resources import Resources

Binder = Callable[[Sequence[Any], Mapping[str, Any]], tuple["Program", list[Any]]]


class Program(ABC):
    """One graph with flat inputs and outputs, which we can import and TensorFlow can run."""

    inputs: list[Port]
    outputs: list[Port]
    resources: Resources

    @abstractmethod
    def bodies(self) -> tuple[Body, dict[str, Body]]:
        """The graph, and the functions that it calls."""

    @abstractmethod
    def pack(self, results: list[np.ndarray]) -> Any:
        """Puts flat outputs in the source's structure."""

    @abstractmethod
    def run(self, values: Sequence[Any]) -> list[np.ndarray]:
        """Has TensorFlow compute the outputs, for the reference alone."""

    @abstractmethod
    def remember_state(self) -> None:
        """Reads the variables that `run` may change, so that they can be restored."""

    def flatten(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        """The caller's value for each input."""
        names = [port.name for port in self.inputs]
        named = {key if key in names else key.removesuffix(":0"): kwargs[key] for key in kwargs}
        given = by_name(names, names, args, named)
        require_all(names, given)
        return [given[name] for name in names]


def by_name(
    positional: Sequence[str], names: Sequence[str], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    """Matches the arguments of a call with the parameters `names`."""
    expected = ", ".join(names) or "none"
    if len(args) > len(positional):
        raise InputError(f"{len(args)} arguments were given, but the inputs are: {expected}")
    given = dict(zip(positional, args))
    for name, value in kwargs.items():
        if name not in names:
            raise InputError(f"there is no input {name!r}; the inputs are: {expected}")
        if name in given:
            raise InputError(f"the input {name!r} was given twice")
        given[name] = value
    return given


def require_all(names: Sequence[str], given: Mapping[str, Any]) -> None:
    if missing := [name for name in names if name not in given]:
        raise InputError(f"no value was given for {', '.join(map(repr, missing))}")


@dataclass(frozen=True, eq=False)
class Export:
    """Something to call. It has a `program` if it has a signature, and may trace others."""

    program: Program | None
    binder: Binder | None = None
    unwraps_single_result: bool = False

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Program, list[Any]]:
        if self.binder is not None:
            return self.binder(args, kwargs)
        assert self.program is not None
        return self.program, self.program.flatten(args, kwargs)

    def packer(self, program: Program) -> Callable[[list[np.ndarray]], Any]:
        if self.unwraps_single_result and len(program.outputs) == 1:
            return lambda results: results[0]
        return program.pack


@dataclass(frozen=True)
class Source:
    resources: Resources
    default: Export | None
    functions: Mapping[str, Export] = field(default_factory=dict)

    def exports(self) -> list[Export]:
        return list(dict.fromkeys(filter(None, [self.default, *self.functions.values()])))

    def programs(self) -> list[Program]:
        """Those that exist before any call."""
        return list(dict.fromkeys(export.program for export in self.exports() if export.program))
