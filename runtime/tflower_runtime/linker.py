"""Loads machine code into this process."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Mapping
from typing import Protocol

import llvmlite.binding as llvm

from tflower_runtime.host import IS_LINUX

_LIBRARIES_PER_ENGINE = 16
"""An engine takes 140 kB, and keeps 10 kB of each library that is unloaded until it ends itself.

At this many libraries the two costs are about equal.
"""

_numbers = itertools.count()


class Library(Protocol):
    """Maps exported names to addresses. The code is unloaded when this is dropped."""

    def __getitem__(self, name: str) -> int: ...


@functools.cache
def host_machine() -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return _new_machine()


def _new_machine() -> llvm.TargetMachine:
    target = llvm.Target.from_triple(llvm.get_process_triple())
    if IS_LINUX:
        return target.create_target_machine(reloc="pic", codemodel="small")
    return target.create_target_machine(jit=True)


@functools.lru_cache(maxsize=1)
def _engine(generation: int) -> llvm.LLJIT:
    """An earlier one lasts as long as any of its libraries."""
    host_machine()
    return llvm.create_lljit_compiler(use_jit_link=True)


def link(code: bytes, exports: Iterable[str], imports: Mapping[str, int]) -> Library:
    """Links an object against `imports` and the C library."""
    if not IS_LINUX:
        return _PortableLibrary(code, imports)
    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    for name in exports:
        builder.export_symbol(name)
    for name, address in imports.items():
        builder.import_symbol(name, address)
    number = next(_numbers)
    library: Library = builder.link(_engine(number // _LIBRARIES_PER_ENGINE), f"library{number}")
    return library


class _PortableLibrary:
    """Uses LLVM's older linker, which is how Numba loads code on macOS and Windows.

    Its imports hold for the whole process. Those systems link only helpers of the interpreter,
    whose imports are the same for all.
    """

    def __init__(self, code: bytes, imports: Mapping[str, int]) -> None:
        for name, address in imports.items():
            llvm.add_symbol(name, address)
        machine, empty = _new_machine(), llvm.parse_assembly("")
        empty.triple = machine.triple
        self._engine = llvm.create_mcjit_compiler(empty, machine)
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()

    def __getitem__(self, name: str) -> int:
        return int(self._engine.get_function_address(name))
