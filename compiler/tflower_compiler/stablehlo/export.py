"""Writes StableHLO for other compilers."""

from __future__ import annotations

from tflower_compiler import core, ir
from tflower_compiler.core.state import access_variables_once
from tflower_compiler.stablehlo.canonicalize import FOLDER
from tflower_compiler.stablehlo.capacities import without_capacities
from tflower_compiler.stablehlo.count_tests import add_status
from tflower_compiler.stablehlo.counted_loops import hoist_bounds
from tflower_compiler.stablehlo.dynamic_forms import StablehloSizes
from tflower_compiler.stablehlo.guesses import require_right_guesses
from tflower_compiler.stablehlo.passes import without_tosa
from tflower_compiler.stablehlo.portable import use_portable_forms
from tflower_compiler.stablehlo.portable_loops import use_portable_loops
from tflower_runtime.errors import UnsupportedError

_PORTABLE_DIALECTS = ("stablehlo", "ml_program", "func")

_KEPT = ("stablehlo.sort",)
"""Every consumer sorts. Few take all FFT lengths, complex functions or triangular solves."""
_FLOW_NOTE = """\
// A loop or a branch passes on an unknown size, and some tensor has several unknown dimensions.
// IREE 3.14 can then misplace a buffer, so compare its results.
"""
_STATUS_NOTE = """\
// Some sizes depend on data, so `main` has one more result, an i32. The others hold if it is 0.
// If not, it numbers a line at the end of the text, which says what this export cannot handle.
"""


def export_module(module: ir.Module) -> str:
    """The one public function of `module` as `main`, without checks. It may hold TOSA too."""
    exported, guesses = _prepared(module)
    text = _FLOW_NOTE * _is_risky(exported) + ir.print_module(exported, generic=True)
    if not guesses:
        return text
    lines = (f"// {number}: {message!a}\n" for number, message in enumerate(guesses, 1))
    return _STATUS_NOTE + text + "".join(lines)


def _is_risky(module: ir.Module) -> bool:
    """IREE takes the offset of a buffer for 0 if it cannot bound the size of the one before it."""
    ops = list(ir.walk(module))
    passed = (type_ for op in ops if op.name in core.CONTROL_FLOW for type_ in op.types)
    shapes = (type_.shape for op in ops for type_ in op.types)
    return not all(x.is_static for x in passed) and any(x.count(ir.UNKNOWN) > 1 for x in shapes)


def _prepared(module: ir.Module) -> tuple[ir.Module, list[str]]:
    """Where sizes depend on data, it also lists the guesses that the last result tells of."""
    has_counts = any(map(ir.counts_of, ir.functions(module).values()))
    if has_counts:
        module = without_tosa(module)
        [function] = filter(ir.is_public, ir.functions(module).values())
        variables = [op.clone() for op in ir.declarations(module)]
        module = ir.make_module([*variables, without_capacities(function)])
    else:
        require_right_guesses(module)
    # IREE cannot sort a tensor of unknown size.
    is_sized = any(map(ir.scope_of, ir.functions(module).values()))
    exported = FOLDER.expand(
        without_tosa(module), () if is_sized else _KEPT, keeps_compression=True
    )
    [function] = ir.functions(exported).values()
    function.sym_name = "main"
    for op in list(ir.walk(function)):
        if op.name == core.CHECK and op.parent and not (has_counts and op.get("is_guess")):
            op.parent.erase_op(op)
    access_variables_once(exported)
    use_portable_forms(function)
    hoist_bounds(function)
    guesses = add_status(exported, function) if has_counts else []
    function.attributes.clear()
    use_portable_loops(function)
    StablehloSizes().write(function)
    ir.remove_dead_ops(function.body.block)
    _require_portable(function)
    used = {op["global"] for op in ir.walk(function) if "global" in op.attributes}
    for declaration in ir.declarations(exported):
        if declaration["sym_name"] not in used:
            exported.body.block.erase_op(declaration)
    return exported, guesses


def _require_portable(function: ir.Function) -> None:
    ops = list(ir.walk(function))
    foreign = [op for op in ops if op.name.partition(".")[0] not in _PORTABLE_DIALECTS]
    if foreign:
        raise ir.unsupported_error(ir.Failure(op.name, op.node, "not StableHLO") for op in foreign)
    types = [*ir.argument_types(function), *(type_ for op in ops for type_ in op.types)]
    if any(type_.dtype == ir.STRING for type_ in types):
        raise UnsupportedError("StableHLO has no strings")
