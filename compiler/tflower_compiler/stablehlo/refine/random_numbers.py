"""`rng`, whose numbers the specification leaves open. Ours come from Philox."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from xdsl.rewriter import InsertPoint, Rewriter

from tflower_compiler import ir
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.expand import random_bits
from tflower_compiler.stablehlo.hlo import Value
from tflower_compiler.stablehlo.refine.table import Integers, refines
from tflower_runtime import entropy
from tflower_runtime.errors import InvalidModelError

ir.declare_effects("stablehlo.rng")

_STATE = ir.Type.of(entropy.ZEROS)


def give_state(module: ir.Module) -> None:
    """Makes each `rng` an `xla.rng` that takes and gives the state in one variable of `module`."""
    if not (ops := [op for op in ir.walk(module) if op.name == "stablehlo.rng"]):
        return
    taken = {op["sym_name"] for op in ir.declarations(module)} | ir.functions(module).keys()
    names = (entropy.variable_name("rng", number) for number in range(len(taken) + 1))
    name = next(name for name in names if name not in taken)
    module.body.block.add_op(ir.variables.declare(name, entropy.ZEROS))
    variable = {"global": ir.Symbol(name)}
    for op in ops:
        load = ir.make_op(ir.variables.LOAD, [], [_STATE], variable, node=op.node)
        Rewriter.insert_op(load, InsertPoint.before(op))
        operands = [*load.results, *op.operands[: 2 if op.types[0].is_static else None]]
        attributes = {"rng_distribution": op["rng_distribution"]}
        pure = ir.make_op("xla.rng", operands, [*op.types, _STATE], attributes, node=op.node)
        ir.replace_op(op, pure)
        store = ir.make_op(ir.variables.STORE, pure.results[1:], [], variable, node=op.node)
        Rewriter.insert_op(store, InsertPoint.after(pure))


@refines("rng")
def rng(
    state: Value,
    a: Value,
    b: Value,
    shape: Integers | None,
    *,
    rng_distribution: ir.Case,
    op: ir.Op,
) -> list[Value]:
    """`a` and `b` are the bounds, or the mean and the deviation."""
    sizes, dtype = op.types[0].shape if shape is None else shape, op.types[0].dtype
    kinds = {"UNIFORM": "biuf", "NORMAL": "f"}.get(rng_distribution.value, "")
    kind = "f" if ir.is_float(dtype) else dtype.kind
    if kind not in kinds or any(x.type != ir.Type((), dtype) for x in (a, b)):
        raise InvalidModelError(f"{a.type} and {b.type} give no {rng_distribution.value} {dtype}")
    if any(size < 0 for size in sizes):
        raise InvalidModelError(f"{list(sizes)} is not a shape")
    count = math.prod(sizes)
    if kind != "f":
        state, bits = _drawn(state, [count], np.dtype(np.uint64))
        low, high = (hlo.convert(x, np.uint64) for x in (a, b))
        samples = hlo.convert(low + hlo.remainder(bits, hlo.maximum(high - low, 1)), dtype)
        return [hlo.reshape(samples, sizes), state]
    wide = np.dtype(np.float64 if dtype == np.float64 else np.float32)
    # Normal numbers come in pairs.
    state, words = _drawn(state, [(count + 1) // 2 * wide.itemsize // 2], np.dtype(np.uint32))
    first, second = (hlo.convert(x, wide) for x in (a, b))
    if rng_distribution.value == "NORMAL":
        samples = hlo.convert(first + random_bits.normal_floats(words, wide) * second, dtype)
    else:
        # The distance between the bounds may overflow, and a sample may round to beyond them.
        share = random_bits.unit_floats(words, wide)
        samples = hlo.convert(first * (1 - share) + second * share, dtype)
        samples = hlo.select((samples >= a) & (samples < b), samples, a)
    return [hlo.reshape(hlo.slice_axis(samples, 0, 0, count), sizes), state]


def _drawn(state: Value, shape: Sequence[int], dtype: np.dtype) -> list[Value]:
    """The next state, and bits."""
    attributes = {"rng_algorithm": ir.Case("stablehlo.rng_algorithm", "PHILOX", True)}
    types = [state.type, ir.Type(shape, dtype)]
    return [
        Value(x.ssa)
        for x in ir.emit_many("stablehlo.rng_bit_generator", [state], types, attributes)
    ]
