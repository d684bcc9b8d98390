"""Calls a native program from Python."""

from __future__ import annotations

from collections.abc import Container, Hashable, Sequence
from typing import Any

import numpy as np

from tflower_runtime import linker, native
from tflower_runtime.elements import Shapes
from tflower_runtime.executable import State, WrongGuess, failed_check
from tflower_runtime.in_place import Version, successor
from tflower_runtime.layout import Layout, with_sizes
from tflower_runtime.support import support
from tflower_runtime.workspaces import Workspaces

_Outcome = list[np.ndarray] | int
"""The results, or the number of the check that failed, or 0 if the workspace cannot serve."""
_MOST_CAPACITY = 1 << 32
"""A call that asks for more is left to stages, which hold each tensor to the limits and name it."""


class NativeExecutable:
    """`Generated` code whose call is one native call, without the GIL, in a free workspace.

    Signal handlers run during long loops, and an exception from one ends the call.
    """

    def __init__(self, program: native.NativeProgram, workspaces: Workspaces) -> None:
        self.program, signature = program, program.signature
        self._workspaces, self._first = workspaces, next(iter(workspaces))
        self._library = linker.link(program.code, [native.ENTRY], support().imports)
        self._table = program.weight_table()
        fields = self._library[native.ENTRY], self._table.ctypes.data, signature.arena_bytes
        self._call, self._code = support().call, np.array(fields, np.uint64)
        self._forms = tuple((tuple(shape), dtype) for shape, dtype in signature.results)
        self._sizes: tuple[np.ndarray, ...] = ()
        """The table of a layout, if there is one."""
        self._read, self._written = signature.state_inputs, signature.state_outputs
        first_written = len(self._forms) - len(self._written)
        self._journals = {n: first_written + self._written.index(n) for n in signature.in_place}
        """For each variable in place, the result that its journal stands in for."""
        self._roomiest = [signature.layout]
        """The layout with the capacities that calls have needed. All fitted copies share it."""

    @property
    def held_bytes(self) -> dict[Hashable, int]:
        pieces = [self.program.constants, *self.program.weights.values()]
        return {piece.ctypes.data: piece.nbytes for piece in pieces}

    @property
    def result_shapes(self) -> Shapes | None:
        """Of what `run` returns, unless the code guesses sizes or finds them in its data."""
        if self.program.signature.guesses or (self.layout and self.layout.counted):
            return None
        return tuple(shape for shape, _ in self._forms[: len(self._forms) - len(self._written)])

    @property
    def layout(self) -> Layout | None:
        return self.program.signature.layout

    def for_shapes(self, shapes: Shapes) -> NativeExecutable | None:
        """Of code for many sizes: the same code, ready for inputs of `shapes` if it takes them."""
        [layout] = self._roomiest
        if layout is None or (fitted := self._fitted(layout, shapes)) is None:
            return None
        return _Counting(fitted, layout, shapes) if layout.capacities else fitted

    def _copy(self) -> NativeExecutable:
        copy = object.__new__(NativeExecutable)
        vars(copy).update(vars(self))
        return copy

    def _fitted(self, layout: Layout, shapes: Shapes) -> NativeExecutable | None:
        if (fit := layout.fit(shapes)) is None:
            return None
        fitted = self._copy()
        fitted._forms = tuple(zip(fit.results, (dtype for _, dtype in self._forms), strict=True))
        fitted._code = self._code.copy()
        fitted._code[-1] = fit.arena_bytes
        fitted._sizes = (np.array(fit.table, np.int64),)
        return fitted

    def run(
        self, inputs: Sequence[np.ndarray], state: State, forms: tuple[Any, ...] = ()
    ) -> list[np.ndarray]:
        """`forms` replaces the program's own, to give arrays for some of the results."""
        forms = forms or self._forms
        if self._read:
            buffers = (*inputs, *self._sizes, *map(state.__getitem__, self._read))
            if self._journals or Version in map(type, buffers):
                return self._run_on_versions(inputs, state, forms)
        else:
            buffers = tuple(inputs) + self._sizes
        call, first = self._call, self._first
        results: _Outcome = call(first.record, first.arena, self._code, buffers, forms)
        if type(results) is not list:
            results = self._settle(results, buffers, forms)
        if self._written:
            count = len(results) - len(self._written)
            state.update(zip(self._written, results[count:]))
            del results[count:]
        return results

    def run_reusing(
        self, inputs: Sequence[np.ndarray], state: State, donated: Container[int]
    ) -> list[np.ndarray]:
        forms: list[Any] = [*self._forms]
        for number, result in self.program.signature.reusable:
            if number in donated:
                forms[result] = inputs[number]
        return self.run(inputs, state, tuple(forms))

    def _run_on_versions(
        self, inputs: Sequence[np.ndarray], state: State, forms: tuple[Any, ...]
    ) -> list[np.ndarray]:
        buffers, outputs, versions = [*inputs, *self._sizes], [*forms], {}
        for name in self._read:
            value, result = state[name], self._journals.get(name)
            if result is not None or type(value) is Version:
                versions[name] = successor(value)
                value = versions[name].buffer.array
            if result is not None:
                outputs[result] = versions[name].buffer.journal
            buffers.append(value)
        try:
            results = self._settle(0, tuple(buffers), tuple(outputs))
            count = len(results) - len(self._written)
            new: State = {name: version.finish() for name, version in versions.items()}
        finally:
            # A traceback that held them would make the next call copy its variables.
            versions.clear()
        for name, value in zip(self._written, results[count:]):
            if name not in self._journals:
                new[name] = value
        state.update(new)
        return results[:count]

    def _settle(
        self, outcome: _Outcome, buffers: tuple[np.ndarray, ...], forms: tuple[Any, ...]
    ) -> list[np.ndarray]:
        """Goes on with a call that has no workspace yet, or has failed a check."""
        signature, workspaces = self.program.signature, iter(self._workspaces)
        while outcome == 0:
            workspace = next(workspaces)
            arena = workspace.arena_of(int(self._code[-1]))
            outcome = self._call(workspace.record, arena, self._code, buffers, forms)
        if isinstance(outcome, int):
            message = with_sizes(signature.messages[outcome - 1], *self._sizes)
            raise failed_check(message, outcome in signature.guesses)
        return outcome


class _Counting(NativeExecutable):
    """Fitted code that finds sizes in its data. A call that outgrows its memory runs again."""

    def __init__(self, fitted: NativeExecutable, layout: Layout, shapes: Shapes) -> None:
        vars(self).update(vars(fitted))
        self._shapes, self._latest = shapes, (layout, fitted)

    def run(
        self, inputs: Sequence[np.ndarray], state: State, forms: tuple[Any, ...] = ()
    ) -> list[np.ndarray]:
        return self.run_reusing(inputs, state, ())

    def run_reusing(
        self, inputs: Sequence[np.ndarray], state: State, donated: Container[int]
    ) -> list[np.ndarray]:
        while True:
            layout, fitted = self._latest
            # The code writes to its table, and other threads may be running it.
            own, table = fitted._copy(), fitted._sizes[0].copy()
            own._sizes = (table,)
            try:
                results = own.run_reusing(inputs, state, donated)
                break
            except WrongGuess:
                if (grown := layout.grown(table.tolist())) is None:
                    raise
                if max(grown.constants[: len(grown.capacities)]) > _MOST_CAPACITY:
                    raise
                if (refitted := self._fitted(grown, self._shapes)) is None:
                    raise
                self._roomiest[0], self._latest = grown, (grown, refitted)
        for number, entries in layout.counted:
            results[number].resize([table[entry] for entry in entries], refcheck=False)
        return results
