"""Tells the ops that do most of a model's work by their names, in any dialect."""

from __future__ import annotations

import re
from collections.abc import Sequence

_LAYER = re.compile(r"conv(?!ert)|dot_general|einsum|fully_connected|lstm|matmul|rnn|svdf", re.I)
_LOOKUP = re.compile(r"embedding_lookup|gather", re.IGNORECASE)
_REDUCTION = re.compile(r"arg_?m|fft|mean|norm|pool|reduce|softmax|sort|sum|top_?k", re.I)


def is_layer(name: str) -> bool:
    """Whether the op multiplies matrices or convolves."""
    return bool(_LAYER.search(name))


def reads_weights(name: str) -> bool:
    return is_layer(name) or bool(_LOOKUP.search(name))


def principal(names: Sequence[str]) -> str:
    """Of ops that were fused: the last layer, or else the last reduction, or else the last op."""
    return max(reversed(names), key=lambda name: (is_layer(name), bool(_REDUCTION.search(name))))
