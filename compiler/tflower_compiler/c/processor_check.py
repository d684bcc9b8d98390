"""Writes `@can_run`, which tells whether this processor has all that an export's code may use.

The tables hold the features whose instructions LLVM picks by itself or that we ask it for. Others,
such as AES or RDRAND, are often hidden from virtual machines that can run the code all the same.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from tflower_compiler.cpu.processors import features_of
from tflower_compiler.cpu.targets import Target
from tflower_runtime.host_features import ARM_FEATURES

BASELINES = {
    "x86_64": '"target-cpu"="x86-64" "target-features"="+sse2"',
    "aarch64": '"target-cpu"="generic" "target-features"="+neon"',
}
"""The attributes of a function that runs on any processor of an architecture."""


class _Test(NamedTuple):
    """Passes if the bits `mask` of what `call` returns make a number of at least `least`."""

    call: str
    mask: int
    least: int


def _bits(call: str, mask: int) -> _Test:
    return _Test(call, mask, mask)


def _cpuid(leaf: int, subleaf: int, register: str) -> str:
    return f"@cpuid(i32 {leaf}, i32 {subleaf}, i32 {'abcd'.index(register)})"


def _rows(call: str, bits: dict[str, int], *needs: _Test) -> dict[str, list[_Test]]:
    return {feature: [_bits(call, 1 << bit), *needs] for feature, bit in bits.items()}


# The registers that the operating system must save, as bits of XCR0.
_YMM, _ZMM, _APX = (_bits("@saved_registers()", mask) for mask in (0x6, 0xE6, 1 << 19))
_APX_PARTS = "ccmp", "cf", "egpr", "ndd", "nf", "ppx", "push2pop2", "zu"

# The bits are those of CPUID in Intel's and AMD's manuals.
_X86 = {
    **_rows(_cpuid(1, 0, "c"), {"sse3": 0, "ssse3": 9, "sse4.1": 19, "sse4.2": 20}),
    **_rows(_cpuid(1, 0, "c"), {"movbe": 22, "popcnt": 23}),
    **_rows(_cpuid(1, 0, "c"), {"fma": 12, "avx": 28, "f16c": 29}, _YMM),
    **_rows(_cpuid(7, 0, "b"), {"bmi": 3, "bmi2": 8}),
    **_rows(_cpuid(7, 0, "b"), {"avx2": 5}, _YMM),
    **_rows(_cpuid(7, 0, "b"), {"avx512f": 16, "avx512dq": 17, "avx512ifma": 21}, _ZMM),
    **_rows(_cpuid(7, 0, "b"), {"avx512cd": 28, "avx512bw": 30, "avx512vl": 31}, _ZMM),
    **_rows(_cpuid(7, 0, "c"), {"gfni": 8}),
    **_rows(_cpuid(7, 0, "c"), {"avx512vbmi": 1, "avx512vbmi2": 6, "avx512vnni": 11}, _ZMM),
    **_rows(_cpuid(7, 0, "c"), {"avx512bitalg": 12, "avx512vpopcntdq": 14}, _ZMM),
    **_rows(_cpuid(7, 0, "d"), {"avx512fp16": 23}, _ZMM),
    **_rows(_cpuid(7, 1, "a"), {"avxvnni": 4, "avxifma": 23}, _YMM),
    **_rows(_cpuid(7, 1, "a"), {"avx512bf16": 5}, _ZMM),
    **_rows(_cpuid(7, 1, "d"), {"avxvnniint8": 4, "avxneconvert": 5, "avxvnniint16": 10}, _YMM),
    **_rows(_cpuid(7, 1, "d"), {"avx10.2": 19}, _ZMM, _Test(_cpuid(0x24, 0, "b"), 0xFF, 2)),
    **_rows(_cpuid(7, 1, "d"), dict.fromkeys(_APX_PARTS, 21), _APX),
    **_rows(_cpuid(0x8000_0001, 0, "c"), {"lzcnt": 5, "sse4a": 6, "tbm": 21}),
    **_rows(_cpuid(0x8000_0001, 0, "c"), {"xop": 11, "fma4": 16}, _YMM),
}
_X86_FUNCTIONS = r"""
declare i64 @llvm.x86.xgetbv(i32)

