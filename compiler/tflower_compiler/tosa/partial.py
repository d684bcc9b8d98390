"""Converts as much of a function to TOSA as TOSA can say, and leaves the other source ops whole.

Whether the StableHLO of an op has a form in TOSA can depend on the ops around it, as when its
integers are narrowed. So the whole function is converted, and converted again without each
lowering that left something behind.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tflower_compiler import ir
from tflower_compiler.ir.patterns import Pattern
from tflower_compiler.stablehlo.hlo import ROUTINES
from tflower_compiler.tosa.dynamic_forms import TosaSizes
from tflower_compiler.tosa.legalize import DECLINED, lower_stablehlo, why_not

_Way = tuple[ir.Op, Pattern]
"""A source op, and one lowering of it."""


class _Ways(ir.Patterns):
    """Patterns that give each StableHLO op, in the place of its node, a label for its way."""

    def __init__(self, patterns: ir.Patterns) -> None:
        self._patterns = patterns
        self.refused: dict[_Way, str] = {}
        self.labels: dict[str, tuple[_Way, Any]] = {}
        """The way of each label, and the location that it stands for."""

    def __contains__(self, name: str) -> bool:
        return name in self._patterns

    def ranked(self, name: str) -> list[Pattern]:
        return [_Labelling(p.function, inner=p, ways=self) for p in self._patterns.ranked(name)]

    def label(self, root: ir.Op, way: _Way) -> None:
        for op in ir.walk(root):
            is_stablehlo = op.name.startswith("stablehlo.") or op.name in ROUTINES
            if is_stablehlo and op.node not in self.labels:
                self.labels[label := f"\0{len(self.labels)}"] = way, op.location
                op.location = ir.make_op(op.name, node=label).location

    def finish(self, function: ir.Function, module: ir.Module) -> ir.Function:
        """Lowers the StableHLO, and refuses the ways of what is left.

        A constant may stay, such as the int64 shape of an op that does.
        """
        lowered, count = lower_stablehlo(function, module, narrows_ends=False), len(self.refused)
        for op in ir.walk(lowered):
            if op.node in self.labels:
                way, op.location = self.labels[op.node]
                is_emptied = op.constant is not None and not op.constant.size and way[0].operands
                if (op.constant is None or is_emptied) and (reason := why_not(op)):
                    self.refused.setdefault(way, reason)
            if op.constant is not None:
                op.attributes.pop(DECLINED, None)
        if len(self.refused) > count:
            raise _Refused
        return lowered


class _Refused(Exception):
    """Converting starts again."""


@dataclass(frozen=True, kw_only=True)
class _Labelling(Pattern):
    inner: Pattern
    ways: _Ways = field(compare=False)

    def apply(self, op: ir.Op, operands: Sequence[Any], read: Any) -> list[Any]:
        if reason := self.ways.refused.get((op, self.inner)):
            raise ir.Declined(reason)
        block = ir.current_builder().block
        before = block.last_op
        results = self.inner.apply(op, operands, read)
        added = block.last_op
        # An op without a parent is no source op, but a step in the lowering of one.
        while op.parent is not None and added is not before and isinstance(added, ir.Op):
            self.ways.label(added, (op, self.inner))
            added = added.prev_op
        return results


def convert_what_fits(function: ir.Function, rules: ir.Rules, module: ir.Module) -> ir.Function:
    """`rules` lead to TOSA and StableHLO. An op that stays has the reason in `DECLINED`."""
    ways = _Ways(rules.patterns)

    def finish(converted: ir.Function, failures: Sequence[ir.Failure]) -> ir.Function:
        for failure in failures:
            if failure.op is not None and failure.reason:
                ir.set_attribute(failure.op, DECLINED, failure.reason)
        return ways.finish(converted, module)

    labelling = replace(rules, patterns=ways)
    while True:
        try:
            return ir.convert_for_any_size(function, labelling, module, TosaSizes, finish)[0]
        except _Refused:
            continue
