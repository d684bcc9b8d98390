"""Writes StableHLO for other compilers."""

from __future__ import annotations

from xdsl.dialects.builtin import StringAttr

from tflower_compiler import core, ir
from tflower_compiler.stablehlo.canonicalize import FOLDER
from tflower_runtime.errors import UnsupportedError

_PORTABLE_DIALECTS = ("stablehlo", "ml_program", "func")

_KEPT = ("stablehlo.sort",)
"""Every consumer sorts. Few take all FFT lengths, complex functions or triangular solves."""


def export_module(module: ir.Module) -> str:
    """The one public function of `module` as `main`, in the generic syntax and without checks."""
    exported = FOLDER.expand(module, _KEPT)
    [function] = ir.functions(exported).values()
    function.sym_name = StringAttr("main")
    function.attributes.clear()
    for op in list(ir.walk(function)):
        if op.name == core.CHECK and op.parent:
            op.parent.erase_op(op)
    ir.remove_dead_ops(function.body.block)
    _require_portable(function)
    used = {op["global"] for op in ir.walk(function) if "global" in op.attributes}
    for declaration in ir.declarations(exported):
        if declaration["sym_name"] not in used:
            exported.body.block.erase_op(declaration)
    return ir.print_module(exported, generic=True)


def _require_portable(function: ir.Function) -> None:
    ops = list(ir.walk(function))
    foreign = [op for op in ops if op.name.partition(".")[0] not in _PORTABLE_DIALECTS]
    if foreign:
        raise ir.unsupported_error(ir.Failure(op.name, op.node, "not StableHLO") for op in foreign)
    types = [*ir.argument_types(function), *(type_ for op in ops for type_ in op.types)]
    if any(type_.dtype == ir.STRING for type_ in types):
        raise UnsupportedError("StableHLO has no strings")
