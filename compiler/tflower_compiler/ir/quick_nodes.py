"""xDSL's operation and result, without a Python call for each hash, index or test of a class.

A large model is tens of thousands of ops at each level, and every pass does those for each.
This file and `operations.py` are all that knows the fields of the pinned xDSL.
"""

from __future__ import annotations

from abc import ABCMeta
from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from xdsl.dialects.builtin import UNKNOWN_LOC, LocationAttr, NameLoc, NoneAttr, StringAttr
from xdsl.ir import Attribute, Operation, OpResult, Region, SSAValue, SSAValues, Use

_NO_CHILD = NoneAttr()


def named_location(name: str) -> NameLoc:
    """The constructors would take longer to verify it than an op takes to build."""
    text, location = object.__new__(StringAttr), object.__new__(NameLoc)
    object.__setattr__(text, "data", name)
    object.__setattr__(location, "desc", text)
    object.__setattr__(location, "location", _NO_CHILD)
    return location


class _Concrete(ABCMeta):
    """Nothing is registered as a virtual subclass, so `isinstance` need not ask."""

    __instancecheck__ = type.__instancecheck__


class _Values(SSAValues[Any]):
    if not TYPE_CHECKING:
        __getitem__ = tuple.__getitem__


class _Result(OpResult[Any]):
    if not TYPE_CHECKING:
        __hash__, __eq__ = object.__hash__, object.__eq__
        owner, type = property(attrgetter("op")), property(attrgetter("_type"))


class QuickOperation(Operation, metaclass=_Concrete):
    """It has neither properties nor successors, unless xDSL's parser makes it."""

    if not TYPE_CHECKING:
        __hash__, __eq__ = object.__hash__, object.__eq__

    def __init__(
        self,
        operands: Sequence[SSAValue] = (),
        result_types: Sequence[Attribute] = (),
        attributes: Mapping[str, Attribute] | None = None,
        regions: Sequence[Region] = (),
        location: LocationAttr | None = None,
    ) -> None:
        self._operands = _Values(operands)
        self._operand_uses = uses = tuple([Use(self, number) for number in range(len(operands))])
        for operand, use in zip(operands, uses):
            operand.add_use(use)
        self.results = _Values([_Result(type_, self, n) for n, type_ in enumerate(result_types)])
        self.properties, self.attributes = {}, dict(attributes or ())
        self.location = location or UNKNOWN_LOC
        self.regions, self.parent, self._next_op, self._prev_op = (), None, None, None
        for region in regions:
            self.add_region(region)
