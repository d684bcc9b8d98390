"""What every backend makes of a function with static shapes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from tflower_runtime.errors import InputError

State = dict[str, Any]
"""A module's variables by name. Values start as arrays; a backend may swap in its own handles.

Nothing writes to a value in place, so a shallow copy is a snapshot.
"""


class Executable(Protocol):
    """A compiled function."""

    def run(self, inputs: Sequence[np.ndarray], state: State) -> list[np.ndarray]:
        """Returns fresh arrays, and updates `state` only if the call succeeds.

        The caller vouches that `inputs` are aligned, C-contiguous and of the declared shapes and
        types, and that calls do not overlap. A failed `check` op raises `InputError`.
        """


@dataclass(frozen=True)
class Guessing:
    """An `Executable` that is compiled for a likely size, and has another way for any other."""

    likely: Executable
    guesses: Sequence[str]
    """The messages of the checks that fail for another size."""
    otherwise: Callable[[Sequence[np.ndarray], State], list[np.ndarray]]

    def run(self, inputs: Sequence[np.ndarray], state: State) -> list[np.ndarray]:
        try:
            return self.likely.run(inputs, state)
        except InputError as error:
            if not any(guess in str(error) for guess in self.guesses):
                raise
        return self.otherwise(inputs, state)
