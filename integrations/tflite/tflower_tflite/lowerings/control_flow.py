"""`tfl.while` and `tfl.if`."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from tflower_compiler import core, ir
from tflower_compiler.core.size_values import follows_from_sizes
from tflower_compiler.tosa import ops as tosa
from tflower_compiler.tosa.ops import Value
from tflower_runtime.errors import InvalidModelError
from tflower_tflite.lowerings.registry import PATTERNS


def _two_regions(op: ir.Op) -> list[ir.Block]:
    if len(op.blocks) != 2:
        raise InvalidModelError(f"it needs 2 regions, not {len(op.blocks)}")
    if any(ir.NONE in ir.terminator(block).operand_types for block in op.blocks):
        raise InvalidModelError("one of its regions leaves out a result")
    return op.blocks


def _run(block: ir.Block, *arguments: ir.Value) -> list[ir.Value]:
    """Lowers a region that runs as the data decides, and so can yield only tensors."""
    results = core.inliner(block)(*arguments)
    if not all(isinstance(result, ir.Value) for result in results):
        raise ir.Declined("its region yields a variable")
    return results


@PATTERNS.lowers("tfl.if")
def if_(condition: Value, *, op: ir.Op) -> Sequence[ir.Value]:
    blocks = _two_regions(op)
    read = ir.known_sizes if follows_from_sizes(condition) else ir.known
    if (known := read(condition)) is not None and known.size == 1:
        return core.inliner(blocks[0 if known.item() else 1])()
    return tosa.cond_if(condition, *(functools.partial(_run, block) for block in blocks))


@PATTERNS.lowers("tfl.while")
def while_(*initial: Value, op: ir.Op) -> list[ir.Value]:
    """What the body only hands on is read from above instead, so that constants stay constant."""
    condition, body = _two_regions(op)
    yielded = ir.terminator(body).operands
    if not len(initial) == len(body.args) == len(yielded):
        raise InvalidModelError(f"its body does not take and yield {len(initial)} values")
    changing = [n for n, argument in enumerate(body.args) if yielded[n] is not argument]

    def merged(carried: Sequence[ir.Value]) -> list[ir.Value]:
        current = dict(zip(changing, carried, strict=True))
        return [current.get(n, value) for n, value in enumerate(initial)]

    def run(block: ir.Block, kept: Sequence[int], *carried: ir.Value) -> list[ir.Value]:
        results = _run(block, *merged(carried))
        return [results[n] for n in kept]

    return merged(
        tosa.while_loop(
            [initial[n] for n in changing],
            lambda *carried: run(condition, [0], *carried)[0],
            functools.partial(run, body, changing),
        )
    )
