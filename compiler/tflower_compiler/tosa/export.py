"""Writes TOSA that other tools accept: version 1.0, unless a size is unknown."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from xdsl.rewriter import Rewriter

from tflower_compiler import core, ir
from tflower_compiler.core.lowering import call as inline_call
from tflower_compiler.core.state import access_variables_once
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.guesses import require_right_guesses
from tflower_compiler.tosa import approximations, legalize, variables
from tflower_compiler.tosa import ops as tosa
from tflower_compiler.tosa.canonicalize import FOLDER
from tflower_compiler.tosa.captures import isolate_regions
from tflower_compiler.tosa.dynamic_forms import TosaSizes
from tflower_compiler.tosa.from_stablehlo.complex_numbers import as_pairs, pairs_type
from tflower_compiler.tosa.from_stablehlo.narrowing import WIDE
from tflower_runtime.errors import UnsupportedError

__all__ = ["as_exported", "export_module", "exported_type", "from_exported", "prepare_for_export"]

_PATTERNS = approximations.PATTERNS | ir.Patterns()
_RULES = ir.Rules(_PATTERNS, legal_dialects=("tosa",), folder=FOLDER)

_SIGNLESS: dict[np.dtype, np.dtype] = {
    np.dtype(np.uint8): np.dtype(np.int8),
    np.dtype(np.uint16): np.dtype(np.int16),
}


_FIRST_STEPS = ir.Patterns()
"""What only a check needs must be gone before anything is refused for it."""

_FIRST_STEPS.lowers("func.call")(inline_call)


@_FIRST_STEPS.lowers(core.CHECK)
def drop_check(condition: Any) -> None:
    pass


@_FIRST_STEPS.lowers("arith.constant")
def constant(*, value: np.ndarray) -> ir.Value:
    return hlo.constant(value)


@_PATTERNS.lowers("tosa.concat")
def concat(*parts: Any, op: ir.Op) -> tosa.Value:
    """Arm's validator holds a concatenation of i16 to be TOSA 1.1."""
    [result] = op.types
    dtype = np.dtype(np.int32) if result.dtype == np.int16 else result.dtype
    wide = [tosa.cast(part, dtype) for part in approximations.ranked(*parts)]
    joined = ir.emit_unconverted(op.name, wide, ir.Type(result.shape, dtype), **op.attribute_values)
    return tosa.cast(joined, result.dtype)


@_PATTERNS.lowers("tosa.resize")
def resize(*operands: Any, mode: ir.Case, op: ir.Op) -> ir.Value:
    """Without `tosa.LOCAL_SAMPLES`."""
    return ir.emit_unconverted(op.name, operands, op.types[0], mode=mode)


@_PATTERNS.lowers("tosa.transpose")
def transpose(x: Any, *, perms: Iterable[int], op: ir.Op) -> ir.Value:
    """TOSA wants i32 here, whatever a file had."""
    return ir.emit_unconverted(op.name, [x], op.types[0], perms=ir.Int32s(perms))


@_PATTERNS.lowers("tosa.pow")
def power(x: Any, y: Any, *, op: ir.Op) -> tosa.Value:
    """C's `pow` of finite numbers. TOSA's is not defined below zero, nor for 0 ** y if y <= 0."""
    x, y = approximations.ranked(x, y)
    is_zero = tosa.equal(x, 0)
    base = tosa.select(is_zero, 1, abs(x)) if x.constant is None or x.constant.min() <= 0 else x
    size = tosa.Value(ir.emit_unconverted(op.name, [base, y], op.types[0]).ssa)
    if base is x:
        return size
    ones = tosa.constant(1, y.dtype)
    is_whole, is_even = (tosa.equal(tosa.floor(part), part) for part in (y, y * 0.5))
    signs = tosa.select(is_whole, tosa.select(is_even, ones, -1), np.nan)
    of_zero = tosa.select(y > 0, 0, tosa.select(y < 0, np.inf, ones))
    is_turned = is_whole & ~is_even & (tosa.reciprocal(x) < 0)
    of_zero = tosa.select(is_turned, -of_zero, of_zero)
    return size * tosa.select(is_zero, of_zero, tosa.select(x < 0, signs, 1))


