"""Loops over strings, written in Python and run as machine code.

A *routine* is compiled when it is first called with arguments of some kinds. It keeps to this:

- It takes integers, `bytes`, and arrays of integers or of `bytes` objects, which it sees as flat.
  An array comes first. It may write elements of a contiguous int64 array, and slices of one of
  uint8, which is `bytes` to it.
- It declares its lists first, as `x: list[int] = []`, `list[bytes]` or `bytearray`, and returns
  some of them, which arrive as arrays. Lists have `append` and `clear`, and a bytearray `extend`.
  A slice of a list is good only until the list next grows.
- It has `if`, `while`, `for` over a sequence or a rising `range`, tuples, `len`, `min`, `max`,
  `bytes`, `in` a tuple, `int.from_bytes(text, "little")`, `raise Class("message")`, and calls of
  plain functions that keep to the same, without recursion.
- Integers wrap at 64 bits. `>>` shifts zeros in, comparisons have a sign, and nothing divides.
  `and` and `or` give 0 or 1.
- An index or a slice that leaves its sequence raises IndexError, as a negative one does.
"""

from __future__ import annotations

import ctypes
import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import llvmlite.binding as llvm
import numpy as np

from tflower_runtime import linker
from tflower_runtime.locks import LLVM_LOCK
from tflower_runtime.routine_builder import ENTRY, RESIZE, Kind

_DTYPES = {Kind.BYTES: np.uint8, Kind.INTS: np.int64, Kind.STRINGS: object}
_KINDS = {"B": Kind.BYTES, "O": Kind.STRINGS}
_SPARE_ELEMENTS = 64
"""A list starts with room for these, and for one from each element of the first argument."""


def _resize(array: np.ndarray, length: int) -> None:
    array.resize(length, refcheck=False)


class _Code:
    def __init__(self, function: Callable[..., Any], kinds: Sequence[Kind]) -> None:
        from tflower_runtime.routine_text import Translation

        translation = Translation(function, kinds)
        names = re.findall(r"^declare \w+ @(Py\w+)", translation.text, re.MULTILINE)
        imports = {x: ctypes.cast(ctypes.pythonapi[x], ctypes.c_void_p).value or 0 for x in names}
        with LLVM_LOCK:
            code = _object_code(translation.text)
            self._library = linker.link(code, [ENTRY], imports | {RESIZE: id(_resize)})
        lists = [each.contents.kind for each in translation.lists]
        sequence = ctypes.py_object, ctypes.c_int64
        types = [t for kind in [*kinds, *lists] for t in sequence[kind is Kind.INT :]]
        self._entry = ctypes.PYFUNCTYPE(ctypes.c_int32, *types)(self._library[ENTRY])
        self._dtypes = [_DTYPES[kind] for kind in lists]
        self._results = translation.results
        self._errors = translation.errors

    def run(self, arguments: list[Any], room: int) -> Any:
        lists = []
        for dtype in self._dtypes:
            lists.append(array := np.empty(room, dtype))
            arguments += array, room
        if status := self._entry(*arguments):
            class_, message = self._errors[status - 1]
            raise class_(message)
        results = [*map(lists.__getitem__, self._results)]
        return results[0] if len(results) == 1 else results


def _object_code(text: str) -> bytes:
    machine = linker.host_machine()
    with llvm.parse_assembly(text) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        passes = llvm.create_new_module_pass_manager()
        for _ in range(2):
            passes.add_sroa_pass()
            passes.add_simplify_cfg_pass()
            passes.add_instruction_combine_pass()
        passes.run(module, llvm.create_pass_builder(machine, llvm.PipelineTuningOptions()))
        return bytes(machine.emit_object(module))


def routine(function: Callable[..., Any]) -> Callable[..., Any]:
    """Threads that race may each compile it, and each keeps its code for as long as it runs."""
    compiled = functools.cache(functools.partial(_Code, function))

    @functools.wraps(function)
    def call(*given: Any) -> Any:
        kinds: list[Kind] = []
        arguments: list[Any] = []
        for value in given:
            if isinstance(value, np.ndarray):
                kind = _KINDS.get(value.dtype.char, Kind.INTS)
                arguments += np.ascontiguousarray(value, _DTYPES[kind]), value.size
            elif isinstance(value, bytes):
                kind = Kind.BYTES
                arguments += np.frombuffer(value, np.uint8), len(value)
            else:
                kind = Kind.INT
                arguments.append(int(value))
            kinds.append(kind)
        return compiled(tuple(kinds)).run(arguments, arguments[1] + _SPARE_ELEMENTS)

    return call


@routine
def lengths(texts: np.ndarray) -> list[int]:
    """Raises TypeError for an element that is not `bytes`."""
    found: list[int] = []
    for text in texts:
        found.append(len(text))
    return found
