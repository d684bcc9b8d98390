"""Asks TensorFlow Lite Micro how much RAM it needs for a model."""

from __future__ import annotations

import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

_PRINT_ALLOCATIONS = """
import sys
from tflite_micro import runtime
recording = runtime.InterpreterConfig.kAllocationRecording
runtime.Interpreter.from_file(sys.argv[1], intrepreter_config=recording).print_allocations()
"""


class Arena(NamedTuple):
    """What TensorFlow Lite Micro allocates for a model on this machine, with 64-bit pointers."""

    total: int
    tensors: int
    """The part that holds no pointers: activations, scratch buffers and variable tensors."""

    @property
    def least_in_32_bits(self) -> int:
        """As if all the rest were pointers."""
        return self.tensors + (self.total - self.tensors) // 2


def arena_of(model: Path) -> Arena:
    """Its library prints the figures itself, so a child process asks for them."""
    command = [sys.executable, "-c", _PRINT_ALLOCATIONS, str(model)]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    [total] = re.findall(r"allocation total (\d+)", report)
    parts = re.findall(r"(?:allocation head|variable buffer data' used) (\d+)", report)
    return Arena(int(total), sum(map(int, parts)))
