"""What a frontend lets the host do between compiled stages.

A host step is a function of NumPy arrays. Positional parameters take the operands. Keyword-only
ones take the attributes of the same name, except that `op` takes the op itself and `state` the
module's state. It returns a value for each result, and never writes to an operand.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from tflower_compiler import ir
from tflower_compiler.ir.signatures import OperandParameter, Signature, results_of
from tflower_runtime.errors import InvalidModelError
from tflower_runtime.executable import State

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Resident(ir.Handle):
    """A value that is no tensor and that the host holds, such as a table or a tensor list."""

    def flatten(self) -> tuple[Hashable, list[Any]] | None:
        """What a stage is specialised on, and the parts of this, if it can enter.

        A part is an array, a handle, or a tuple of sizes, which may enter as symbols.
        """
        return None

    def enter(self, parts: Sequence[Any]) -> ir.Handle:
        """The handle that lowerings know, given what the parts of `flatten` are in the stage."""
        raise NotImplementedError

    def entry_cost(self, is_written: bool) -> float | None:
        """What it costs to hand this to a stage again and again, as a number of bytes to copy.

        Infinite if each time could be a compile. None if the host has no steps that spare the cost.
        """
        return None


Departure = tuple[Sequence[Any], Callable[..., Resident]]
"""The parts of a handle, and what makes a resident of them once they have left the stage."""


@dataclass(frozen=True)
class Forward:
    """An op whose results are its operands."""


@dataclass(frozen=True)
class Call:
    """An op that runs `body` on its operands."""

    body: ir.Block


@dataclass(frozen=True)
class Branch:
    """An op whose first operand chooses the block that takes the others, if it takes any."""

    blocks: Sequence[ir.Block]
    choose: Callable[[np.ndarray], int]


@dataclass(frozen=True)
class Loop:
    """An op that runs `body` for as long as the result of `condition` is true."""

    condition: ir.Block
    body: ir.Block
    is_true: Callable[[np.ndarray], bool]


Flow = Forward | Call | Branch | Loop
Functions = Mapping[str, ir.Function]


@dataclass(frozen=True)
class Step:
    """How the host runs an op."""

    function: Callable[..., Any]
    when: Callable[[ir.Op], bool] = lambda op: True
    is_last_resort: bool = False
    """It runs only where the op's lowering declines."""
    is_users: bool = False
    """It calls a function of the user's, which may have state of its own."""
    prints: bool = False
    """It writes to a stream or a log, which nothing can take back."""
    only_reads_state: bool = False
    """It takes `state`, but leaves it as it is."""

    @property
    def must_take_turns(self) -> bool:
        """Whether it may change something that another call would see."""
        takes_state = "state" in self.signature.provided
        return self.is_users or (takes_state and not self.only_reads_state)

    @property
    def has_effects(self) -> bool:
        return self.is_users or self.prints or "state" in self.signature.provided

    @property
    def is_pure(self) -> bool:
        """Whether it always runs, and only gives what its operands decide."""
        return not (self.has_effects or self.is_last_resort)

    @functools.cached_property
    def signature(self) -> Signature:
        return Signature(self.function, provided=["op", "state"])


class BoundStep:
    """A step with its op, whose attributes it reads only once."""

    def __init__(self, step: Step, op: ir.Op) -> None:
        self.step, self.op = step, op
        self._fitting: list[type] | None = None
        """Classes of operands that the function has been found to take just as they come."""

    @functools.cached_property
    def _call(self) -> Callable[..., Any]:
        signature = self.step.signature
        own = {"op": self.op} if "op" in signature.provided else {}
        return functools.partial(self.step.function, **signature.attributes(self.op), **own)

    def run(self, operands: Sequence[Any], state: State) -> list[Any]:
        """Raises InvalidModelError if the op is not what the function's annotations say."""
        signature, arguments = self.step.signature, operands
        if (classes := [*map(type, operands)]) != self._fitting:
            arguments = signature.arguments(self.op, operands, _checked)
            self._fitting = classes if [*map(type, arguments)] == classes else None
        if "state" in signature.provided:
            return results_of(self._call(*arguments, state=state))
        return results_of(self._call(*arguments))


def _checked(parameter: OperandParameter, operand: Any) -> Any:
    if operand is None:
        return parameter.absent()
    if parameter.kind is not Any and not isinstance(operand, parameter.kind):
        wanted = "tensor" if parameter.kind is np.ndarray else parameter.kind.__name__
        raise InvalidModelError(f"its operand {parameter.name!r} is not a {wanted}")
    return operand


@dataclass
class Host:
    """A frontend's host steps, and what the host must know to drive its control flow."""

    steps: dict[str, Step] = field(default_factory=dict)
    moves: set[str] = field(default_factory=set)
    """Ops that only move elements. Strings go through their lowerings as numbers."""
    matches: set[str] = field(default_factory=set)
    """Ops that also tell equal elements from others, so that equal strings need equal numbers."""
    flows: dict[str, Callable[[ir.Op, Functions], Flow]] = field(default_factory=dict)
    departures: dict[type, Callable[[Any], Departure]] = field(default_factory=dict)
    """How each class of handle that holds tensors leaves a stage."""

    def runs(self, *names: str, **options: Any) -> Callable[[_Function], _Function]:
        """Registers the decorated function as the step for `names`, with `Step`'s options."""

        def register(function: _Function) -> _Function:
            self.steps.update(dict.fromkeys(names, Step(function, **options)))
            return function

        return register

    def describes(self, *names: str) -> Callable[[_Function], _Function]:
        """Registers the decorated function as what gives the `Flow` of the ops `names`."""

        def register(function: _Function) -> _Function:
            self.flows.update(dict.fromkeys(names, function))
            return function

        return register

    def step(self, op: ir.Op) -> Step | None:
        step = self.steps.get(op.name)
        return step if step and step.when(op) else None

    def __or__(self, other: Host) -> Host:
        return Host(
            self.steps | other.steps,
            self.moves | other.moves,
            self.matches | other.matches,
            self.flows | other.flows,
            self.departures | other.departures,
        )


def is_string(type_: ir.Type) -> bool:
    return type_.special is None and type_.dtype == ir.STRING


def has_strings(op: ir.Op) -> bool:
    """Whether `op` takes or gives strings."""
    return any(map(is_string, map(ir.type_of, (*op.inputs, *op.results))))
