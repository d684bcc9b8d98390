"""Makes an export tell whether the sizes that it found in its data were as its code assumes.

A compiled module runs again in stages if they were not. An export can only say so, in a result.
"""

from __future__ import annotations

import numpy as np

from tflower_compiler import ir
from tflower_compiler.core.lowering import MEASURE
from tflower_compiler.core.state import access_variables_once
from tflower_compiler.expr import size_scopes, sizes
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Value
from tflower_compiler.stablehlo.recorded_checks import STATUS, record_checks
from tflower_compiler.stablehlo.tracing import emitting_before
from tflower_runtime.errors import UnsupportedError


def add_status(module: ir.Module, function: ir.Function) -> list[str]:
    """Gives `function` the number of its first wrong guess, or 0, as a result. Lists them all."""
    scope = ir.scope_of(function)
    assert scope is not None
    guards = [guard for guard in scope.guards if not size_scopes.is_only_a_limit(guard)]
    guarded = sizes.symbols_of(guards)
    if any(capacity in guarded or capacity.low > 1 for capacity in scope.capacities):
        raise UnsupportedError("the code would depend on how much room a growing list has")
    _test_counts(function.body.block, guards, frozenset())
    if not (checks := record_checks(module, function)):
        return []
    access_variables_once(module)
    block = function.body.block
    load, store = (op for op in ir.body_ops(block) if op.get("global") == STATUS)
    end = ir.terminator(block)
    end.operands = [*end.operands, *store.operands]
    block.erase_op(store)
    block.erase_op(load)
    return [check.message for check in checks]


def _test_counts(block: ir.Block, guards: list[sizes.Size], known: frozenset[sizes.Symbol]) -> None:
    for op in ir.body_ops(block):
        for inner in op.blocks:
            _test_counts(inner, guards, known)
        if op.name != MEASURE or sizes.is_capacity(op["size"]):
            continue
        [symbol] = sizes.symbols_of([op["size"]])
        known |= {symbol}
        found = Value(op.operands[0])
        with emitting_before(op):
            # In its range, a wrong count leaves every size valid.
            count = hlo.clamp(found, symbol.low, symbol.high)
            bounds = f"{symbol.low} to {symbol.high}"
            hlo.guess(hlo.equal(count, found), f"a size is not from {bounds}")
        op.operands = [count.ssa]
        assert isinstance(op.next_op, ir.Op)
        with emitting_before(op.next_op):
            for guard in guards:
                if symbol in guard.symbols and sizes.counts_in([guard]) <= known:
                    hlo.guess(hlo.constant(guard, np.int64) >= 0, f"{guard} is negative")
