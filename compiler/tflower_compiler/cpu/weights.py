"""Keeps the packed forms of a module's weights, each of them once."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from weakref import WeakValueDictionary

import numpy as np

from tflower_compiler.ir import reclaiming
from tflower_compiler.ir.weights import Stored, Weight, page_out_sources
from tflower_runtime import native
from tflower_runtime.thread_pool import available_threads

_FEWEST_BYTES_LEFT_IN_PLACE = 1 << 20
"""A weight that code reads as the source has it, such as an embedding table, is not copied.

A judgement: smaller ones cost little, and gain from the alignment.
"""
_MOST_THREADS = 4
"""That make weights at once. A judgement: each holds a few copies of the one that it is making."""


@contextmanager
def workers() -> Iterator[Executor]:
    """For NumPy, LLVM and the system's clearing of new pages, which need no GIL."""
    pool = ThreadPoolExecutor(min(available_threads(), _MOST_THREADS))
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


class WeightStore:
    """All functions, stages, shapes and copies of a module take their weights from here.

    A form's name says which weight it is and how it is laid out. It lasts while some code reads it.
    """

    def __init__(self) -> None:
        self._forms: WeakValueDictionary[str, np.ndarray] = WeakValueDictionary()

    def get(self, name: str) -> np.ndarray | None:
        return self._forms.get(name)

    def names(self) -> set[str]:
        return set(self._forms)

    def adopt(self, forms: Mapping[str, np.ndarray]) -> None:
        """Takes in forms that came from a file."""
        for name, form in forms.items():
            self._forms.setdefault(name, form)

    def forms(self, weights: Iterable[Weight]) -> dict[str, np.ndarray]:
        """The bytes of each of `weights`, by name. It makes only those that it lacks."""
        with workers() as pool:
            return self.start(weights, pool)()

    def start(
        self, weights: Iterable[Weight], pool: Executor
    ) -> Callable[[], dict[str, np.ndarray]]:
        """Has `pool` make the `forms`, and returns what waits for them."""
        by_name = {weight.name: weight for weight in weights}
        found = {name: form for name in by_name if (form := self.get(name)) is not None}
        lacking = [weight for name, weight in by_name.items() if name not in found]
        found |= {one.name: _bytes_of(one.contents()) for one in lacking if _stays_in_place(one)}
        copied = [weight for weight in lacking if weight.name not in found]
        # One block gets huge pages, where many small ones would not.
        offsets, size = lay_out(weight.nbytes for weight in copied)
        block = native.aligned_bytes(size)
        for weight, offset in zip(copied, offsets, strict=True):
            found[weight.name] = block[offset : offset + weight.nbytes]

        def fill(weight: Weight) -> None:
            weight.write(found[weight.name])
            page_out_sources(weight)

        jobs = [pool.submit(fill, weight) for weight in copied]

        def finish() -> dict[str, np.ndarray]:
            for job in jobs:
                job.result()
            reclaiming.note_held(size)
            self.adopt(found)
            return {name: found[name] for name in by_name}

        return finish


def _stays_in_place(weight: Weight) -> bool:
    if not isinstance(weight.make, Stored) or weight.nbytes < _FEWEST_BYTES_LEFT_IN_PLACE:
        return False
    array = weight.make.array
    return array.flags.c_contiguous and array.ctypes.data % weight.type.dtype.itemsize == 0


def _bytes_of(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def lay_out(sizes: Iterable[int]) -> tuple[list[int], int]:
    """The aligned offsets of pieces that lie end to end, and the size of the whole."""
    offsets, end = [], 0
    for size in sizes:
        offsets.append(end)
        end += -(-size // native.ALIGNMENT) * native.ALIGNMENT
    return offsets, end


class Constants:
    """What one program reads: the weights that it shares, and a block of its own small constants.

    The code finds each through a slot of a table, as `tflower_runtime.native` describes.
    """

    def __init__(self) -> None:
        self._slots: dict[str, tuple[int, Weight]] = {}
        self._own: list[tuple[int, np.ndarray]] = []
        self._size = 0

    def add(self, value: np.ndarray | Weight) -> tuple[int, int]:
        """Returns its slot, and its offset in what the slot leads to."""
        if isinstance(value, Weight):
            return self._slots.setdefault(value.name, (len(self._slots) + 1, value))[0], 0
        offset = self._size
        self._own.append((offset, value))
        self._size += lay_out([value.nbytes])[1]
        return 0, offset

    @property
    def weights(self) -> list[Weight]:
        """In the order of their slots."""
        return [weight for _, weight in self._slots.values()]

    def own_block(self) -> np.ndarray:
        block = native.aligned_bytes(self._size)
        for offset, array in self._own:
            block[offset : offset + array.nbytes] = _bytes_of(array)
        return block
