"""Makes source graphs of StableHLO and TOSA whose shapes only a call settles."""

from __future__ import annotations

from tflower_compiler import ir
from tflower_compiler.host import Branch, Call, Functions, Host, Loop
from tflower_compiler.stablehlo import from_tosa, refine
from tflower_compiler.stablehlo.canonicalize import FOLDER
from tflower_compiler.stablehlo.expand.driver import LOWERED_FIRST
from tflower_runtime.errors import InvalidModelError

RULES = ir.Rules(
    refine.PATTERNS | from_tosa.PATTERNS | LOWERED_FIRST.without(["func.call"]),
    ("stablehlo",),
    FOLDER,
    keeps_types=True,
)
HOST = Host()
"""The host drives the control flow whose values change their shapes."""


def is_open(module: ir.Module) -> bool:
    """Whether a module that `importing.from_other_tools` has prepared needs `RULES`."""
    types = [x for function in ir.functions(module).values() for x in ir.argument_types(function)]
    types += [type_ for op in ir.walk(module) for type_ in op.types]
    is_refined = any(op.name in refine.PATTERNS for op in ir.walk(module))
    return is_refined or not all(type_.is_static for type_ in types)


@HOST.describes("func.call")
def _call(op: ir.Op, functions: Functions) -> Call:
    if op["callee"] not in functions:
        raise InvalidModelError(f"the function {op['callee']!r} is not defined")
    return Call(functions[op["callee"]].body.block)


@HOST.describes("tosa.cond_if", "xla.if")
def _if(op: ir.Op, functions: Functions) -> Branch:
    return Branch(op.blocks, lambda condition: 0 if condition.all() else 1)


@HOST.describes("xla.case")
def _case(op: ir.Op, functions: Functions) -> Branch:
    count = len(op.blocks)
    return Branch(op.blocks, lambda index: int(index) if 0 <= index < count else count - 1)


@HOST.describes("tosa.while_loop", "xla.while")
def _while(op: ir.Op, functions: Functions) -> Loop:
    condition, body = op.blocks
    return Loop(condition, body, lambda holds: bool(holds.all()))
