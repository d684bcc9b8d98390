"""Frees the large constants of IR that is no longer used.

The IR is full of cycles, and Python schedules their collection by counting objects, not bytes. So
left alone, each form that a model's weights have taken could stay in memory.
"""

from __future__ import annotations

import ctypes
import gc

from tflower_runtime.host import IS_LINUX

_BYTES_WORTH_A_COLLECTION = 128 << 20
"""So many bytes of dropped constants start a full collection in the middle of a model.

A judgement: a collection visits every object of the process, so only large models should pay.
"""
_BYTES_WORTH_ONE_BETWEEN_MODELS = 4 << 20
"""So many start one before the next model is read. A judgement, which spares tiny models."""
_MOST_BYTES_SPARED = 16 << 20
"""Of dropped constants that may outlast a first compile. A judgement: a tenth of the compiler."""

_uncollected = 0
_of_earlier_models = 0
_is_first_model = True


def note_held(size: int) -> None:
    """Tells of `size` bytes that will be garbage once the user discards the module."""
    global _of_earlier_models
    _of_earlier_models += size


def note_garbage(size: int) -> None:
    """Tells that IR with `size` bytes of constants has been dropped."""
    global _uncollected
    _uncollected += size
    note_held(size)
    if _uncollected >= _BYTES_WORTH_A_COLLECTION:
        _collect()


def start_model() -> None:
    """Frees the modules that their user has discarded. A process's first model pays nothing."""
    global _of_earlier_models
    if _of_earlier_models >= _BYTES_WORTH_ONE_BETWEEN_MODELS:
        _of_earlier_models = 0
        _collect()


def spare_first_model() -> None:
    """Makes all objects count as old, so that the collector does not visit them right away.

    Most are the compiler's own modules, and a visit would take a tenth of a first compile. What
    is garbage holds few constants, and goes with the next model or with a full collection.
    """
    global _is_first_model
    is_first, _is_first_model = _is_first_model, False
    # Unfreezing would also undo the program's own `gc.freeze`.
    if is_first and _uncollected <= _MOST_BYTES_SPARED and not gc.get_freeze_count():
        gc.freeze()
        gc.unfreeze()


def _collect() -> None:
    global _uncollected
    _uncollected = 0
    # The table of expressions holds the values that they load, until the first pass frees them.
    gc.collect()
    gc.collect()
    return_free_memory()


def return_free_memory() -> None:
    """GNU's C library keeps what is freed in the middle of its heap, unless it is asked not to."""
    if IS_LINUX:
        ctypes.CDLL(None).malloc_trim(0)