; LLVM has no intrinsic for CPUID, and llvmlite assembles only for the machine that it runs on:
;   push rbx; mov r8, rdx; mov eax, edi; mov ecx, esi; cpuid
;   mov [r8], eax; mov [r8+4], ebx; mov [r8+8], ecx; mov [r8+12], edx; pop rbx; ret
define internal void @store_cpuid(i32 %leaf, i32 %subleaf, ptr %registers) naked noinline #0
  prologue <{[10 x i8], [17 x i8]}> <{
    [10 x i8] c"\53\49\89\D0\89\F8\89\F1\0F\A2",
    [17 x i8] c"\41\89\00\41\89\58\04\41\89\48\08\41\89\50\0C\5B\C3"}> {
  unreachable
}

; A register of CPUID, or 0 for a leaf that the processor does not have.
define internal i64 @cpuid(i32 %leaf, i32 %subleaf, i32 %register) #0 {
  %registers = alloca [4 x i32]
  %group = and i32 %leaf, u0x80000000
  call void @store_cpuid(i32 %group, i32 0, ptr %registers)
  %highest = load i32, ptr %registers
  call void @store_cpuid(i32 %leaf, i32 %subleaf, ptr %registers)
  %chosen_at = getelementptr i32, ptr %registers, i32 %register
  %chosen = load i32, ptr %chosen_at
  %wide = zext i32 %chosen to i64
  %has_leaf = icmp ule i32 %leaf, %highest
  %bits = select i1 %has_leaf, i64 %wide, i64 0
  ret i64 %bits
}

; XCR0, or 0 without OSXSAVE, where reading it is itself an illegal instruction.
define internal i64 @saved_registers() #0 {
  %features = call i64 @cpuid(i32 1, i32 0, i32 2)
  %osxsave = and i64 %features, u0x8000000
  %may_ask = icmp ne i64 %osxsave, 0
  br i1 %may_ask, label %ask, label %none
ask:
  %bits = call i64 @llvm.x86.xgetbv(i32 0)
  ret i64 %bits
none:
  ret i64 0
}
"""

_ARM = {
    feature: tests
    for kind, bits in ARM_FEATURES.items()
    for feature, tests in _rows(f"@getauxval(i64 {kind})", bits).items()
}
_ARM_FUNCTIONS = "declare i64 @getauxval(i64)"


def check_text(target: Target) -> str:
    """LLVM IR in which `#0` stands for the architecture's baseline."""
    is_x86 = target.architecture == "x86_64"
    table, functions = (_X86, _X86_FUNCTIONS) if is_x86 else (_ARM, _ARM_FUNCTIONS)
    tests: dict[str, list[_Test]] = {}
    for feature in sorted(_features(target, table)):
        for test in table[feature]:
            tests.setdefault(test.call, []).append(test)
    lines, passed = ["define internal i1 @can_run() #0 {"], "true"
    # CPUID takes tens of microseconds in a virtual machine, so each word is read once.
    for word, (call, group) in enumerate(tests.items()):
        lines.append(f"%word{word} = call i64 {call}")
        for _, mask, least in dict.fromkeys(group):
            step = len(lines)
            lines += [
                f"%bits{step} = and i64 %word{word}, {mask}",
                f"%has{step} = icmp uge i64 %bits{step}, {least}",
                f"%passed{step} = and i1 {passed}, %has{step}",
            ]
            passed = f"%passed{step}"
    return "\n".join([functions, *lines, f"ret i1 {passed}", "}"])


def _features(target: Target, candidates: Iterable[str]) -> frozenset[str]:
    """A target lists only some of the features that the name of its processor switches on."""
    unknown = set(candidates) - target.features - target.missing_features
    implied = features_of(target.triple, target.cpu, unknown) if unknown else frozenset()
    return target.features.intersection(candidates) | implied
