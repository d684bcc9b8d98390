"""How large a model may be. docs/limits.md lists these for users.

Each is far above what real models need, and keeps a small file from asking for endless work.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Generic, NamedTuple, TypeVar

from tflower_compiler.expr.sizes import is_at_most
from tflower_runtime.elements import UNKNOWN
from tflower_runtime.errors import InvalidModelError, UnsupportedError

RANK = 32
"""The most dimensions of a tensor. A judgement: half of NumPy's 64, as lowerings split axes."""
ELEMENTS = 2**32
"""The most elements of a tensor. A judgement: as float32 that is 16 GiB."""
OPS = 1_000_000
"""The most ops of a function, with every call replaced by what it calls. A judgement."""
NESTING = 32
"""The deepest nesting of calls, loops and branches.

A level takes up to 20 of the 1,000 frames that Python allows.
"""
EXPRESSION_DEPTH = 200
"""The deepest expression of `core` or `loops` in a file.

A judgement: passes recurse over expressions, and Python allows 1,000 frames.
"""

FOLDED_ELEMENTS = 2**26
"""How many elements folding may compute for a function. A judgement: 256 MiB of float32."""
FOLDED_PER_CONSTANT = 16
"""How many more it may compute for each element of the function's constants.

A judgement, which lets every weight be dequantized, transposed and scaled several times over.
"""
RETRIES = 100
"""How often the conversion of one region may be undone, before that region counts as blocked.

Nested regions multiply their attempts. A judgement: a loop settles its shapes in a few.
"""

_Key = TypeVar("_Key", bound=Hashable)


def check_shape(shape: Sequence[int], what: str) -> None:
    """`what` starts the sentence that refuses it. Unknown dimensions and empty ones count as 1."""
    if len(shape) > RANK:
        raise UnsupportedError(f"{what} has rank {len(shape)}, and the limit is {RANK}")
    if any(size < UNKNOWN for size in shape):
        raise InvalidModelError(f"{what} has the shape {list(shape)}")
    if math.prod(size for size in shape if not is_at_most(size, 0)) > ELEMENTS:
        raise UnsupportedError(
            f"{what} has the shape {list(shape)}, and the limit is {ELEMENTS:,} elements"
        )


def check_ops(count: int, what: str) -> None:
    if count > OPS:
        raise UnsupportedError(f"{what} has over {OPS:,} ops, which is the limit")


def check_nesting(depth: int, what: str) -> None:
    if depth > NESTING:
        raise UnsupportedError(
            f"{what} nests calls, loops and branches over {NESTING} deep, which is the limit"
        )


class _Extent(NamedTuple):
    ops: int
    depth: int


class CallGraph(Generic[_Key]):
    """Refuses recursion, and what is too large or too deep once inlined, without inlining it.

    `contents` gives the number of a body's own ops, and each body that it runs, once for each use.
    """

    def __init__(
        self, contents: Callable[[_Key], tuple[int, Iterable[_Key]]], name: Callable[[_Key], str]
    ) -> None:
        self._contents, self._name = contents, name
        self._extents: dict[_Key, _Extent] = {}

    def check(self, root: _Key) -> None:
        self._measure([root])

    def _measure(self, path: list[_Key]) -> _Extent:
        *callers, body = path
        if body in callers:
            raise InvalidModelError(f"{self._name(body)} calls itself")
        if body not in self._extents:
            check_nesting(len(callers), self._name(path[0]))
            own, callees = self._contents(body)
            inner = [self._measure([*path, callee]) for callee in callees]
            depth = max((extent.depth + 1 for extent in inner), default=0)
            extent = _Extent(own + sum(extent.ops for extent in inner), depth)
            check_nesting(extent.depth, self._name(body))
            check_ops(extent.ops, f"with its calls inlined, {self._name(body)}")
            self._extents[body] = extent
        return self._extents[body]
