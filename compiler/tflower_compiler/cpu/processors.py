"""Asks LLVM which processors it knows, and what each can do.

LLVM answers only on standard error, and ends the process over a processor that it dislikes. So
the questions are put by a child process, which runs this file and imports nothing of tflower's.
"""

from __future__ import annotations

import difflib
import re
import sys
from collections.abc import Collection, Sequence

import llvmlite.binding as llvm


def features_of(triple: str, cpu: str, candidates: Collection[str]) -> frozenset[str]:
    """Those of `candidates` that `cpu` has. Raises LookupError if `triple` has no such one."""
    import subprocess

    command = [sys.executable, "-P", __file__, triple, *sorted(candidates)]
    child = subprocess.run(command, input=ascii(cpu)[1:-1], capture_output=True, text=True)
    known = re.findall(r"^ +(\S+) +- Select the \S+ processor", child.stderr, re.MULTILINE)
    if not known:
        raise RuntimeError(f"LLVM did not list its processors: {child.stderr}")
    if cpu not in known:
        similar = difflib.get_close_matches(cpu.lower(), known)
        hint = f"did you mean {' or '.join(similar)}?" if similar else f"it has {', '.join(known)}"
        raise LookupError(f"LLVM knows no processor {cpu!r} for {triple}; {hint}")
    if child.returncode:
        raise LookupError(f"the processor {cpu!r} cannot run code for {triple}")
    return frozenset(child.stdout.split())


def _probe(triple: str, cpu: str, candidates: Sequence[str]) -> list[str]:
    """LLVM inlines a function that asks for a feature only into a caller that has it."""
    machine = llvm.Target.from_triple(triple).create_target_machine(cpu)
    lines = [f'target triple = "{triple}"']
    for number, feature in enumerate(candidates):
        body = "store volatile i8 0, ptr %byte ret void"
        lines += [
            f'define void @asks{number}(ptr %byte) "target-features"="+{feature}" {{ {body} }}',
            f"define void @calls{number}(ptr %to) {{ call void @asks{number}(ptr %to) ret void }}",
        ]
    module = llvm.parse_assembly("\n".join(lines))
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=1))
    builder.getModulePassManager().run(module, builder)
    text = str(module)
    return [
        name for number, name in enumerate(candidates) if f"call void @asks{number}(" not in text
    ]


if __name__ == "__main__":
    llvm.initialize_all_targets()
    llvm.Target.from_triple(sys.argv[1]).create_target_machine("help")
    print(*_probe(sys.argv[1], sys.stdin.read(), sys.argv[2:]))
