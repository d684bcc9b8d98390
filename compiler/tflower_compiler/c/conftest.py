"""Exports models, and builds and runs them as a C programmer would."""

import io
import math
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from build_tools.boards import BOARDS, Export
from tflower.internal import Tolerance, compare_arrays
from tflower_compiler.cpu.targets import host_target, target_for
from tflower_tflite import reference
from tflower_tools import cli

ARM = "aarch64-linux-gnu"
X86 = "x86_64-linux-gnu"
MACHINES = {
    "x86-64": (X86, None),
    "haswell": (X86, "haswell"),
    "arm": (ARM, None),
    "arm-dot": (ARM, "neoverse-n1"),
}
STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]
# Without the compiler's own libraries, which an export must not need.
LIBRARIES = ["-nodefaultlibs", "-Wl,--fatal-warnings", "-lm", "-lpthread", "-lc"]
LIBRARY_STACK_BYTES = 256


def require_programs(*names):
    if missing := [name for name in names if not shutil.which(name)]:
        pytest.skip(f"{' and '.join(missing)} must be installed")


def output_of(*command, **options):
    result = subprocess.run(command, capture_output=True, timeout=250, **options)
    assert result.returncode == 0, (result.returncode, result.stderr.decode(errors="replace"))
    return result.stdout


def file_of(model, folder):
    if isinstance(model, Path):
        return model
    path = folder / ("m.mlir" if isinstance(model, str) else "m.tflite")
    path.write_bytes(model.encode() if isinstance(model, str) else model)
    return path


def litert_results(model, calls):
    litert = reference.load(model)
    returned = [litert(*call) for call in calls]
    return [x for each in returned for x in (each if isinstance(each, tuple) else [each])]


def assert_close(expected, results, of_largest, where):
    actual = [x for outputs in results for x in outputs]
    for number, pair in enumerate(zip(expected, actual, strict=True)):
        verdict = compare_arrays(*pair, Tolerance(of_largest=of_largest), str(number))
        assert not verdict.problem, f"{verdict} {where}"


@dataclass
class Machine:
    """A processor to export for, with a folder to work in."""

    triple: str | None
    cpu: str | None
    folder: Path

    def __post_init__(self):
        self.compiler, self.emulator = "cc", []
        if self.triple == ARM:
            self.compiler = f"{ARM}-gcc"
            # A Cortex-A53 has none of the later instructions, and so stops at any.
            processor = self.cpu or "cortex-a53"
            self.emulator = ["qemu-aarch64", "-L", f"/usr/{ARM}", "-cpu", processor]
        elif not target_for(self.triple, self.cpu).features <= host_target().features:
            pytest.skip(f"this machine cannot run code for {self.cpu or self.triple}")
        require_programs(self.compiler, *self.emulator[:1])

    def export(self, model, *flags):
        """`model` is a path, MLIR text or the bytes of a TFLite model. Returns the exit status."""
        model = file_of(model, self.folder)
        flags += ("--target", self.triple) if self.triple else ()
        flags += ("--cpu", self.cpu) if self.cpu else ()
        return cli.main(["compile", str(model), "--emit", "c", "-o", str(self.folder), *flags])

    def build(self, source, *flags, compiler=None):
        """Links `source` with every export so far."""
        command = [compiler or self.compiler, *STRICT, *flags, "-I.", source, "-o", "program"]
        output_of(*command, *self.folder.glob("*.o"), *LIBRARIES, cwd=self.folder)

    def run(self, *arguments, feed=b""):
        return output_of(*self.emulator, self.folder / "program", *arguments, input=feed)

    def load(self, model, *flags):
        assert self.export(model, *flags) == 0
        self.build(Path(__file__).parent / "test" / "driver.c", "-std=c99")

    def call(self, *calls, threads=1):
        """Each call is a list of inputs, or None for a reset. Each gives outputs or a message."""
        has_ranges = "model_run_sized" in (self.folder / "model.h").read_text()

        def command(inputs):
            sizes = np.int64([size for x in inputs for size in x.shape] * has_ranges)
            return b"".join([b"c", *(x.tobytes() for x in (sizes, *inputs))])

        feed = [b"r" if call is None else command(call) for call in calls]
        printed, results = io.BytesIO(self.run(str(threads), feed=b"".join(feed))), []
        while message := printed.readline().decode().strip():
            outputs = []
            while words := printed.readline().decode().split():
                dtype, shape = np.dtype(words[0]), list(map(int, words[1:]))
                content = printed.read(dtype.itemsize * math.prod(shape))
                outputs.append(np.frombuffer(content, dtype).reshape(shape))
            results.append(outputs if message == "success" else message)
        assert len(results) == sum(call is not None for call in calls)
        return results

    def expect_litert(self, model, calls, threads=(1, 3), of_largest=1e-3):
        """Makes the calls in a row, so that state counts. Integers must be equal."""
        self.load(model)
        expected = litert_results(model, calls)
        for count in threads:
            results = self.call(*calls, threads=count)
            assert_close(expected, results, of_largest, f"on {count} threads")


class Microcontroller(Export):
    """A board to export for."""

    def export(self, model, *flags):
        return cli.main(["compile", str(file_of(model, self.folder)), *self.flags, *flags])

    def call(self, *calls):
        """Each gives its outputs or its status. It also holds the header to its word on memory."""
        results = self.run(calls)
        assert self.sizes()[1] == 0
        libraries = LIBRARY_STACK_BYTES if self.imports() else 0
        assert max(x.stack_bytes for x in results) <= self.number("STACK_BYTES") + libraries
        return [result.status or result.outputs for result in results]

    def expect_litert(self, model, calls):
        assert self.export(model) == 0
        assert_close(litert_results(model, calls), self.call(*calls), 1e-5, self.board.cpu)


@pytest.fixture(params=MACHINES)
def machine(request, tmp_path):
    return Machine(*MACHINES[request.param], tmp_path)


@pytest.fixture(params=BOARDS)
def board(request, tmp_path):
    if missing := BOARDS[request.param].missing:
        pytest.skip(f"{' and '.join(missing)} must be installed")
    return Microcontroller(BOARDS[request.param], tmp_path)


@pytest.fixture
def host(tmp_path):
    return Machine(None, None, tmp_path)
