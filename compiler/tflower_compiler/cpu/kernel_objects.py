"""Makes an object of each kernel while the next is being built, or finds it in the disk cache."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor, Future
from typing import NamedTuple

import numpy as np

from tflower_compiler import expr, ir
from tflower_compiler.core.kernels import Kernel
from tflower_compiler.cpu import passes
from tflower_compiler.cpu.llvm_kernels import task_count
from tflower_compiler.cpu.llvm_program import KERNEL, KernelFunction, kernel_function, module_text
from tflower_compiler.cpu.machine_code import CodeGenerator
from tflower_compiler.cpu.targets import Target
from tflower_compiler.loops import program
from tflower_compiler.loops.accesses import buffer_sizes, distinct_dispatches
from tflower_runtime.cache import Cache, key_of

_MOST_INLINE = 20_000
"""Without a cache, kernels of so many characters in all go into the entry function's module.

LLVM takes 2 ms to start another module, and only a few times as long for those.
"""


class KernelCache(NamedTuple):
    cache: Cache
    version: str
    """Of the compiler."""


class KernelObjects:
    """The code of one program's kernels.

    A kernel that is `passes.PENDING` is known by its `core` and by the sizes of the buffers that
    it is proved to stay inside, so a hit builds no loops. Any other is known by its LLVM text.
    """

    def __init__(
        self, target: Target, flushes: bool, pool: Executor, cache: KernelCache | None
    ) -> None:
        self._target, self._flushes, self._pool = target, flushes, pool
        self._cache = cache.cache if cache else None
        self._context = key_of("kernel", target.description, flushes, cache and cache.version)
        self.generator = CodeGenerator(target)
        self._room_inline = 0 if cache else _MOST_INLINE
        self._objects: dict[str, bytes | Future[bytes]] = {}
        self._tasks: dict[str, int | None] = {}
        """For each object that was generated. The text of a kernel that is built tells no count."""

    def functions(self, module: ir.Module, function: ir.Function) -> dict[str, KernelFunction]:
        """By the name of each kernel, how the program calls it."""
        dispatches = distinct_dispatches(function)
        return {
            name: self._pending(kernel, dispatches[name])
            if passes.PENDING in kernel.attributes
            else self._built(kernel)
            for name, kernel in program.kernels_of(module).items()
        }

    def finish(self) -> list[bytes]:
        """Waits for the objects, and adds the new ones to the cache."""
        codes = {
            key: code.result() if isinstance(code, Future) else code
            for key, code in self._objects.items()
        }
        if self._cache and self._tasks:
            self._cache.put_all(
                {
                    key: {"object": np.frombuffer(codes[key], np.uint8), "tasks": tasks}
                    for key, tasks in self._tasks.items()
                }
            )
        return list(codes.values())

    def _pending(self, pending: ir.Op, dispatches: Sequence[ir.Op]) -> KernelFunction:
        sizes = sorted(map(buffer_sizes, dispatches))
        key = self._key(_described(pending[passes.PENDING]), pending["inputs"], sizes)
        if entry := self._found(key):
            return KernelFunction(_symbol(key), entry["tasks"])
        kernel = passes.finish_kernel(pending, dispatches, self._target.unit)
        function = kernel_function(kernel, KERNEL, self._target)
        _take_apart(kernel)
        return self._generated(key, function, function.tasks)

    def _built(self, kernel: ir.Op) -> KernelFunction:
        function = kernel_function(kernel, KERNEL, self._target)
        key = self._key(function.text)
        if key in self._objects or self._found(key):
            return KernelFunction(_symbol(key), task_count(kernel))
        return self._generated(key, function, None)

    def _key(self, *parts: object) -> str:
        return hashlib.sha256(repr((self._context, parts)).encode()).hexdigest()[:40]

    def _found(self, key: str) -> dict[str, int] | None:
        if not (entry := self._cache and self._cache.get(key)):
            return None
        self._objects[key] = entry.pop("object").tobytes()
        return dict(entry)

    def _generated(self, key: str, function: KernelFunction, tasks: int | None) -> KernelFunction:
        function = function.renamed(_symbol(key))
        if len(function.text) <= self._room_inline:
            self._room_inline -= len(function.text)
            return function
        text = module_text(
            [function.exported()], function.declarations, self._target, self._flushes
        )
        self._objects[key] = self._pool.submit(self.generator.object_of, text)
        self._tasks[key] = tasks
        return KernelFunction(function.name, function.tasks)


def _symbol(key: str) -> str:
    return f"kernel_{key}"


def _described(kernel: Kernel) -> Iterable[object]:
    """All that there is to a kernel without symbolic sizes, as plain values."""
    nodes = expr.walk(*kernel.expressions)
    numbers = {node: number for number, node in enumerate(nodes)}
    rows = [(n.op, n.type.name, [numbers[x] for x in n.args], n.data, n.low, n.high) for n in nodes]
    fields = [numbers[x] if isinstance(x, expr.Expr) else x for x in vars(kernel).values()]
    return fields, rows


def _take_apart(kernel: ir.Op) -> None:
    """Ops are cycles, which would wait for the collector while the next kernel takes new memory."""
    for op in list(ir.walk(kernel)):
        vars(op).clear()
