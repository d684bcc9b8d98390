"""Records the calls that a test makes on one module, and makes them again on another."""

from __future__ import annotations

import dataclasses
import functools
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tflower._comparison import Tolerance
from tflower.testing.comparison import compare
from tflower.testing.modules import BackendModule
from tflower_runtime.errors import Error, InputError

_DEFAULT_TOLERANCE = 1e-5


@dataclasses.dataclass(frozen=True)
class Call:
    """A call and its outcome. `function` is None for the default function."""

    function: str | None
    args: Sequence[Any] = ()
    kwargs: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    tolerance: Tolerance = dataclasses.field(default_factory=Tolerance)
    is_reset: bool = False
    result: Any = None
    error: Exception | None = None

    @property
    def name(self) -> str:
        return "module" if self.function is None else self.function

    def made_on(self, module: BackendModule) -> Call:
        """The same call with the outcome that `module` gives it."""
        try:
            if self.is_reset:
                module.reinitialize()
                return self
            result = module.call(self.function, _copied(self.args), _copied(self.kwargs))
        except Exception as error:
            return dataclasses.replace(self, result=None, error=error)
        return dataclasses.replace(self, result=result, error=None)

    def __str__(self) -> str:
        keywords = [f"{name}={value!r}" for name, value in self.kwargs.items()]
        outcome = f"raised {self.error!r}" if self.error else f"returned {self.result!r}"
        return f"{self.name}({', '.join([*map(repr, self.args), *keywords])})\n  {outcome}"


def _copied(structure: Any) -> Any:
    """A copy that later writes to the arrays in `structure` do not reach."""
    if isinstance(structure, np.ndarray):
        return structure.copy(order="K")
    if isinstance(structure, dict):
        return {key: _copied(part) for key, part in structure.items()}
    if isinstance(structure, tuple) and hasattr(structure, "_fields"):
        return type(structure)(*map(_copied, structure))
    if isinstance(structure, list | tuple):
        return type(structure)(map(_copied, structure))
    return structure


class _Functions(dict[str, Callable[..., Any]]):
    def __missing__(self, name: str) -> Callable[..., Any]:
        raise KeyError(f"the module has no function {name!r}; it has {list(self)}")


class TracedModule:
    """Stands for the module in a test, and appends each call that it passes on to `trace`."""

    def __init__(self, module: BackendModule, trace: list[Call]) -> None:
        self._module, self._trace = module, trace
        self.functions = _Functions(
            {name: functools.partial(self._record, name) for name in module.open().functions}
        )

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._record(None, *args, **kwargs)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        try:
            return self.functions[name]
        except KeyError as error:
            raise AttributeError(*error.args) from None

    def reset(self) -> None:
        self._module.reinitialize()
        self._trace.append(Call("reset", is_reset=True))

    def _record(
        self,
        function: str | None,
        /,
        *args: Any,
        rtol: float | None = None,
        atol: float | None = None,
        tolerance: float | None = None,
        **kwargs: Any,
    ) -> Any:
        default = _DEFAULT_TOLERANCE if tolerance is None else 0.0
        allowed = Tolerance(
            default if rtol is None else rtol, default if atol is None else atol, tolerance or 0.0
        )
        call = Call(function, _copied(args), _copied(kwargs), allowed).made_on(self._module)
        self._trace.append(call)
        if call.error:
            raise call.error
        return _copied(call.result)


def differences(reference: Sequence[Call], target: Sequence[Call]) -> Iterator[str]:
    """A line for each way in which the target's outcomes depart from the reference's."""
    for number, (expected, actual) in enumerate(zip(reference, target, strict=True)):
        call = f"call {number}, {expected.name}"
        if expected.error and not actual.error:
            yield f"{call}: returned, but the reference raised {describe_error(expected.error)}"
        elif actual.error and not (expected.error and isinstance(actual.error, InputError)):
            yield f"{call}: raised {describe_error(actual.error)}"
        elif not actual.error:
            for verdict in compare(expected.result, actual.result, expected.tolerance):
                if verdict.problem:
                    yield f"{call}, output{verdict.output}: {verdict.problem}"


def describe_error(error: Exception) -> str:
    """The type and message, and the traceback too for an error that tflower did not foresee."""
    if isinstance(error, Error):
        return f"{type(error).__name__}: {error}"
    return f"{type(error).__name__}\n" + "".join(traceback.format_exception(error)).rstrip()
