"""Arrays that a caller hands over, so that a call may update them in place."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from tflower_runtime.executable import Reusing, State
from tflower_runtime.support import basics

_IS_WRITABLE = operator.attrgetter("flags.writeable")


class Donated(np.ndarray):
    """A view of the array that was `given`, so that any code that reads arguments takes it.

    What NumPy derives from it has this class too, but was not given.
    """

    given: np.ndarray | None = None


def marked(array: Any) -> Any:
    """`array` as `Donated`. Anything else would be copied anyway, and stays as it is."""
    if type(array) is not np.ndarray:
        return array
    view = array.view(Donated)
    view.given = array
    return view


class Habit:
    """Which arguments a call donated, so that the next one like it needs only a few quick checks.

    A language model hands over dozens of arrays for each token.
    """

    def __init__(self, arguments: Sequence[Any], inputs: Sequence[np.ndarray]) -> None:
        self._classes = tuple(map(type, arguments))
        self._are_donated = [kind is Donated for kind in self._classes]
        self.donated = frozenset(itertools.compress(itertools.count(), self._are_donated))
        self._forms = tuple((array.shape, array.dtype) for array in inputs)
        self._sizes = [array.nbytes for array in inputs]

    def arrays(self, arguments: tuple[Any, ...]) -> tuple[np.ndarray, ...] | None:
        """Those behind `arguments`, if they need no conversion and each donation can be used."""
        if tuple(map(type, arguments)) != self._classes:
            return None
        names = itertools.repeat("given")
        arrays: tuple[Any, ...] = tuple(map(getattr, arguments, names, arguments))
        native = basics()
        if not native.have_forms(arrays, self._forms):
            return None
        starts = native.addresses(arrays)
        ends = sorted(map(operator.add, starts, self._sizes))
        starts.sort()
        are_apart = all(map(operator.le, ends, starts[1:]))
        donated = itertools.compress(arrays, self._are_donated)
        return arrays if are_apart and all(map(_IS_WRITABLE, donated)) else None


def run_with_donations(
    executable: Reusing,
    arguments: Sequence[Any],
    inputs: Sequence[np.ndarray],
    state: State,
) -> list[np.ndarray]:
    """`inputs` are the `arguments` as the code takes them."""
    overlapping, arrays, usable = _overlapping(inputs), [*inputs], set()
    # Such an argument was copied, so the code could not tell. Its owner could.
    strided = [a for a in arguments if isinstance(a, np.ndarray) and not a.flags.c_contiguous]
    for number, argument in enumerate(arguments):
        given = argument.given if type(argument) is Donated else None
        if given is None or number in overlapping or not _is_itself(given, inputs[number]):
            continue
        if not any(np.may_share_memory(given, other) for other in strided):
            arrays[number] = given
            usable.add(number)
    return executable.run_reusing(arrays, state, usable)


def _is_itself(given: np.ndarray, converted: np.ndarray) -> bool:
    """Whether the code can write to `given`, which it could not if that had to be converted."""
    is_alike = (given.shape, given.dtype) == (converted.shape, converted.dtype)
    return is_alike and given.flags.writeable and np.may_share_memory(given, converted)


def _overlapping(arrays: Sequence[np.ndarray]) -> set[int]:
    """The numbers of those that share bytes with another. All are contiguous."""
    spans = sorted((a.ctypes.data, a.nbytes, n) for n, a in enumerate(arrays) if a.size)
    found, reach = set(), 0
    for (start, size, number), (following, _, other) in itertools.pairwise(spans):
        reach = max(reach, start + size)
        if following < reach:
            found |= {number, other}
    return found
