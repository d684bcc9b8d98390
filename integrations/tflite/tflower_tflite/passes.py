"""The passes of `tflower opt` that take `tfl` and `tf` ops to TOSA alone."""

from __future__ import annotations

from collections.abc import Sequence

from tflower_compiler import ir
from tflower_compiler.canonicalize import FOLDER
from tflower_compiler.stablehlo.hlo.shapes import AxisError
from tflower_compiler.tosa import export as _export_pass  # noqa: F401
from tflower_compiler.tosa import ops as tosa
from tflower_compiler.tosa.partial import convert_what_fits
from tflower_runtime.errors import InputError, InvalidModelError
from tflower_tf import legalize as tf_legalize
from tflower_tf.lowerings import calls, variables
from tflower_tflite import general, lowerings
from tflower_tflite.lowerings import implied_shapes
from tflower_tflite.rewrites.upstream import from_upstream

__all__ = ["legalize_tf", "legalize_tf_while", "legalize_tfl"]

_PASS_PATTERNS = implied_shapes.PATTERNS | ir.Patterns()
"""What the passes need besides, and a model that is compiled gets from elsewhere."""

_PASS_PATTERNS.lowers("func.call")(calls.call)
_PASS_PATTERNS.lowers("tfl.var_handle")(variables.var_handle)
_PASS_PATTERNS.lowers("tfl.read_variable")(variables.read_variable)
_PASS_PATTERNS.lowers("tfl.assign_variable")(variables.assign_variable)


@_PASS_PATTERNS.lowers("tfl.custom")
def custom(
    *given: ir.Value | None, custom_code: str, custom_option: bytes | str = b"", op: ir.Op
) -> list[ir.Value]:
    operands = [operand for operand in given if operand is not None]
    if len(operands) < len(given):
        raise ir.Declined("tosa.custom cannot leave out an operand")
    types = [type_.with_quantization(None) for type_ in op.types]
    if reason := tosa.why_not("tosa.custom", [operand.type for operand in operands], types):
        raise ir.Declined(reason)
    attributes = {"domain_name": "TFL", "operator_name": custom_code}
    return ir.emit_many(
        "tosa.custom", operands, types, {**attributes, "implementation_attrs": custom_option}
    )


# The passes broadcast by adding zeros, where the way through StableHLO would give a tile.
for _pattern in lowerings.PATTERNS.ranked("tfl.broadcast_to"):
    _PASS_PATTERNS.lowers("tf.BroadcastTo")(_pattern.function)


def _to_tosa(module: ir.Module, denylist: Sequence[str] = ()) -> ir.Module:
    """What TOSA cannot say stays as it is, and carries the reason."""
    by_stablehlo = general.PATTERNS | tf_legalize.RULES.patterns
    direct = ["tf.BroadcastTo", "tfl.broadcast_to", "tfl.custom"]
    patterns = lowerings.PATTERNS | by_stablehlo.without(direct)
    rules = ir.Rules(
        (patterns | _PASS_PATTERNS).without(denylist),
        ("tosa", "stablehlo"),
        FOLDER,
        tolerated=(AxisError,),
    )
    from_upstream(module)
    members: list[ir.Op | ir.Function] = [op.clone() for op in ir.declarations(module)]
    for function in filter(ir.is_public, ir.functions(module).values()):
        members.append(convert_what_fits(function, rules, module))
    converted = ir.make_module(members)
    tf_legalize.keep_callees(converted, module)
    return converted


@ir.register_pass("tosa-legalize-tfl")
def legalize_tfl(module: ir.Module, *, denylist: Sequence[str] = ()) -> ir.Module:
    """Lower TFLite ops to TOSA, but for those in the denylist, folding as it goes."""
    if unknown := [name for name in denylist if not name.startswith(("tfl.", "func."))]:
        raise InputError(f"the denylist takes names such as tfl.add, not {unknown[0]!r}")
    return _to_tosa(module, denylist)


@ir.register_pass("tosa-legalize-tf")
def legalize_tf(module: ir.Module) -> ir.Module:
    """Lower TensorFlow ops to TOSA by way of StableHLO, along with TFLite's."""
    return _to_tosa(module)


@ir.register_pass("tfl-legalize-tf-while")
def legalize_tf_while(module: ir.Module) -> ir.Module:
    """Turn tf.While into tfl.while, whose regions call its functions."""
    functions = ir.functions(module)
    for op in [op for op in ir.walk(module) if op.name in ("tf.StatelessWhile", "tf.While")]:
        if missing := [name for name in (op["cond"], op["body"]) if name not in functions]:
            raise InvalidModelError(f"the function {missing[0]!r} is not defined")
        blocks = [_calling(functions[op[key]]) for key in ("cond", "body")]
        attributes = {"is_stateless": op.get("is_stateless", op.name == "tf.StatelessWhile")}
        ir.replace_op(
            op, ir.make_op("tfl.while", op.operands, op.types, attributes, blocks, op.node)
        )
    return module


def _calling(function: ir.Function) -> ir.Block:
    """A region that calls `function`, which becomes private so that inlining can drop it."""
    ir.set_public(function, False)

    def call(*arguments: ir.Value) -> list[ir.Value]:
        callee = {"callee": ir.Symbol(function.sym_name)}
        return ir.emit_many("func.call", arguments, ir.result_types(function), callee)

    with ir.Builder().active():
        return ir.build_block(ir.argument_types(function), call, "tfl.yield")
