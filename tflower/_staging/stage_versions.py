"""Decides how general each stage is: it tries symbols, and falls back on the sizes of the call."""

from __future__ import annotations

import functools
import logging
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from tflower._staging.context import StagingContext
from tflower._staging.plans import Plan
from tflower._staging.stage_building import StageBuilder
from tflower._staging.stage_symbols import StageSymbols
from tflower._staging.stages import Fitted, Probed, Scope, Stage, StageCache
from tflower_compiler.expr import sizes

_LOG = logging.getLogger("tflower")

_MOST_VERSIONS = 16
"""A stage whose guards keep failing goes back to code for each shape, which compiles sooner.

A judgement: twice what a whole function gets, since the tensors between stages are often empty.
"""


class Versions(StageCache):
    """Makes the stages that start at one op of a plan."""

    def __init__(
        self, context: StagingContext, plan: Plan, start: int, by_host: set[int], repeats: bool
    ) -> None:
        """`by_host` has the positions of ops that the host took over, and gains any new one."""
        super().__init__()
        self._context, self._plan, self._start, self._by_host = context, plan, start, by_host
        self._builder = functools.partial(StageBuilder, context, plan, by_host, repeats)
        self._tried: Counter[Probed] = Counter()

    def make(
        self, scope: Scope, probed: Probed, pinned: Sequence[int]
    ) -> tuple[Stage, Fitted, list[Any]]:
        """`pinned` comes from the probe that ran before, if one did."""
        variation = self._context.variation
        variation.is_seen |= bool(probed) or self.has_any(probed)
        builder = functools.partial(self._builder, scope, probed, pinned)
        is_tried = variation.is_seen and self._tried[probed] < _MOST_VERSIONS
        for avoids_ones in (True, False) if is_tried and self._context.takes_symbols else ():
            stage, has_avoided_one = self._try_symbols(builder, avoids_ones)
            if stage and (found := self._keep(stage, scope, probed)):
                self._tried[probed] += 1
                return found
            if not has_avoided_one:
                break
        exact = builder(None)
        exact.convert(self._start, len(self._plan.ops))
        found = self._keep(exact.finish(), scope, probed)
        self._tried[probed] += is_tried
        assert found
        return found

    def _keep(
        self, stage: Stage, scope: Scope, probed: Probed
    ) -> tuple[Stage, Fitted, list[Any]] | None:
        self.add(stage, scope, probed)
        if stage.is_final:
            self._by_host.add(self._start)
        return self.find(scope, probed)

    def _try_symbols(
        self, make: Callable[[StageSymbols], StageBuilder], avoids_ones: bool
    ) -> tuple[Stage | None, bool]:
        """No stage if anything goes wrong: the code for one shape then runs, or says what is amiss.

        The other result says whether some size of 1 was taken for 2.
        """
        limit, furthest = len(self._plan.ops), self._start
        symbols = StageSymbols(self._context.variation, avoids_ones)
        while True:
            builder = make(symbols)
            try:
                builder.convert(self._start, limit)
                if builder.end > self._start and max(furthest, builder.reach) >= builder.end:
                    # An op that did not join the stage must not narrow it.
                    limit, furthest = builder.end, self._start
                    symbols = StageSymbols(self._context.variation, avoids_ones)
                    continue
                if symbols.has_avoided_one and not builder.is_worth_finishing():
                    return None, True
                return builder.finish(), symbols.has_avoided_one
            except sizes.Refinement as refinement:
                furthest = max(furthest, builder.reach)
                if not symbols.refine(refinement):
                    return None, symbols.has_avoided_one
            except Exception:
                node = self._plan.ops[self._start].node
                _LOG.debug("the stage at %s gets no general code", node, exc_info=True)
                return None, symbols.has_avoided_one
