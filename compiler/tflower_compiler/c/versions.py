"""The programs of an export: one for fixed shapes, or as many as ranges of sizes need."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tflower_compiler import ir, pipeline
from tflower_compiler.cpu.llvm_program import ProgramEmitter
from tflower_compiler.cpu.targets import Target
from tflower_compiler.cpu.weights import lay_out
from tflower_compiler.ir.weights import Weight, contents_of
from tflower_compiler.loops.layouts import domain_of
from tflower_runtime import native
from tflower_runtime.layout import Layout


@dataclass(frozen=True, eq=False)
class Version:
    """A program that has been printed. It has a `layout` even if its shapes are fixed."""

    program: ProgramEmitter
    signature: native.Signature
    layout: Layout

    @classmethod
    def of(cls, module: ir.Module, inputs: int, target: Target) -> Version:
        """`module` is what a backend gets. `inputs` counts those that the caller passes."""
        types = ir.argument_types(pipeline.entry_function(module))[:inputs]
        module = pipeline.lower_to_loops(module, target)
        program = ProgramEmitter(module, pipeline.entry_function(module), target)
        signature = program.signature()
        shapes = tuple(x.shape for x in types), tuple(shape for shape, _ in signature.results)
        layout = signature.layout or domain_of(*shapes, signature.arena_bytes)
        return cls(program, signature, layout)

    @property
    def outputs(self) -> Sequence[Sequence[int]]:
        """The places in the layout of each output's sizes."""
        return self.layout.results[: len(self.layout.results) - len(self.signature.state_outputs)]


def gather_weights(versions: Sequence[Version]) -> tuple[np.ndarray, list[int]]:
    """One block that may lie at any aligned address, and where each version's table is in it.

    A weight that several of them read is there once.
    """
    constants = [version.program.constants for version in versions]
    shared = {weight.name: weight for each in constants for weight in each.weights}
    tables = [np.zeros(len(each.weights) + 1, np.int64) for each in constants]
    blocks = [each.own_block() for each in constants]
    parts: list[np.ndarray | Weight] = [*tables, *blocks, *shared.values()]
    offsets, size = lay_out(part.nbytes for part in parts)
    count = len(versions)
    by_name = dict(zip(shared, offsets[2 * count :], strict=True))
    for table, start, own, each in zip(tables, offsets, offsets[count:], constants):
        table[:] = np.subtract([own, *(by_name[weight.name] for weight in each.weights)], start)
    block = native.aligned_bytes(size)
    for offset, part in zip(offsets, parts, strict=True):
        block[offset : offset + part.nbytes] = np.ravel(contents_of(part)).view(np.uint8)
    return block, offsets[:count]
