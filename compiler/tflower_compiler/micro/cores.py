"""The cores without an operating system that an export to C can be for."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

import llvmlite.binding as llvm

from tflower_compiler.cpu.targets import Target, VectorUnit
from tflower_runtime.errors import InputError

_ARM_TRIPLE = re.compile(r"(arm|thumbv[\w.]+)(?:-unknown)?-none-(eabi|eabihf)")
_RISCV_TRIPLE = re.compile(r"riscv32([a-z]*)(?:-\w+)?(?:-none)?-elf")
_RISCV_NAME = re.compile(r"rv32(g|[ie]m?a?(?:fd?)?)(c?)((?:_[a-z]+)*)")

_ARM_CORES = {
    "thumbv6m": ("cortex-m0", "cortex-m0plus", "cortex-m1"),
    "thumbv7m": ("cortex-m3",),
    "thumbv7em": ("cortex-m4", "cortex-m7"),
    "thumbv8m.base": ("cortex-m23",),
    "thumbv8m.main": ("cortex-m33", "cortex-m35p"),
    "thumbv8.1m.main": ("cortex-m55", "cortex-m52", "cortex-m85"),
}
"""By architecture. Code for the first of each runs on the others."""
_ARCHITECTURES = {core: name for name, cores in _ARM_CORES.items() for core in cores}
_BASELINE_ARMS = ("thumbv6m", "thumbv8m.base")
"""These compute in 8 registers, and fault on an unaligned access."""
_NO_DSP = "+nodsp"
"""Ends the name of a core that was built without that option, as it does for GCC."""
_RISCV_EXTENSIONS = ("zba", "zbb", "zbs", "zicsr", "zifencei", "zmmul")

_UNIT = VectorUnit("scalar", 8, 0, has_dot=False, converts_halves=False, lookup_instructions=4)
"""Only the routines have vectors, of two words, which LLVM takes apart."""


@dataclass(frozen=True)
class Core(Target):
    """A 32-bit processor. The `registers` of its unit are those that a loop can compute in."""

    llvm_name: str = ""
    abi: str = ""

    @property
    def has_dsp(self) -> bool:
        return "dsp" in self.features

    def machine(self) -> llvm.TargetMachine:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        return llvm.Target.from_triple(self.triple).create_target_machine(
            self.llvm_name, self.switches, 2, "static", "small", abiname=self.abi
        )


def core_for(triple: str | None, cpu: str | None) -> Core | None:
    """None unless one of the two names a microcontroller. Either alone may do."""
    if triple is not None:
        if arm := _ARM_TRIPLE.fullmatch(triple):
            return _arm_core(arm[1], arm[2], cpu)
        if riscv := _RISCV_TRIPLE.fullmatch(triple):
            return _riscv_core(f"rv32{riscv[1] or 'imc'}" if cpu is None else cpu)
    elif cpu is not None and cpu.startswith("rv32"):
        return _riscv_core(cpu)
    elif cpu is not None and (architecture := _ARCHITECTURES.get(cpu.removesuffix(_NO_DSP))):
        if _may_have_options(architecture):
            raise InputError(
                f"{cpu} has two ABIs: add --target {architecture}-none-eabihf if the firmware is "
                f"built with -mfloat-abi=hard, and else --target {architecture}-none-eabi"
            )
        return _arm_core(architecture, "eabi", cpu)
    return None


def _may_have_options(architecture: str) -> bool:
    """Whether it has room for the DSP instructions and for a float unit."""
    return architecture not in (*_BASELINE_ARMS, "thumbv7m")


def _arm_core(asked: str, abi: str, cpu: str | None) -> Core:
    if asked != "arm" and asked not in _ARM_CORES:
        raise InputError(f"there is no architecture {asked!r}; choose {', '.join(_ARM_CORES)}")
    if cpu is None and asked != "arm":
        cpu = _ARM_CORES[asked][0] + _NO_DSP * (asked == "thumbv8m.main")
    name = (cpu or "").removesuffix(_NO_DSP)
    if cpu is None or name not in _ARCHITECTURES:
        known = ", ".join(_ARM_CORES.get(asked, _ARCHITECTURES))
        raise InputError(f"for {asked}-none-{abi}, --cpu must be one of {known}")
    architecture = _ARCHITECTURES[name]
    if asked not in ("arm", architecture, architecture.replace("8.1", "8")):
        raise InputError(f"{name} is no {asked} core: use --target {architecture}-none-eabi")
    if abi == "eabihf" and not _may_have_options(architecture):
        raise InputError(f"{name} has no float unit: use --target {architecture}-none-eabi")
    is_baseline = architecture in _BASELINE_ARMS
    # Doubles and vectors are options that many chips leave out.
    features, missing = {"strict-align"} if is_baseline else set(), {"fp64", "mve"}
    (features if _may_have_options(architecture) and cpu == name else missing).add("dsp")
    if abi == "eabi":
        features.add("soft-float")
        missing.add("fpregs")
    unit = replace(_UNIT, registers=8 if is_baseline else 14, converts_halves=abi == "eabihf")
    triple = f"{architecture}-unknown-none-{abi}"
    return Core(triple, cpu, frozenset(features), unit, frozenset(missing), name)


def _riscv_core(cpu: str) -> Core:
    match = _RISCV_NAME.fullmatch(cpu)
    if match is None or not set(extensions := match[3].split("_")[1:]) <= set(_RISCV_EXTENSIONS):
        raise InputError(
            f"{cpu!r} is no instruction set such as rv32imc or rv32imafc_zbb: after rv32i or rv32e "
            f"may come m, a, f, d and c, and then any of _{', _'.join(_RISCV_EXTENSIONS)}"
        )
    letters = set(match[1].replace("g", "imafd") + match[2]) - {"i"}
    suffix = next((letter for letter in "edf" if letter in letters), "")
    if suffix == "e" and "d" in letters:
        raise InputError(f"{cpu} has no ABI: rv32e cannot go with d")
    unit = replace(_UNIT, registers=12 if "e" in letters else 28)
    features = frozenset([*letters, *extensions])
    abi = f"ilp32{suffix}"
    return Core("riscv32-unknown-elf", cpu, features, unit, frozenset(), "generic-rv32", abi)
