"""Arm's features, from the lines that real boards have in /proc/cpuinfo."""

import llvmlite.binding as llvm
import pytest

from tflower_compiler.cpu import targets
from tflower_runtime import host_features, saved_code
from tflower_runtime.saved_code import Processor

# Linux's names for the bits of AT_HWCAP and AT_HWCAP2, in their order.
BITS = {
    16: "fp asimd evtstrm aes pmull sha1 sha2 crc32 atomics fphp asimdhp cpuid asimdrdm jscvt fcma "
    "lrcpc dcpop sha3 sm3 sm4 asimddp sha512 sve asimdfhm dit uscat ilrcpc flagm ssbs sb paca pacg",
    26: "dcpodp sve2 sveaes svepmull svebitperm svesha3 svesm4 flagm2 frint svei8mm svef32mm "
    "svef64mm svebf16 i8mm bf16 dgh rng bti",
}
COMMON = "fp asimd evtstrm aes pmull sha1 sha2 crc32 atomics fphp asimdhp cpuid asimdrdm"
NEWER = (
    f"{COMMON} jscvt fcma lrcpc dcpop sha3 sm3 sm4 asimddp sha512 asimdfhm dit uscat ilrcpc flagm"
)
BOARDS = {
    "Raspberry Pi 4": "fp asimd evtstrm crc32 cpuid",
    "Raspberry Pi 5": f"{COMMON} lrcpc dcpop asimddp",
    "Graviton 2": f"{COMMON} lrcpc dcpop asimddp ssbs",
    "Graviton 3": f"{NEWER} sve ssbs paca pacg dcpodp svei8mm svebf16 i8mm bf16 dgh rng",
    "Axion": f"{NEWER} sve sb paca pacg dcpodp sve2 sveaes svepmull svebitperm svesha3 svesm4 "
    "flagm2 frint svei8mm svebf16 i8mm bf16 dgh rng bti",
}
PROCESSORS = ["generic", "cortex-a72", "cortex-a76", "neoverse-n1", "neoverse-v1", "neoverse-v2"]
"""Each needs all that the one before it does."""


@pytest.fixture
def become(monkeypatch):
    def board(name):
        flags = BOARDS[name].split()
        words = {
            kind: sum((flag in flags) << bit for bit, flag in enumerate(names.split()))
            for kind, names in BITS.items()
        }
        monkeypatch.setattr(host_features, "_auxiliary_value", words.__getitem__)
        monkeypatch.setattr(llvm, "get_process_triple", lambda: "aarch64-unknown-linux-gnu")
        monkeypatch.setattr(llvm, "get_host_cpu_features", lambda: {"crc": True})
        monkeypatch.setattr(llvm, "get_host_cpu_name", lambda: "neoverse-v2")
        for module in saved_code, targets:
            monkeypatch.setattr(module, "host_features", host_features.host_features.__wrapped__)
        monkeypatch.setattr(saved_code, "host_processor", uncached)

    uncached = saved_code.host_processor.__wrapped__
    return board


@pytest.mark.parametrize(("board", "runnable"), [*zip(BOARDS, [2, 4, 4, 5, 6], strict=True)])
def test_a_board_takes_the_code_that_it_can_run(become, board, runnable):
    needs = [targets.target_for("aarch64-linux-gnu", cpu).features for cpu in PROCESSORS]
    become(board)
    taken = [cpu for cpu, own in zip(PROCESSORS, needs) if Processor("aarch64", own).is_here]
    assert taken == PROCESSORS[:runnable]


@pytest.mark.parametrize("board", BOARDS)
def test_code_for_a_board_uses_what_it_has_whatever_its_name(become, board, capfd):
    become(board)
    target, flags = targets.host_target.__wrapped__(), BOARDS[board].split()
    assert target.unit.name == ("neon-dot" if "asimddp" in flags else "neon")
    assert ("sve2" in target.missing_features) == ("sve2" not in flags)
    adding = "define void @add(ptr %at) { atomicrmw add ptr %at, i32 1 monotonic ret void }"
    assembly = target.machine().emit_assembly(llvm.parse_assembly(adding))
    assert ("ldadd" in assembly) == ("atomics" in flags)
    assert capfd.readouterr().err == "", "LLVM knows each feature's name"
