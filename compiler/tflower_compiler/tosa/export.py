"""Writes TOSA that other tools accept: version 1.0, unless a size is unknown."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from xdsl.dialects.builtin import StringAttr
from xdsl.rewriter import Rewriter

from tflower_compiler import core, ir
from tflower_compiler.core.lowering import call as inline_call
from tflower_compiler.tosa import approximations, variables
from tflower_compiler.tosa import ops as tosa
from tflower_compiler.tosa.canonicalize import FOLDER
from tflower_compiler.tosa.captures import isolate_regions
from tflower_compiler.tosa.dynamic_forms import TosaSizes
from tflower_runtime.errors import UnsupportedError

__all__ = ["export_module", "prepare_for_export"]

_PATTERNS = approximations.PATTERNS | ir.Patterns()
_RULES = ir.Rules(_PATTERNS, legal_dialects=("tosa",), folder=FOLDER)

_SIGNLESS: dict[np.dtype, np.dtype] = {
    np.dtype(np.uint8): np.dtype(np.int8),
    np.dtype(np.uint16): np.dtype(np.int16),
}

_PATTERNS.lowers("func.call")(inline_call)


@_PATTERNS.lowers(core.CHECK)
def drop_check(condition: Any) -> None:
    pass


@_PATTERNS.lowers("stablehlo.constant", "arith.constant")
def constant(*, value: np.ndarray) -> tosa.Value:
    """What is left of StableHLO ops that folded."""
    return tosa.constant(value)


@_PATTERNS.lowers("tosa.concat")
def concat(*parts: tosa.Value, op: ir.Op) -> tosa.Value:
    """Arm's validator holds a concatenation of i16 to be TOSA 1.1."""
    [result] = op.types
    dtype = np.dtype(np.int32) if result.dtype == np.int16 else result.dtype
    wide = [tosa.cast(part, dtype) for part in parts]
    joined = ir.emit_unconverted(op.name, wide, ir.Type(result.shape, dtype), **op.attribute_values)
    return tosa.cast(joined, result.dtype)


@_PATTERNS.lowers("tosa.resize")
def resize(*operands: ir.Value, mode: ir.Case, op: ir.Op) -> ir.Value:
    """Without `tosa.LOCAL_SAMPLES`."""
    return ir.emit_unconverted(op.name, operands, op.types[0], mode=mode)


@_PATTERNS.lowers("tosa.transpose")
def transpose(x: tosa.Value, *, perms: Iterable[int], op: ir.Op) -> ir.Value:
    """TOSA wants i32 here, whatever a file had."""
    return ir.emit_unconverted(op.name, [x], op.types[0], perms=ir.Int32s(perms))


@_PATTERNS.lowers("tosa.pow")
def power(x: tosa.Value, y: tosa.Value, *, op: ir.Op) -> tosa.Value:
    """C's `pow` of finite numbers. TOSA's is not defined below zero, nor for 0 ** y if y <= 0."""
    is_zero = tosa.equal(x, 0)
    base = tosa.select(is_zero, 1, abs(x)) if x.constant is None or x.constant.min() <= 0 else x
    size = tosa.Value(ir.emit_unconverted(op.name, [base, y], op.types[0]).ssa)
    if base is x:
        return size
    ones = tosa.full(y.shape, 1, y.dtype)
    is_whole, is_even = (tosa.equal(tosa.floor(part), part) for part in (y, y * 0.5))
    signs = tosa.select(is_whole, tosa.select(is_even, ones, -1), np.nan)
    of_zero = tosa.select(y > 0, 0, tosa.select(y < 0, np.inf, ones))
    return size * tosa.select(is_zero, of_zero, tosa.select(x < 0, signs, 1))


@ir.register_pass("tosa-prepare-for-export")
def prepare_for_export(module: ir.Module) -> ir.Module:
    """Leave plain TOSA: no op of our own, no call, no unsigned type, and no captured value."""
    prepared = ir.convert_module(module, _RULES, partial=True, selects=ir.is_public)
    for function in ir.functions(prepared).values():
        TosaSizes().write(function)
    variables.to_tosa(prepared)
    _make_signless(prepared)
    for function in ir.functions(prepared).values():
        isolate_regions(function.body.block)
        ir.remove_dead_ops(function.body.block)
        _name_results(function.body.block)
        ir.refresh_signature(function)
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
        arguments = [value for region in op.regions for value in region.block.args]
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
    exported = prepare_for_export(module)
    [function] = ir.functions(exported).values()
    function.sym_name = StringAttr("main")
    function.attributes.clear()
    foreign = {
        ((source_ops or {}).get(op.node, op.name), op.node): reason
        for op in ir.walk(function)
        if (reason := _why_foreign(op))
    }
    if foreign:
        raise ir.unsupported_error(ir.Failure(*place, reason) for place, reason in foreign.items())
    for type_ in [*ir.argument_types(function), *ir.result_types(function)]:
        if reason := tosa.why_not("func.func", [type_], []):
            raise UnsupportedError(f"an input or output is {type_}, but {reason}")
    lines = list(_differences(module))
    if not all(type_.is_static for type_ in ir.argument_types(function)):
        lines.append("Unknown sizes need TOSA 1.1, with the extension `shape`.")
    notes = "".join(f"// {line}\n" for line in lines)
    return notes + ir.print_module(exported, generic=True)


def _why_foreign(op: ir.Op) -> str | None:
    if op.next_op is None:
        return None
    if not op.name.startswith("tosa."):
        return "TOSA cannot express it"
    return tosa.why_not(op.name, list(map(ir.type_of, op.operands)), op.types, op.attribute_values)


def _differences(module: ir.Module) -> Iterator[str]:
    for name, difference in approximations.DIFFERENCES.items():
        nodes = list(dict.fromkeys(op.node for op in ir.walk(module) if op.name == name))
        if nodes:
            yield from textwrap.wrap(difference, 97)
        yield from (f"  {node!a}" for node in nodes if node)