@ir.register_pass("tosa-prepare-for-export")
def prepare_for_export(module: ir.Module) -> ir.Module:
    """Leave plain TOSA: no StableHLO, op of our own, call, unsigned type or captured value."""
    return _made_plain(_lowered(module))


def _lowered(module: ir.Module) -> ir.Module:
    require_right_guesses(module)
    dialects = {op.name.partition(".")[0] for op in ir.walk(module)} | {"stablehlo"}
    rules = ir.Rules(_FIRST_STEPS, dialects)
    inlined = ir.convert_module(module, rules, partial=True, selects=ir.is_public)
    if ir.declarations(inlined):
        # What a pass has left may hide accesses, or take a variable in a type that is not its own.
        if dialects.isdisjoint(["tf", "tfl"]):
            access_variables_once(inlined)
        inlined = ir.convert_module(inlined, ir.Rules(variables.IN_BYTES, dialects), partial=True)
    for function in ir.functions(inlined).values():
        _remove_idle_control_flow(function)
    functions = [
        legalize.lower_stablehlo(function, module, narrows_ends=True)
        for function in ir.functions(inlined).values()
    ]
    return ir.make_module([*(op.clone() for op in ir.declarations(module)), *functions])


def _remove_idle_control_flow(function: ir.Function) -> None:
    """A branch that held only checks has no result, which Arm's reference model does not take."""
    for op in reversed(list(ir.walk(function))):
        inner = (each for block in op.blocks for each in ir.body_ops(block))
        if op.regions and not op.results and not any(each.has_effects for each in inner):
            Rewriter.erase_op(op)


def _made_plain(module: ir.Module) -> ir.Module:
    prepared = ir.convert_module(module, _RULES, partial=True)
    for function in ir.functions(prepared).values():
        TosaSizes().write(function)
    variables.to_tosa(prepared)
    _make_signless(prepared)
    for function in ir.functions(prepared).values():
        isolate_regions(function.body.block)
        ir.remove_dead_ops(function.body.block)
        _name_results(function.body.block)
    return prepared


def _name_results(block: ir.Block) -> None:
    """TOSA's flatbuffers give a tensor one name, so each result needs a tensor of its own."""
    end, taken = ir.terminator(block), set[ir.SSAValue](block.args)
    for position, result in enumerate(end.operands):
        if result in taken:
            copy = ir.make_op("tosa.identity", [result], [ir.type_of(result)])
            block.insert_op_before(copy, end)
            end.operands[position] = copy.results[0]
        taken.add(result)


def _make_signless(module: ir.Module) -> None:
    """The bits stay. The rescales at both ends say that they are unsigned."""
    for op in module.walk():
        arguments = [
            value for region in op.regions for block in region.blocks for value in block.args
        ]
        for value in [*op.results, *arguments]:
            type_ = ir.type_of(value)
            if type_.dtype in _SIGNLESS:
                signless = ir.Type(type_.shape_if_ranked, _SIGNLESS[type_.dtype])
                Rewriter.replace_value_with_new_type(value, signless)
        for name, item in ir.attributes_of(op).items():
            if isinstance(item, np.ndarray) and item.dtype in _SIGNLESS:
                ir.set_attribute(op, name, item.view(_SIGNLESS[item.dtype]))
            elif isinstance(item, np.dtype):
                ir.set_attribute(op, name, _SIGNLESS.get(item, item))


