"""Keeps native programs in the disk cache, with one entry for each packed form that they share."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from tflower_compiler import ir
from tflower_compiler.cpu.weights import WeightStore
from tflower_compiler.ir.weights import Weight
from tflower_runtime.cache import Cache, key_of
from tflower_runtime.elements import Shapes
from tflower_runtime.native import NativeProgram
from tflower_runtime.saved_code import Processor, SavedCode

_MOST_VERSIONS = 16
"""Of one source. A further one replaces the last. A judgement: as many as a range gets."""


@dataclass(frozen=True)
class ProgramCache:
    cache: Cache
    store: WeightStore
    processor: Processor
    version: str
    """Of the compiler. Every key covers it."""

    def get(
        self, source: str, shapes: Shapes, generate: Callable[[], NativeProgram]
    ) -> NativeProgram:
        """A program for the key `source` that takes `shapes`. It generates one if it must.

        The passes add guards of their own, so a source with symbolic sizes may have several.
        """
        for number in range(_MOST_VERSIONS):
            key = key_of("program", source, number, self.version)
            if not (record := self.cache.get(key)):
                break
            layout = (found := SavedCode.program_of(record)).signature.layout
            if layout is None or layout.fit(shapes[: len(layout.ranks)]):
                if program := self._with_weights(found, record["names"]):
                    return program
                break
        # A form that the module had before came from an entry, or has been given one.
        earlier = self.store.names()
        program = generate()
        forms = program.weights.items()
        entries = {self._key_of(name): form for name, form in forms if name not in earlier}
        record = SavedCode(replace(program, weights={}), self.processor).to_record()
        self.cache.put_all({**entries, key: {**record, "names": list(program.weights)}})
        return program

    def _with_weights(self, program: NativeProgram, names: list[str]) -> NativeProgram | None:
        weights = []
        for name in names:
            form = self.store.get(name)
            if form is None and (form := self.cache.get(self._key_of(name))) is None:
                return None
            weights.append(Weight(name, ir.Type.of(form), ir.weights.Stored(form)))
        return replace(program, weights=self.store.forms(weights))

    def _key_of(self, name: str) -> str:
        return key_of("weight", name, self.version)
