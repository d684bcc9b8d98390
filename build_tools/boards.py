"""Links an export for a microcontroller into firmware, and runs that on a board of QEMU's."""

from __future__ import annotations

import io
import math
import re
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

_SPIN_INSTRUCTIONS = 4_000_000
"""The length of the loop that tells how many instructions a tick of the board's clock takes."""
_STACK_BYTES = 8192
_LIBM = ("--specs=picolibc.specs", "-lm", "-lc")
"""picolibc has libm's functions in its C library."""

_LINKER_SCRIPT = """
ENTRY(start)
SECTIONS {{
  .text {flash} : {{ KEEP(*(.start)) *(.text*) *(.rodata* .srodata* .sdata*) }}
  .ARM.exidx : {{ *(.ARM.exidx*) }}
  .bss {ram} (NOLOAD) : {{ *(.bss* .sbss*) . = ALIGN(16) + {stack}; stack_top = .; }}
}}
"""


class Board(NamedTuple):
    triple: str
    cpu: str
    compiler_flags: str
    machine: str
    """QEMU's options. Where it can, its core has no instructions that `cpu` lacks."""
    flash: int = 0
    ram: int = 0x20000000

    @property
    def is_arm(self) -> bool:
        return not self.triple.startswith("riscv")

    @property
    def emulator(self) -> str:
        return "qemu-system-arm" if self.is_arm else "qemu-system-riscv32"

    def tool(self, name: str) -> str:
        return f"arm-none-eabi-{name}" if self.is_arm else f"riscv64-unknown-elf-{name}"

    @property
    def missing(self) -> list[str]:
        """What must be installed first. RISC-V gets no libm, whose package takes a gigabyte."""
        names = [name for name in (self.tool("gcc"), self.emulator) if not shutil.which(name)]
        if self.is_arm and not names:
            found = _output_of([self.tool("gcc"), "-print-file-name=picolibc.specs"], Path())
            names += [] if Path(found.strip()).is_absolute() else ["picolibc"]
        return names


def _riscv(cpu: str, abi: str, lacks: str) -> Board:
    switches = "".join(f",{name}=false" for name in f"{lacks} zba zbb zbc zbs".split())
    machine = f"virt -bios none -cpu rv32{switches}"
    flags = f"-march={cpu} -mabi={abi}"
    return Board("riscv32-unknown-elf", cpu, flags, machine, 0x80000000, 0x82000000)


_LARGE_MICROBIT = (
    "microbit -global nrf51-soc.flash-size=4194304 -global nrf51-soc.sram-size=4194304"
)
BOARDS = {
    "cortex-m0plus": Board(
        "thumbv6m-none-eabi", "cortex-m0plus", "-mcpu=cortex-m0plus", _LARGE_MICROBIT
    ),
    "cortex-m3": Board("thumbv7m-none-eabi", "cortex-m3", "-mcpu=cortex-m3", "mps2-an385"),
    "cortex-m4": Board(
        "thumbv7em-none-eabihf", "cortex-m4", "-mcpu=cortex-m4 -mfloat-abi=hard", "mps2-an386"
    ),
    "cortex-m4-soft": Board("thumbv7em-none-eabi", "cortex-m4", "-mcpu=cortex-m4", "mps2-an386"),
    "cortex-m7": Board(
        "thumbv7em-none-eabihf", "cortex-m7", "-mcpu=cortex-m7 -mfloat-abi=hard", "mps2-an500"
    ),
    "cortex-m33": Board(
        "thumbv8m.main-none-eabihf",
        "cortex-m33",
        "-mcpu=cortex-m33 -mfloat-abi=hard",
        "mps2-an505",
        0x10000000,
        0x38000000,
    ),
    "cortex-m55": Board(
        "thumbv8.1m.main-none-eabihf",
        "cortex-m55",
        "-mcpu=cortex-m55 -mfloat-abi=hard",
        "mps3-an547",
        0,
        0x21000000,
    ),
    "rv32i": _riscv("rv32i", "ilp32", "m a f d c"),
    "rv32emc": _riscv("rv32emc", "ilp32e", "a f d"),
    "rv32imc": _riscv("rv32imc", "ilp32", "a f d"),
    "rv32imafc": _riscv("rv32imafc", "ilp32f", "d"),
}


class Result(NamedTuple):
    """Of one call."""

    status: int
    outputs: list[np.ndarray]
    instructions: int | None
    """On Arm, to within a tick of the clock, which is up to 63. None if the clock overflowed."""
    stack_bytes: int


def _output_of(command: Sequence[object], folder: Path) -> str:
    arguments = list(map(str, command))
    result = subprocess.run(
        arguments, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=250
    )
    if result.returncode:
        raise RuntimeError(f"{arguments[0]} ended with {result.returncode}: {result.stderr}")
    return result.stdout