def export_module(module: ir.Module, source_ops: Mapping[str, str] | None = None) -> str:
    """The one public function of `module` as `main`, in the generic syntax and without checks.

    Comments at the top name the nodes whose results may differ from ours, and say by how much.
    `source_ops` gives the op of each node, for a refusal to list instead of what they became.
    """
    lowered = _lowered(module)
    _refuse(lowered, legalize.why_not, source_ops or {})
    exported = _made_plain(lowered)
    _refuse(exported, _why_foreign, source_ops or {})
    [function] = ir.functions(exported).values()
    function.sym_name = "main"
    function.attributes.clear()
    for type_ in [*ir.argument_types(function), *ir.result_types(function)]:
        if reason := tosa.why_not("func.func", [type_], []):
            raise UnsupportedError(f"an input or output is {type_}, but {reason}")
    lines = [*_differences(module, lowered), *_changed_ends(module)]
    if not all(type_.is_static for type_ in ir.argument_types(function)):
        lines.append("Unknown sizes need TOSA 1.1, with the extension `shape`.")
    notes = "".join(f"// {line}\n" for line in lines)
    return notes + ir.print_module(exported, generic=True)


def exported_type(type_: ir.Type) -> ir.Type:
    """What an export has for an input or an output of `type_`."""
    if type_.dtype == np.complex64:
        return pairs_type(type_)
    dtype = np.int32 if type_.dtype in WIDE else _SIGNLESS.get(type_.dtype, type_.dtype)
    return ir.Type(type_.shape, dtype)


def as_exported(array: np.ndarray) -> np.ndarray:
    """A copy of an input, as the export takes it."""
    if array.dtype == np.complex64:
        return np.ascontiguousarray(as_pairs(array))
    converted = array.astype(exported_type(ir.Type.of(array)).dtype, order="C")
    if array.dtype in WIDE and not np.array_equal(converted, array):
        raise UnsupportedError(f"TOSA has no {array.dtype}, and an input does not fit in int32")
    return converted


def from_exported(array: np.ndarray, type_: ir.Type) -> np.ndarray:
    """An output of the export, as `type_`."""
    if type_.dtype == np.complex64:
        array = np.ascontiguousarray(array, np.float32).view(type_.dtype)
    return np.asarray(array.astype(type_.dtype).reshape(type_.shape))


def _refuse(
    module: ir.Module, why_not: Callable[[ir.Op], str | None], source_ops: Mapping[str, str]
) -> None:
    """Constants are listed only if nothing else is, since they are rarely the cause."""
    ops = [op for function in ir.functions(module).values() for op in ir.walk(function)]
    refused = [(op, reason) for op in ops if (reason := why_not(op))]
    reasons: dict[tuple[str, str], str] = {}
    for op, reason in [pair for pair in refused if pair[0].constant is None] or refused:
        reasons.setdefault((source_ops.get(op.node, op.name), op.node), reason)
    if reasons:
        raise ir.unsupported_error(ir.Failure(*place, reason) for place, reason in reasons.items())


def _why_foreign(op: ir.Op) -> str | None:
    if op.next_op is not None and not op.name.startswith("tosa."):
        return "TOSA cannot express it"
    return legalize.why_not(op)


def _differences(*modules: ir.Module) -> Iterator[str]:
    ops = [op for module in modules for op in ir.walk(module)]
    for names, difference in approximations.DIFFERENCES.items():
        nodes = list(dict.fromkeys(op.node for op in ops if op.name in names))
        if nodes:
            yield from textwrap.wrap(difference, 97)
        yield from (f"  {node!a}" for node in nodes if node)


def _changed_ends(module: ir.Module) -> Iterator[str]:
    [function] = filter(ir.is_public, ir.functions(module).values())
    for kind, types in (
        ("Input", ir.argument_types(function)),
        ("Output", ir.result_types(function)),
    ):
        for number, type_ in enumerate(types):
            if type_.dtype == np.complex64:
                yield f"{kind} {number} has a last axis for its real and imaginary parts."
            elif type_.dtype in WIDE and type_.special is None:
                verb = "must" if kind == "Input" else "all"
                yield f"{kind} {number} is i32 here, and its {type_.dtype} values {verb} fit."
    used = {op["global"] for op in ir.walk(module) if "global" in op.attributes}
    for name, value in ir.variables.initial_values(module).items():
        if name in used and variables.is_in_bytes(value.dtype):
            yield f"The variable {name!a} has a row of bytes for each of its {value.dtype} values."
