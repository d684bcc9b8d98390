"""Whole programs survive printing and parsing at every level, and their live buffers stay apart."""

import dataclasses

import numpy as np
import pytest

from fuzz import examination, kinds
from tflower.internal import Source, build_module
from tflower_compiler import ir, pipeline
from tflower_compiler.cpu import passes as cpu_passes
from tflower_compiler.loops import program
from tflower_tflite import reference
from tflower_tflite.format.writer import ModelWriter


def reparsed(module):
    for options in ({"generic": True}, {"locations": True}):
        text = ir.print_module(module, **options)
        module = ir.parse_module(text)
        assert ir.print_module(module, **options) == text
    return module


def check_arena(block, owners, written):
    """`owners` tells for each byte of the arena which buffer wrote it last."""

    def place(buffer):
        return owners[buffer.op["offset"] :][: ir.type_of(buffer).nbytes]

    def is_scratch(buffer):
        return getattr(buffer.owner, "name", None) == program.SCRATCH

    for op in [*ir.body_ops(block), ir.terminator(block)]:
        # Whatever a dispatch reads must outlast its write, so the write comes first.
        if op.name == program.DISPATCH and is_scratch(out := op.operands[0]):
            assert len(place(out)) == ir.type_of(out).nbytes
            place(out)[:] = id(out)
            written.add(out)
        for buffer in written.intersection(op.operands):
            assert (place(buffer) == id(buffer)).all(), f"{op} reads what another overwrote"
        for inner in op.blocks * (2 if op.name == program.WHILE else 1):
            check_arena(inner, owners, written)


@dataclasses.dataclass
class ThroughText:
    """A backend that takes each level from the text of it."""

    backend: pipeline.Backend

    def compile(self, module, observe):
        core = reparsed(pipeline.lower_to_core(reparsed(module)))
        if isinstance(self.backend, pipeline.CpuBackend):
            unit = self.backend.target.unit
            loops = cpu_passes.schedule(reparsed(cpu_passes.optimize(core, unit)), unit)
        else:
            loops = self.backend.device.schedule(reparsed(self.backend.device.optimize(core)))
        function = pipeline.entry_function(loops)
        owners = np.zeros(ir.attributes_of(function)["arena_bytes"], np.int64)
        check_arena(function.body.block, owners, set())
        return self.backend.compile(reparsed(loops))


def as_text(source, folder):
    graph = Source.of(source).read().default.graph
    path = folder / "program.mlir"
    path.write_text(ir.print_module(reparsed(graph.module), locations=True))
    return path


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("kind", kinds.KINDS)
def test_random_programs(kind, seed, tmp_path):
    subject = examination.generate(kind, seed)
    trial = kinds.load(kind).build(subject.main)
    trial = dataclasses.replace(trial, source=as_text(trial.source, tmp_path))
    backend = ThroughText(examination._open("cpu" if seed % 3 else "vulkan", subject))
    assert not list(examination._problems(trial, backend))


@pytest.mark.parametrize("backend", ["cpu", "vulkan"])
def test_odd_names_and_values(backend, tmp_path):
    special = np.float32([np.nan, -0.0, np.inf, -np.inf, 1e-30, 0])
    special.view(np.int32)[-1] = 0x15AE43FD  # Its shortest decimal comes back as its neighbour.
    model = ModelWriter()
    flags, nothing = model.feed(np.array([True, False])), model.feed(np.zeros((0, 2), np.float32))
    words = model.feed(np.array([b"", b"\\22"], object))
    results = [
        *(model.op("SELECT_V2", [flags, x, np.float32(1)], np.float32) for x in special),
        model.op("CONCATENATION", [nothing, special.reshape(3, 2)], axis=0),
        model.op("NEG", [nothing]),
        model.op("EQUAL", [words, np.array([b'"\xff\n', b"\\22"], object)], bool),
    ]
    for number, tensor in enumerate(model.table.tensors):
        tensor.name = ["", 'a "b"\\', "%0 = @名\n", "x;y>"][number % 4] + "/" * number
    content = model.finish(*results)
    backend = ThroughText(pipeline.BACKENDS[backend](1))
    actual = build_module(Source.of(as_text(content, tmp_path)), backend)(*model.samples)
    expected = reference.load(content)(*model.samples)
    assert [(x.shape, x.tobytes()) for x in actual] == [(x.shape, x.tobytes()) for x in expected]
