"""A compiled module and its functions, as their user sees them.

Users' pickles name both classes, so they must keep their place and their parameters.
"""

from __future__ import annotations

import copy
import functools
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tflower._module.instance import Instance
    from tflower_compiler.frontend import Port
    from tflower_tflite.format.metadata import Metadata


class Function:
    """A function or signature of a compiled module."""

    def __init__(self, instance: Instance, name: str) -> None:
        self.name, self._instance = name, instance

    @property
    def inputs(self) -> Sequence[Port] | None:
        """The name and type of each input, or None if the arguments of a call decide them."""
        return self._instance.code.ports(self.name, "inputs")

    @property
    def outputs(self) -> Sequence[Port] | None:
        """The name and type of each output, or None if the arguments of a call decide them."""
        return self._instance.code.ports(self.name, "outputs")

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._instance.call(self.name, args, kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return Function, (self._instance, self.name)

    def __repr__(self) -> str:
        inputs = self.inputs
        shown = "..." if inputs is None else ", ".join(f"{p.name}: {p.type}" for p in inputs)
        return f"<tflower.Function {self.name}({shown})>"


class Module:
    """What `compile` and `load` return. Its functions share its state.

    A copy of it has its own state and the same code. A pickle of it holds what `save` writes.
    """

    def __init__(self, instance: Instance) -> None:
        self._instance = instance
        self._call = instance.call
        self.functions: Mapping[str, Function] = MappingProxyType(
            {name: Function(instance, name) for name in instance.code.functions}
        )
        # A function named `metadata`, which several published models have, keeps that attribute.
        taken = {*vars(self), *dir(Module)} - {"metadata"}
        vars(self).update(item for item in self.functions.items() if item[0] not in taken)

    @property
    def inputs(self) -> Sequence[Port] | None:
        """Those of the function that calling the module calls, or None if there is none."""
        return self._instance.code.ports(None, "inputs")

    @property
    def outputs(self) -> Sequence[Port] | None:
        """Those of the function that calling the module calls, or None if there is none."""
        return self._instance.code.ports(None, "outputs")

    @functools.cached_property
    def metadata(self) -> Metadata | None:
        """A `.tflite` file's own description, labels and input normalisation, if it has any."""
        return self._instance.code.metadata

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Calls the only function, or the one that the source makes its default."""
        return self._call(None, args, kwargs)

    def reset(self) -> None:
        """Restores the state that the module had when it was compiled."""
        self._instance.reset()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a `.tflower` file, in one step, with the state and the code as they are now."""
        self._instance.save(Path(path))

    def __copy__(self) -> Module:
        return copy.deepcopy(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Module, (self._instance,)

    def __getattr__(self, name: str) -> Function:
        if "functions" not in vars(self):
            raise AttributeError(name)
        names = self._instance.code.function_names()
        raise AttributeError(f"the module has no function {name!r}; it has: {names}")

    def __repr__(self) -> str:
        code = self._instance.code
        return f"<tflower.Module {code.name}, functions: {code.function_names()}>"


def donate(array: Any) -> Any:
    """Marks an argument of a call: the call may overwrite `array`, and return it as a result.

    Do not read `array` afterwards, other than as that result.
    """
    return _marker()(array)


@functools.cache
def _marker() -> Callable[[Any], Any]:
    """It needs NumPy and LLVM, which `import tflower` does not load."""
    from tflower._module.donation import marked

    return marked
