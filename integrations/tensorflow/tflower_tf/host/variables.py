"""Variables that hold strings, which no backend sees."""

from __future__ import annotations

import functools

import numpy as np

from tflower_compiler.host import has_strings
from tflower_runtime.errors import InputError
from tflower_runtime.executable import State
from tflower_tf.host.registry import HOST
from tflower_tf.lowerings.handles import Variable

runs = functools.partial(HOST.runs, when=has_strings)


def _checked(indices: np.ndarray, strings: np.ndarray) -> np.ndarray:
    size = len(strings) if strings.ndim else 0
    if ((indices < 0) | (indices >= size)).any():
        raise InputError(f"an index is not in [0, {size})")
    return indices


@runs("tf.ReadVariableOp")
def read(variable: Variable, *, state: State) -> np.ndarray:
    return np.asarray(state[variable.name]) if variable.frozen is None else variable.frozen


@runs("tf.AssignVariableOp")
def assign(variable: Variable, strings: np.ndarray, *, state: State) -> None:
    state[variable.name] = strings.copy()


@runs("tf.ResourceGather", when=lambda op: has_strings(op) and not op.get("batch_dims", 0))
def gather(variable: Variable, indices: np.ndarray, *, state: State) -> np.ndarray:
    strings = read(variable, state=state)
    return strings[_checked(indices, strings), ...]


@runs("tf.ResourceScatterUpdate")
def scatter(variable: Variable, indices: np.ndarray, updates: np.ndarray, *, state: State) -> None:
    strings = read(variable, state=state).copy()
    strings[_checked(indices, strings), ...] = updates
    state[variable.name] = strings
