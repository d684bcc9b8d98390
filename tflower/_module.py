"""A compiled module and its functions, as their user sees them."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from tflower_runtime.errors import InputError

if TYPE_CHECKING:
    from tflower._instance import BaseInstance
    from tflower_compiler.frontend import Entry, Port


class Function:
    """A function or signature of a compiled module."""

    def __init__(self, name: str, entry: Entry, instance: BaseInstance) -> None:
        self.name = name
        self._entry, self._instance = entry, instance
        self._bind = instance.binder(entry)
        self._callers = instance.callers

    @property
    def inputs(self) -> Sequence[Port] | None:
        """The name and type of each input, or None if the arguments of a call decide them."""
        graph = self._entry.graph
        return self._instance.public_ports(graph.inputs) if graph else None

    @property
    def outputs(self) -> Sequence[Port] | None:
        """The name and type of each output, or None if the arguments of a call decide them."""
        graph = self._entry.graph
        return self._instance.public_ports(graph.outputs) if graph else None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        graph, values = self._bind(args, kwargs)
        return self._callers[graph](values)

    def __reduce__(self) -> tuple[Any, ...]:
        return _function_of, (self._instance, self.name)

    def __repr__(self) -> str:
        inputs = self.inputs
        shown = "..." if inputs is None else ", ".join(f"{p.name}: {p.type}" for p in inputs)
        return f"<tflower.Function {self.name}({shown})>"


def _function_of(instance: BaseInstance, name: str) -> Function:
    return Function(name, instance.functions[name], instance)


class Module:
    """What `compile` and `load` return. Its functions share its state, and their calls take turns.

    A pickle of it holds what `save` writes.
    """

    def __init__(self, instance: BaseInstance) -> None:
        self._instance = instance
        self._default = instance.default and Function("default", instance.default, instance)
        self.functions: Mapping[str, Function] = MappingProxyType(
            {name: _function_of(instance, name) for name in instance.functions}
        )

    @property
    def inputs(self) -> Sequence[Port] | None:
        """Those of the function that calling the module calls, or None if there is none."""
        return self._default.inputs if self._default else None

    @property
    def outputs(self) -> Sequence[Port] | None:
        """Those of the function that calling the module calls, or None if there is none."""
        return self._default.outputs if self._default else None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Calls the only function, or the one that the source makes its default."""
        function = self._default
        if function is None:
            raise InputError(f"the module has no default function; call one of: {self._names()}")
        graph, values = function._bind(args, kwargs)
        return function._callers[graph](values)

    def reset(self) -> None:
        """Restores the state that the module had when it was compiled."""
        self._instance.reset()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a `.tflower` file, in one step, with the state and the code as they are now."""
        from tflower._loading import write

        write(self._instance, Path(path))

    def __reduce__(self) -> tuple[Any, ...]:
        return Module, (self._instance,)

    def __getattr__(self, name: str) -> Function:
        if "functions" not in vars(self):
            raise AttributeError(name)
        if name not in self.functions:
            raise AttributeError(f"the module has no function {name!r}; it has: {self._names()}")
        return self.functions[name]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self.functions]

    def __repr__(self) -> str:
        return f"<tflower.Module {self._instance.name}, functions: {self._names()}>"

    def _names(self) -> str:
        return ", ".join(self.functions) or "none by name"
