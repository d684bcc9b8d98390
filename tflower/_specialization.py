"""Specialises a function of the `tf` or `tfl` level for each set of input shapes that it meets."""

from __future__ import annotations

import functools
import threading
from collections.abc import Iterator, Sequence

import numpy as np

from tflower_compiler import frontend, ir, pipeline
from tflower_runtime.executable import Executable, State

COMPILER_LOCK = threading.RLock()
"""Held while anything compiles: neither the IR nor LLVM's context is thread-safe."""

_CACHE_SIZE = 32


class Specializer:
    """An `Executable` that takes inputs of any shape that the graph allows."""

    def __init__(
        self,
        graph: frontend.Graph,
        rules: ir.Rules,
        backend: pipeline.Backend,
        observe: pipeline.Observer,
    ) -> None:
        self._module, self._rules = graph.module, rules
        self._function = ir.functions(graph.module)[graph.function]
        self._backend, self._observe = backend, observe
        self._legalize = functools.lru_cache(1)(self._legalize_afresh)
        self._compile = functools.lru_cache(_CACHE_SIZE)(self._compile_afresh)

    def failures(self, types: Sequence[ir.Type]) -> list[ir.Failure]:
        """The ops that cannot run on inputs of `types`, as far as that can be known yet."""
        if all(type_.is_static for type_ in types):
            return self._legalize(tuple(types))[1]
        return list(self._without_lowering(self._function.body.block, set()))

    def executable(self, types: Sequence[ir.Type]) -> Executable:
        """Compiles for inputs of static `types`. The result takes no others."""
        return self._compile(tuple(types))

    def run(self, inputs: Sequence[np.ndarray], state: State) -> list[np.ndarray]:
        return self._compile(tuple(map(ir.Type.of, inputs))).run(inputs, state)

    def _legalize_afresh(self, types: tuple[ir.Type, ...]) -> tuple[ir.Function, list[ir.Failure]]:
        conversion = ir.Conversion(self._rules, self._module)
        function = conversion.run(self._function, types)
        return function, [failure for failure in conversion.failures if failure.remains]

    def _compile_afresh(self, types: tuple[ir.Type, ...]) -> Executable:
        with COMPILER_LOCK:
            function, failures = self._legalize(types)
            self._legalize.cache_clear()
            if failures:
                raise ir.unsupported_error(failures)
            function.sym_visibility = None
            variables = [op.clone() for op in ir.declarations(self._module)]
            module = ir.make_module([*variables, function])
            is_tosa = any(op.name.startswith("tosa.") for op in ir.walk(module))
            self._observe("tosa" if is_tosa else "stablehlo", module)
            return self._backend.compile(module, self._observe)

    def _without_lowering(self, block: ir.Block, seen: set[str]) -> Iterator[ir.Failure]:
        functions = ir.functions(self._module)
        for op in ir.body_ops(block):
            if op.name.startswith(("tf.", "tfl.")) and op.name not in self._rules.patterns:
                yield ir.Failure(op.name, op.node, "")
            blocks = op.blocks
            for value in op.attribute_values.values():
                for name in value if isinstance(value, list) else [value]:
                    if isinstance(name, ir.Symbol) and name in functions and name not in seen:
                        seen.add(name)
                        blocks.append(functions[name].body.block)
            for inner in blocks:
                yield from self._without_lowering(inner, seen)
