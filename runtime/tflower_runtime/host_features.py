"""Which instructions this machine's processor has, by LLVM's names for them."""

from __future__ import annotations

import ctypes
import functools

import llvmlite.binding as llvm

from tflower_runtime.host import IS_LINUX

_AT_HWCAP, _AT_HWCAP2 = 16, 26

ARM_FEATURES = {
    _AT_HWCAP: {
        "neon": 1,
        "lse": 8,
        "fullfp16": 10,
        "rdm": 12,
        "complxnum": 14,
        "rcpc": 15,
        "sha3": 17,
        "dotprod": 20,
        "sve": 22,
        "fp16fml": 23,
        "rcpc-immo": 26,
        "cmpbr": 33,
        "fprcvt": 34,
    },
    _AT_HWCAP2: {
        "sve2": 1,
        "fptoint": 8,
        "i8mm": 13,
        "bf16": 14,
        "cssc": 34,
        "sve2p1": 36,
        "mops": 43,
        "sve-b16b16": 45,
        "rcpc3": 46,
        "faminmax": 50,
    },
}
"""Those of 64-bit Arm whose instructions LLVM picks by itself or that we ask it for.

Each has its bit in a word of `getauxval`, from Linux's <asm/hwcap.h>.
"""


def _auxiliary_value(kind: int) -> int:
    getauxval = ctypes.CFUNCTYPE(ctypes.c_ulong, ctypes.c_ulong)(("getauxval", ctypes.CDLL(None)))
    return int(getauxval(kind))


@functools.cache
def host_features() -> dict[str, bool]:
    """Whether it has each feature that can be told. A system that runs no code tells of none."""
    if not IS_LINUX:
        return {}
    if not llvm.get_process_triple().startswith("aarch64"):
        return dict(llvm.get_host_cpu_features())
    # LLVM looks for only a few of them in /proc/cpuinfo, and may find none. Saved code names those.
    try:
        features = dict(llvm.get_host_cpu_features())
    except RuntimeError:
        features = {}
    for kind, bits in ARM_FEATURES.items():
        word = _auxiliary_value(kind)
        features |= {name: bool(word >> bit & 1) for name, bit in bits.items()}
    return features
