"""Copies each optimised part of a short function once for each layer that it stands for."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from tflower_compiler import expr, ir
from tflower_compiler.core import fusion, rewriting, tensors
from tflower_compiler.core.kernels import MAP, Kernel, inputs_of
from tflower_compiler.core.series import LayersDiffer, member, series_in
from tflower_compiler.expr import Expr
from tflower_compiler.expr.sizes import typical
from tflower_compiler.layers.search import values_read


@dataclass(frozen=True, eq=False)
class Step:
    """A layer of the source, as the use with this `number` of a `part` of the short function.

    Parts are numbered in the order of their first steps. The values here are the source's.
    """

    part: int
    number: int
    residual: ir.SSAValue | None
    texts: dict[str, str]
    """Its own for each name of a source node, and each message, that the part has."""
    takes: dict[int, ir.SSAValue] = field(default_factory=dict)
    """What the part's arguments stand for, by their numbers."""
    gives: dict[int, ir.SSAValue] = field(default_factory=dict)
    """The same for its results."""


def unroll(short: ir.Block, steps: Sequence[Step], source: ir.Block) -> ir.Block:
    """What the passes would have made of `source`, given that they made `short` of its parts."""
    _require_sound_cuts(short, steps)
    results, parts = ir.terminator(short).operands, _parts(short, steps)
    block = ir.make_block(source.arg_types)
    from_source: dict[ir.SSAValue, ir.SSAValue] = dict(zip(source.args, block.args, strict=True))
    values: dict[ir.SSAValue, ir.SSAValue] = dict(zip(short.args, block.args, strict=False))
    for step in steps:
        values.update({short.args[number]: from_source[x] for number, x in step.takes.items()})
        for op in parts[step.part]:
            block.add_op(copy := ir.copy_op(op, values))
            for inner in ir.walk(copy) if copy.regions else [copy]:
                _make_own(inner, step)
        from_source.update({x: values[results[number]] for number, x in step.gives.items()})
    end = ir.terminator(source)
    block.add_op(ir.make_op(end.name, [from_source[value] for value in end.operands]))
    ir.remove_dead_ops(block)
    return block


def _make_own(op: ir.Op, step: Step) -> None:
    op.rename_nodes(step.texts)
    if op.name == tensors.CONSTANT:
        ir.set_attribute(op, "value", member(op["value"], step.number))
    elif op.name == tensors.CHECK:
        ir.set_attribute(op, "message", step.texts.get(op["message"], op["message"]))


def _parts(short: ir.Block, steps: Sequence[Step]) -> dict[int, list[ir.Op]]:
    """An op is of the last part whose arguments or weights it depends on, or else of the first."""
    ops = ir.body_ops(short)
    origins: dict[ir.SSAValue, int] = {
        short.args[number]: step.part for step in steps for number in step.takes
    }
    owners: dict[object, int] = {}
    for op in ops:
        series = series_in(op["value"]) if op.name == tensors.CONSTANT else None
        read = (origins.get(value, 0) for value in values_read(op))
        owners[op] = series.part if series else max(read, default=0)
        origins.update(dict.fromkeys(op.results, owners[op]))
    # What one part alone reads moves there, unless its layers can share it. They cannot share
    # what they write to, such as the border of a padded tensor.
    repeated = {step.part for step in steps if step.number}
    for op in reversed(ops):
        uses = [use for result in op.results for use in rewriting.uses_of(result)]
        users = {owners.get(use.operation, 0) for use in uses}
        is_shared = users <= repeated and all(map(rewriting.is_load, uses))
        if len(users) == 1 and op.name != tensors.CONSTANT and not is_shared:
            owners[op] = max(owners[op], *users)
    parts = defaultdict(list)
    for op in ops:
        parts[owners[op]].append(op)
    return parts


def _require_sound_cuts(short: ir.Block, steps: Sequence[Step]) -> None:
    """A residual must be a value that the passes would have left whole in memory."""
    results, residuals = ir.terminator(short).operands, {step.residual for step in steps}
    given = {n for step in steps for n, value in step.gives.items() if value in residuals}
    taken = {n for step in steps for n, value in step.takes.items() if value in residuals}
    for number in given:
        producer = ir.Value(rewriting.underlying(results[number])).producer
        if producer and producer.name == MAP and fusion.only_moves(Kernel.of(producer)):
            raise LayersDiffer
    for argument in (short.args[number] for number in taken):
        uses = list(rewriting.uses_of(argument))
        is_shared = len({use.operation for use in uses}) > 1
        if not (is_shared or any(map(_is_factor, uses))) or not any(map(_may_read_all, uses)):
            raise LayersDiffer


def _loads(use: ir.Use, roots: Callable[[Kernel], Sequence[Expr]]) -> list[Expr]:
    """Those under the `roots` of a kernel that read the operand. Any other op has none."""
    if not (isinstance(user := use.operation, ir.Op) and rewriting.is_load(use)):
        return []
    value, sources = user.inputs[use.index], inputs_of(user)
    return [load for load in expr.loads_in(*roots(Kernel.of(user))) if sources[load.data] is value]


def _is_factor(use: ir.Use) -> bool:
    def contractions(kernel: Kernel) -> list[Expr]:
        return [one for one in expr.reductions_in(kernel.value) if one.data in expr.CONTRACTIONS]

    return bool(_loads(use, contractions))


def _may_read_all(use: ir.Use) -> bool:
    size = ir.type_of(use.operation.operands[use.index]).size
    loads = _loads(use, lambda kernel: kernel.expressions)
    return not loads or any(
        typical(rewriting.points(load.args[0].variables)) >= typical(size) for load in loads
    )
