"""Presents a TensorFlow source to the public API."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tflower_compiler import frontend
from tflower_runtime.errors import MODEL_ERRORS, Refusal, faults_as_internal
from tflower_runtime.locks import COMPILER_LOCK
from tflower_tf.host import HOST
from tflower_tf.legalize import RULES
from tflower_tf.lowerings.random_ops import declare_counters
from tflower_tf.lowerings.splices import find_splices
from tflower_tf.readers.importer import ENTRY, import_module
from tflower_tf.readers.programs import Export, SourceProgram
from tflower_tf.readers.resources import ResourceUses
from tflower_tf.readers.sources import open_source


class _Importer:
    """Imports the programs of one source, and keeps track of the variables that they write.

    A function without a signature is traced at its first call, and may turn out to write a
    variable that was constant until then. The programs that read it get new graphs.
    """

    def __init__(self) -> None:
        self._uses: dict[SourceProgram, ResourceUses] = {}
        self._graphs: dict[tuple[Export, SourceProgram], frontend.Graph] = {}
        self._written: set[str] = set()
        self.refusals: dict[SourceProgram, Refusal] = {}

    @faults_as_internal()
    def add(self, program: SourceProgram) -> None:
        module = import_module(*program.bodies())
        declare_counters(module, scope=f"{len(self._uses)}/" if self._uses else "")
        find_splices(module)
        uses = ResourceUses(module, program.resources)
        self._uses[program] = uses
        newly_written = uses.written - self._written
        self._written |= newly_written
        for export, earlier in list(self._graphs):
            if newly_written & self._uses[earlier].variables.keys():
                del self._graphs[export, earlier]

    def add_or_refuse(self, program: SourceProgram) -> None:
        if program not in self._uses and program not in self.refusals:
            try:
                self.add(program)
            except MODEL_ERRORS as error:
                self.refusals[program] = Refusal.of(error)

    def graph(self, export: Export, program: SourceProgram) -> frontend.Graph:
        if known := self._graphs.get((export, program)):
            return known
        with COMPILER_LOCK:
            if program not in self._uses:
                self.add(program)
            if (export, program) not in self._graphs:
                module = self._uses[program].module_with_variables(self._written)
                self._graphs[export, program] = frontend.Graph(
                    module, ENTRY, program.inputs, program.outputs, export.packer(program)
                )
            return self._graphs[export, program]


class _Entry:
    def __init__(self, export: Export, importer: _Importer) -> None:
        self._export = export
        self._importer = importer

    @property
    def graph(self) -> frontend.Graph | None:
        program = self._export.program
        return None if program is None else self._importer.graph(self._export, program)

    def bind(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[frontend.Graph, list[Any]]:
        program, values = self._export.bind(args, kwargs)
        return self._importer.graph(self._export, program), values

    def variants(self) -> list[frontend.Variant]:
        export, importer = self._export, self._importer
        overloads = export.overloads()
        # After this, asking for the graph of one overload cannot replace that of another.
        for program, _ in overloads:
            importer.add_or_refuse(program)
        if overloads and all(program in importer.refusals for program, _ in overloads):
            raise importer.refusals[overloads[0][0]].error()
        return [
            frontend.Variant(
                importer.graph(export, program), parameters, export.result_template(program)
            )
            for program, parameters in overloads
            if program not in importer.refusals
        ]


def read_model(source: Any, **options: Any) -> frontend.Model:
    opened = open_source(source, **options)
    importer = _Importer()
    for program in opened.programs():
        importer.add_or_refuse(program)
    entries: dict[Export, frontend.Entry] = {}
    refusals = []
    for export in opened.exports():
        refusal = importer.refusals.get(export.program) if export.program else export.refusal
        entries[export] = frontend.RefusedEntry(refusal) if refusal else _Entry(export, importer)
        refusals += [refusal] if refusal else []
    if len(refusals) == len(entries):
        raise refusals[0].error()
    return frontend.Model(
        level="tf",
        rules=RULES,
        default=None if opened.default is None else entries[opened.default],
        functions={name: entries[export] for name, export in opened.functions.items()},
        host=HOST,
    )