@dataclass
class Export:
    """The `model.h` and `model.o` in `folder`."""

    board: Board
    folder: Path

    @property
    def flags(self) -> list[str]:
        """Those of `tflower compile` that make it."""
        target = ["--target", self.board.triple, "--cpu", self.board.cpu]
        return ["--emit", "c", "-o", str(self.folder), *target]

    @property
    def header(self) -> str:
        return (self.folder / "model.h").read_text()

    def number(self, macro: str) -> int:
        [value] = re.findall(rf"#define MODEL_{macro} (\d+)", self.header)
        return int(value)

    def tool(self, name: str, *arguments: object) -> str:
        return _output_of([self.board.tool(name), *arguments], self.folder)

    def imports(self) -> set[str]:
        return set(self.tool("nm", "--undefined-only", "--just-symbols", "model.o").split())

    def sizes(self, file: str = "model.o") -> tuple[int, int]:
        """The bytes of flash, and of variables."""
        text, data, zeros = map(int, self.tool("size", file).splitlines()[1].split()[:3])
        return text + data, data + zeros

    def tensors(self, side: str) -> list[tuple[np.dtype, list[int]]]:
        [table] = re.findall(rf"model_{side}s\[\] = \{{(.*?)\n\}};", self.header, re.DOTALL)
        tensors = []
        for number, dtype in enumerate(
            re.findall(r'^    \{".*", "(\w+)", \d', table, re.MULTILINE)
        ):
            shape = re.findall(rf"model_{side}_{number}_shape\[\] = \{{(.*)\}}", self.header)
            tensors.append((np.dtype(dtype), [int(n) for text in shape for n in text.split(",")]))
        return tensors

    @property
    def needs_libm(self) -> bool:
        """The names of libgcc start with two underscores."""
        return not all(name.startswith("__") for name in self.imports())

    def link(self, *others: Path) -> None:
        """Makes `firmware` of it and the `others`, which are C files or objects."""
        board, libraries = self.board, _LIBM if self.needs_libm else ()
        script = _LINKER_SCRIPT.format(flash=board.flash, ram=board.ram, stack=_STACK_BYTES)
        (self.folder / "board.ld").write_text(script)
        options = "-O1 -std=c99 -Wall -Wextra -Werror -ffreestanding -nostdlib -Tboard.ld -I."
        options += f" -Wl,--fatal-warnings -DSPIN_INSTRUCTIONS={_SPIN_INSTRUCTIONS}"
        files = [*others, "model.o", *libraries, "-lgcc", "-o", "firmware"]
        self.tool("gcc", *board.compiler_flags.split(), *options.split(), *files)

    def emulate(self) -> None:
        options = "-display none -serial none -monitor none -semihosting -icount 0 -kernel firmware"
        _output_of(
            [self.board.emulator, *f"-M {self.board.machine} {options}".split()], self.folder
        )

    def run(self, calls: Sequence[Sequence[np.ndarray] | None]) -> list[Result]:
        """A call is a list of inputs, or None for a reset. Every other uses the model's buffers."""
        names = [
            f"model_{side}_{number}"
            for side in ("input", "output")
            for number in range(self.number(f"{side.upper()}_COUNT"))
        ]
        lines = [
            f"own[{n}] = {name}(model);"
            f"given[{n}] = guarded(sizeof({name}_t) * {name.upper()}_SIZE, __alignof__({name}_t));"
            for n, name in enumerate(names)
        ]
        (self.folder / "own_buffers.h").write_text(
            "static void find_buffers(model_t *model, void **own, void **given) {\n"
            + "\n".join([*lines, "}\n"])
        )
        self.link(Path(__file__).with_name("firmware.c"))
        with (self.folder / "calls").open("wb") as file:
            for number, call in enumerate(calls):
                file.write(b"r" if call is None else b"o" if number % 2 else b"c")
                file.writelines(array.tobytes() for array in call or ())
        self.emulate()
        written = io.BytesIO((self.folder / "results").read_bytes())

        def read(dtype: np.dtype, shape: Sequence[int]) -> np.ndarray:
            return np.frombuffer(written.read(dtype.itemsize * math.prod(shape)), dtype).reshape(
                shape
            )

        word, results = np.dtype(np.uint32), []
        rate = round(_SPIN_INSTRUCTIONS / int(read(word, [])), 1)
        for _ in (call for call in calls if call is not None):
            status, ticks, stack_bytes = read(word, [3]).tolist()
            outputs = [] if status else [read(*tensor) for tensor in self.tensors("output")]
            instructions = None if ticks == np.iinfo(word).max else round(ticks * rate)
            results.append(Result(status, outputs, instructions, stack_bytes))
        return results
