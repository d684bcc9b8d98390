"""Writes StableHLO for other compilers."""

from __future__ import annotations

from xdsl.dialects.builtin import StringAttr

from tflower_compiler import core, ir
from tflower_compiler.core.state import access_variables_once
from tflower_compiler.stablehlo.canonicalize import FOLDER
from tflower_compiler.stablehlo.counted_loops import counting_tests
from tflower_compiler.stablehlo.dynamic_forms import StablehloSizes
from tflower_compiler.stablehlo.guesses import require_right_guesses
from tflower_compiler.stablehlo.passes import without_tosa
from tflower_compiler.stablehlo.portable import use_portable_forms
from tflower_runtime.errors import UnsupportedError

_PORTABLE_DIALECTS = ("stablehlo", "ml_program", "func")

_KEPT = ("stablehlo.sort",)
"""Every consumer sorts. Few take all FFT lengths, complex functions or triangular solves."""
_LOOP_NOTE = (
    "// A loop that does not merely count carries an unknown size. IREE can miscompile that.\n"
)


def export_module(module: ir.Module) -> str:
    """The text of `prepare_for_export(module)`, in the generic syntax."""
    exported = prepare_for_export(module)
    loops = (op for op in ir.walk(exported) if op.name == "stablehlo.while")
    is_risky = any(
        not counting_tests(op) and not all(x.is_static for x in op.types) for op in loops
    )
    return _LOOP_NOTE * is_risky + ir.print_module(exported, generic=True)


def prepare_for_export(module: ir.Module) -> ir.Module:
    """The one public function of `module` as `main`, without checks. It may hold TOSA too."""
    require_right_guesses(module)
    # IREE cannot sort a tensor of unknown size.
    is_sized = any(map(ir.scope_of, ir.functions(module).values()))
    exported = FOLDER.expand(
        without_tosa(module), () if is_sized else _KEPT, keeps_compression=True
    )
    [function] = ir.functions(exported).values()
    function.sym_name = StringAttr("main")
    for op in list(ir.walk(function)):
        if op.name == core.CHECK and op.parent:
            op.parent.erase_op(op)
    access_variables_once(exported)
    function.attributes.clear()
    use_portable_forms(function)
    StablehloSizes().write(function)
    ir.remove_dead_ops(function.body.block)
    _require_portable(function)
    used = {op["global"] for op in ir.walk(function) if "global" in op.attributes}
    for declaration in ir.declarations(exported):
        if declaration["sym_name"] not in used:
            exported.body.block.erase_op(declaration)
    return exported


def _require_portable(function: ir.Function) -> None:
    ops = list(ir.walk(function))
    foreign = [op for op in ops if op.name.partition(".")[0] not in _PORTABLE_DIALECTS]
    if foreign:
        raise ir.unsupported_error(ir.Failure(op.name, op.node, "not StableHLO") for op in foreign)
    types = [*ir.argument_types(function), *(type_ for op in ops for type_ in op.types)]
    if any(type_.dtype == ir.STRING for type_ in types):
        raise UnsupportedError("StableHLO has no strings")
