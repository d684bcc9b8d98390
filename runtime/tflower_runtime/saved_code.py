"""Native programs as data that outlives a process, and where that data can run."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import llvmlite.binding as llvm
import numpy as np

from tflower_runtime import native
from tflower_runtime.elements import Shapes
from tflower_runtime.errors import UnsupportedError
from tflower_runtime.executable import State
from tflower_runtime.host import IS_LINUX, require_linux
from tflower_runtime.host_features import host_features
from tflower_runtime.layout import Layout


@dataclass(frozen=True)
class Processor:
    """What a processor has, or what code needs of one, in LLVM's terms."""

    architecture: str
    features: frozenset[str]

    @property
    def is_here(self) -> bool:
        host = host_processor()
        is_alike = self.architecture == host.architecture and self.features <= host.features
        return IS_LINUX and is_alike


@functools.cache
def host_processor() -> Processor:
    features = (name for name, is_present in host_features().items() if is_present)
    return Processor(llvm.get_process_triple().partition("-")[0], frozenset(features))


def host_description() -> list[str]:
    """All that the code for this machine depends on."""
    return [llvm.get_process_triple(), llvm.get_host_cpu_name(), *sorted(host_processor().features)]


@dataclass(frozen=True, eq=False)
class SavedCode:
    """A program with what it needs of a processor."""

    program: native.NativeProgram
    processor: Processor

    @property
    def is_general(self) -> bool:
        """Whether its layout says which shapes it takes."""
        return self.program.signature.layout is not None

    def to_record(self) -> dict[str, Any]:
        return {
            "convention": native.CONVENTION,
            "architecture": self.processor.architecture,
            "features": sorted(self.processor.features),
            "object": np.frombuffer(self.program.code, np.uint8),
            "constants": self.program.constants,
            "weights": dict(self.program.weights),
            "signature": self.signature_record(),
        }

    def signature_record(self) -> dict[str, Any]:
        """It leaves out the fields that only some code has, and this code has not."""
        fields = dataclasses.asdict(self.program.signature)
        if (layout := fields["layout"]) is None:
            del fields["layout"]
        elif not layout["capacities"]:
            del layout["capacities"], layout["counted"]
        return fields

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> SavedCode | None:
        """None if the code follows another calling convention."""
        if record["convention"] != native.CONVENTION:
            return None
        processor = Processor(record["architecture"], frozenset(record["features"]))
        return cls(cls.program_of(record), processor)

    @staticmethod
    def program_of(record: Mapping[str, Any]) -> native.NativeProgram:
        fields = dict(record["signature"])
        layout = fields.pop("layout", None)
        signature = native.Signature(**fields, layout=None if layout is None else Layout(**layout))
        if signature.layout:
            signature.layout.verify()
        code, weights = record["object"].tobytes(), dict(record["weights"])
        return native.NativeProgram(code, record["constants"], weights, signature)


Versions = Sequence[tuple[Shapes, SavedCode]]
"""A function's code, each with the shapes that it was compiled for. General code takes others."""


@dataclass(frozen=True, eq=False)
class ForeignExecutable:
    """Stands for code that this processor cannot run, until it is saved."""

    program: native.NativeProgram

    @property
    def layout(self) -> Layout | None:
        return self.program.signature.layout

    def for_shapes(self, shapes: Shapes) -> ForeignExecutable | None:
        return self if self.layout and self.layout.fit(shapes) else None

    def run(self, inputs: Sequence[np.ndarray], state: State) -> list[np.ndarray]:
        require_linux("cpu")
        raise UnsupportedError("the module was compiled for another processor")
