"""What a backend may be given of a module, and what is left to the host."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from tflower._staging.plans import Planner
from tflower._staging.stage_symbols import Variation
from tflower._staging.stages import (
    Code,
)
from tflower_compiler import ir
from tflower_compiler.host import Host, Resident, has_strings
from tflower_compiler.stablehlo import hlo

ON_HOST = "it runs on the host"


@dataclass(frozen=True, eq=False)
class StagingContext:
    """A module with all that is needed to run its blocks in stages."""

    module: ir.Module
    rules: ir.Rules
    host: Host
    planner: Planner
    compile: Callable[[ir.Function], Code]
    may_guess: bool = True
    takes_symbols: bool = False
    """Whether `compile` does."""
    variation: Variation = field(default_factory=Variation)

    def is_host_step(self, op: ir.Op) -> bool:
        """Whether `op` runs on the host whatever its operands are."""
        if step := self.host.step(op):
            return not step.is_last_resort
        return (op.name in self.host.moves or op.name in self.host.matches) and has_strings(op)

    def follows_residents(self, op: ir.Op, operands: Sequence[Any], repeats: bool) -> bool:
        """Whether the host runs `op` because it holds some of its `operands`.

        Control flow could take a list into its stage, but where the op `repeats`, that would copy
        the whole list at each step.
        """
        for value in operands:
            if not isinstance(value, Resident):
                continue
            if op.name not in self.host.flows:
                return self.host.step(op) is not None
            if repeats and value.entry_cost(False) is not None:
                return True
        return False

    def has_last_resort(self, op: ir.Op) -> bool:
        return op.name in self.host.flows or self.host.step(op) is not None


class BackendConversion(ir.Conversion):
    """Declines host steps, and whatever would bring a string to a backend."""

    def __init__(self, context: StagingContext) -> None:
        super().__init__(context.rules, context.module)
        self._context = context
        self.notes[hlo.NO_GUESSES] = not context.may_guess

    def lower(self, op: ir.Op, operands: Sequence[Any]) -> list[Any]:
        if self._context.is_host_step(op):
            raise ir.Declined(ON_HOST)
        results = super().lower(op, operands)
        # What a lowering makes on its way may be larger, since fusion never stores it.
        for result in results if op.name.startswith(("tf.", "tfl.")) else ():
            if isinstance(result, ir.Value) and result.type.is_ranked:
                ir.limits.check_shape(result.shape, f"a result of {ir.place_of(op, self.node)}")
        return results

    def append(self, op: ir.Op) -> list[Any]:
        if op.name not in self.rules.patterns and op.constant is None and has_strings(op):
            op.drop_all_references()
            raise ir.Declined("it does not take strings")
        return super().append(op)
