"""Builds StableHLO from Python code on `hlo` values, outside any lowering."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence

from xdsl.rewriter import InsertPoint, Rewriter

from tflower_compiler import ir
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.canonicalize import FOLDER


def trace_module(
    function: Callable[..., ir.Value | list[ir.Value]],
    types: Sequence[ir.Type],
    members: Sequence[ir.Op] = (),
) -> ir.Module:
    """`function` becomes `main`, and may build `core` ops too. `members` declare its variables."""

    def body(*arguments: ir.Value) -> list[ir.Value]:
        results = function(*(hlo.Value(argument.ssa) for argument in arguments))
        return results if isinstance(results, list) else [results]

    rules = ir.Rules(ir.Patterns(), ["stablehlo", "core"], FOLDER, keeps_weights=True)
    conversion = ir.Conversion(rules, ir.make_module([]))
    conversion.expect(types)
    with conversion.active():
        block = ir.build_block(types, body, "func.return")
    return ir.make_module([*members, ir.make_function("main", block)])


@contextlib.contextmanager
def emitting_before(op: ir.Op) -> Iterator[None]:
    """What is emitted inside goes before `op`, as part of its node."""
    conversion = ir.Conversion(ir.Rules(ir.Patterns(), ["stablehlo"]), ir.make_module([]))
    conversion.node = op.node
    with conversion.active():
        yield
    Rewriter.inline_block(conversion.block, InsertPoint.before(op))
