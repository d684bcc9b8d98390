"""What every backend makes of a function with static shapes."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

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
