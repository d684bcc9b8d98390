"""Follows which counts, the sizes that depend on data, are known at each point of a program."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from tflower_compiler import expr, ir
from tflower_compiler.core.kernels import Kernel
from tflower_compiler.expr import sizes


class CountOrder:
    """No operand ties a kernel to the counts that it needs, so a pass could move it above them."""

    def __init__(self) -> None:
        self._levels: dict[sizes.Symbol, int] = {}
        self._known: set[sizes.Symbol] = set()

    def add(self, size: int) -> None:
        [symbol] = sizes.counts_in([size])
        assert symbol not in self._levels, f"{symbol} is measured twice"
        self._levels[symbol] = len(self._levels) + 1
        self._known.add(symbol)

    @contextmanager
    def region(self) -> Iterator[None]:
        outer = set(self._known)
        yield
        self._known = outer

    def level(self, values: Iterable[int]) -> int:
        """How many counts the program has taken once it knows these sizes."""
        return max(map(self._levels.__getitem__, sizes.counts_in(values)), default=0)

    def require(self, kernel: Kernel | None, shapes: Iterable[ir.Shape]) -> None:
        """Fails unless all the sizes of `kernel` and in `shapes` are known here."""
        needed = [size for shape in shapes for size in shape]
        if kernel is not None and kernel.is_sized:
            data = [node.data for node in expr.walk(*kernel.expressions) if node.is_sized]
            needed += [x for item in data for x in (item if type(item) is tuple else [item])]
            needed += kernel.extents
        if early := sizes.counts_in(needed) - self._known:
            raise AssertionError(f"a kernel needs {early} before that is measured")
