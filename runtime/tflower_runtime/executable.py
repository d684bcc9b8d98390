"""What every backend makes of a function with static shapes."""

from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeGuard

import numpy as np

from tflower_runtime.elements import Shapes
from tflower_runtime.errors import InputError
from tflower_runtime.layout import Layout

State = dict[str, Any]
"""A module's variables by name. Values start as arrays; a backend may swap in its own handles.

A value never changes for whoever holds it, so a shallow copy is a snapshot. `np.asarray` reads a
handle. Those of `in_place.py` are for one thread at a time.
"""


class Executable(Protocol):
    """A compiled function."""

    def run(self, inputs: Sequence[np.ndarray], state: State) -> list[np.ndarray]:
        """Returns fresh arrays, and updates `state` only if the call succeeds.

        The caller vouches that `inputs` are aligned, C-contiguous and of the declared shapes and
        types. Calls may overlap, unless they use the same variables.
        A `check` op that fails raises its `failed_check`.
        """


class Reusing(Executable, Protocol):
    """Code that can update its inputs in place."""

    def run_reusing(
        self, inputs: Sequence[np.ndarray], state: State, donated: Container[int]
    ) -> list[np.ndarray]:
        """As `run`, but it may overwrite and return the inputs whose numbers are `donated`.

        The caller vouches that those can be written to, and overlap no other. After a
        `WrongGuess` they are as they were.
        """


class Generated(Reusing, Protocol):
    """Code for a processor or a device, which shares its module's weights."""

    @property
    def held_bytes(self) -> Mapping[Hashable, int]:
        """The size of each piece of constant memory, by a key that code which shares it has too."""


class General(Generated, Protocol):
    """Code with symbolic sizes, which runs only by way of `for_shapes`."""

    @property
    def layout(self) -> Layout: ...

    def for_shapes(self, shapes: Shapes) -> Generated | None:
        """None if a guard or a range rules these shapes out."""


def is_reusing(executable: Executable) -> TypeGuard[Reusing]:
    # `isinstance` of a protocol takes longer than a small model's call.
    return hasattr(executable, "run_reusing")


def is_generated(executable: Executable) -> TypeGuard[Generated]:
    return hasattr(executable, "held_bytes")


class WrongGuess(InputError):
    """The code was compiled for a likely size, and the call has another. The call is sound."""


def failed_check(message: str, is_guess: bool) -> InputError:
    """What a backend raises for a `check` op with these attributes."""
    return WrongGuess(message) if is_guess else InputError(message)


@dataclass(frozen=True)
class Guessing:
    """An `Executable` that is compiled for a likely size, and has another way for any other."""

    likely: Executable
    otherwise: Callable[[Sequence[np.ndarray], State], list[np.ndarray]]

    def run(self, inputs: Sequence[np.ndarray], state: State) -> list[np.ndarray]:
        try:
            return self.likely.run(inputs, state)
        except WrongGuess:
            pass
        return self.otherwise(inputs, state)

    def run_reusing(
        self, inputs: Sequence[np.ndarray], state: State, donated: Container[int]
    ) -> list[np.ndarray]:
        if not is_reusing(self.likely):
            return self.run(inputs, state)
        try:
            return self.likely.run_reusing(inputs, state, donated)
        except WrongGuess:
            pass
        return self.otherwise(inputs, state)
