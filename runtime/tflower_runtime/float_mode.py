"""The processor's float mode: how it rounds, and whether it takes subnormal numbers for zero.

Each thread has its own. Compiled code sets it for a call, and gives the caller's back afterwards.
"""

from __future__ import annotations

from typing import NamedTuple

GET = "tflower_get_float_mode"
"""`i64()`"""
SET = "tflower_set_float_mode"
"""`void(i64)`"""


class _Register(NamedTuple):
    """The register that holds the mode, with LLVM IR that reads it into `%mode` and writes that."""

    declarations: str
    read: str
    write: str
    standard: int
    """IEEE 754's default: rounds to nearest, keeps subnormals and never traps."""
    flush_bits: int


_REGISTERS = {
    # MXCSR. The six flags of past exceptions start out set, since raising one is slow on Intel.
    "x86_64": _Register(
        "declare void @llvm.x86.sse.stmxcsr(ptr)\ndeclare void @llvm.x86.sse.ldmxcsr(ptr)",
        """%at = alloca i32
        call void @llvm.x86.sse.stmxcsr(ptr %at)
        %bits = load i32, ptr %at
        %mode = zext i32 %bits to i64""",
        """%at = alloca i32
        %bits = trunc i64 %mode to i32
        store i32 %bits, ptr %at
        call void @llvm.x86.sse.ldmxcsr(ptr %at)""",
        standard=0x1FBF,
        flush_bits=1 << 15 | 1 << 6,
    ),
    # FPCR.
    "aarch64": _Register(
        "declare i64 @llvm.aarch64.get.fpcr()\ndeclare void @llvm.aarch64.set.fpcr(i64)",
        "%mode = call i64 @llvm.aarch64.get.fpcr()",
        "call void @llvm.aarch64.set.fpcr(i64 %mode)",
        standard=0,
        flush_bits=1 << 24,
    ),
}
_REGISTERS["arm64"] = _REGISTERS["aarch64"]  # Apple's name for it.
_NO_REGISTER = _Register("", "%mode = add i64 0, 0", "", standard=0, flush_bits=0)
"""TensorFlow flushes nothing on other architectures either."""


def _register_of(triple: str) -> _Register:
    return _REGISTERS.get(triple.partition("-")[0], _NO_REGISTER)


def mode_for(triple: str, flushes_subnormals: bool) -> int:
    register = _register_of(triple)
    return register.standard | register.flush_bits * flushes_subnormals


def functions_text(triple: str, linkage: str = "") -> str:
    """LLVM IR that defines `GET` and `SET`."""
    register = _register_of(triple)
    return f"""
{register.declarations}
define {linkage} i64 @{GET}() nounwind {{
{register.read}
ret i64 %mode
}}
define {linkage} void @{SET}(i64 %mode) nounwind {{
{register.write}
ret void
}}
"""
