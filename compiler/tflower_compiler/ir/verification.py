"""Checks what holds at every level: the form of a module, its ops and types, and the limits.

What one op needs of its operands is for its lowering to check, once their shapes are known.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from xdsl.ir import Block, Operation, SSAValue

from tflower_compiler.ir import limits, variables
from tflower_compiler.ir.attributes import symbols_in
from tflower_compiler.ir.definitions import verify_definition
from tflower_compiler.ir.failures import blame, place_of
from tflower_compiler.ir.operations import Function, Module, Op, functions
from tflower_compiler.ir.types import SPECIAL_ELEMENTS, UNKNOWN, Type
from tflower_runtime.errors import InvalidModelError

_TERMINATORS = ("return", "yield", "tf.Yield")


def verify_module(module: Module) -> None:
    """Raises InvalidModelError, or UnsupportedError for a module that is past a limit."""
    verifier = _Verifier(module)
    names: set[str] = set()
    for member in module.ops:
        name = verifier.member(member)
        if name in names:
            raise InvalidModelError(f"{name!r} is defined twice")
        names.add(name)
    calls = limits.CallGraph(verifier.contents.__getitem__, verifier.names.__getitem__)
    for block in verifier.contents:
        calls.check(block)


def verify_op(op: Op) -> None:
    """Raises InvalidModelError, with the op and its node, if it contradicts its specification."""
    try:
        verify_definition(op)
    except InvalidModelError as error:
        blame(op, error, ())


def verify_type(type_: Any, what: str) -> None:
    """`what` names the tensor, and starts the sentence that refuses it."""
    if not isinstance(type_, Type):
        raise InvalidModelError(f"{what} has the type {type_}, which is no tensor's")
    if type_.special is not None and SPECIAL_ELEMENTS.get(type_.special) != type_.dtype:
        raise InvalidModelError(f"{what} has the unknown element type {type_.special}")
    if type_.is_ranked:
        limits.check_shape(type_.shape, what)
    if type_.quantization:
        _verify_quantization(type_, what)


def _verify_quantization(type_: Type, what: str) -> None:
    assert type_.quantization is not None
    scales, zero_points = type_.quantization.scales, type_.quantization.zero_points
    axis = type_.quantization.axis
    if type_.dtype.kind not in "iu":
        raise InvalidModelError(f"{what} has a scale, but holds {type_.dtype}")
    if not scales or len(zero_points) != len(scales):
        raise InvalidModelError(
            f"{what} has {len(scales)} scales and {len(zero_points)} zero points"
        )
    # A channel whose weights are all zero may have the scale zero.
    if not (min(scales) >= 0 and 0 < sum(scales) < math.inf):
        raise InvalidModelError(f"{what} has a scale that is zero, negative or not finite")
    stored = np.iinfo(type_.dtype)
    for zero_point in (min(zero_points), max(zero_points)):
        if not stored.min <= zero_point <= stored.max:
            raise InvalidModelError(
                f"{what} has the zero point {zero_point}, which {type_.dtype} cannot hold"
            )
    if axis is None:
        is_fitting = len(scales) == 1
    else:
        is_fitting = not type_.is_ranked or (
            axis in range(len(type_.shape)) and type_.shape[axis] in (UNKNOWN, len(scales))
        )
    if not is_fitting:
        shape = f" of shape {list(type_.shape)}" if type_.is_ranked else ""
        raise InvalidModelError(f"{what}{shape} has {len(scales)} scales for dimension {axis}")


class _Verifier:
    """Gathers, for each block, how many ops it has and which blocks those run."""

    def __init__(self, module: Module) -> None:
        self._functions = functions(module)
        self._visible: set[SSAValue] = set()
        self._sound_types: set[int] = set()
        self.contents: dict[Block, tuple[int, list[Block]]] = {}
        self.names: dict[Block, str] = {}

    def member(self, member: Operation) -> str:
        """Returns its name."""
        if isinstance(member, Function):
            name = member.sym_name
            self._block(member.body.block, f"the function {name!r}", 0)
            if (end := member.body.block.last_op) and end.name != "func.return":
                raise InvalidModelError(f"the function {name!r} ends with {end.name}")
            return name
        if not isinstance(member, Op) or not isinstance(member.get("sym_name"), str):
            raise InvalidModelError(f"{member.name} cannot stand outside a function")
        if member.name == Function.name:
            raise InvalidModelError(f"the function {member['sym_name']!r} has no body")
        if member.name == variables.DECLARE:
            _verify_variable(member)
        self._op(member, 0)
        self._visible.clear()
        return str(member["sym_name"])

    def _block(self, block: Block, name: str, depth: int) -> None:
        limits.check_nesting(depth, name)
        self.names[block] = name
        self._define(block.args, name)
        ops, callees = list(block.ops), []
        if not ops:
            raise InvalidModelError(f"{name} is empty")
        for op in ops:
            if not isinstance(op, Op):
                raise InvalidModelError(f"{name} holds a {op.name}")
            is_terminator = op.name.endswith(_TERMINATORS) and not op.results and not op.regions
            if is_terminator != (op is ops[-1]):
                raise InvalidModelError(f"{name} must end with its only return or yield")
            callees += self._op(op, depth)
        self._visible.difference_update(block.args, *(op.results for op in ops))
        self.contents[block] = len(ops), callees

    def _op(self, op: Op, depth: int) -> list[Block]:
        """Returns the blocks that `op` runs."""
        if not self._visible.issuperset(op.operands):
            raise InvalidModelError(f"{place_of(op)} uses a value before it is defined")
        verify_op(op)
        blocks = op.blocks
        for block in blocks:
            self._block(block, f"a region of {place_of(op)}", depth + 1)
        self._define(op.results, op)
        if (array := op.constant) is not None:
            limits.check_shape(array.shape, f"the value of {place_of(op)}")
            [type_] = op.types
            if type_.is_static and (array.shape, array.dtype) != (type_.shape, type_.dtype):
                raise InvalidModelError(f"{place_of(op)} holds {Type.of(array)}, not {type_}")
            return blocks
        called = map(self._functions.get, symbols_in(op.attribute_values))
        return blocks + [function.body.block for function in called if function is not None]

    def _define(self, values: Iterable[SSAValue], owner: Op | str) -> None:
        for value in values:
            self._visible.add(value)
            if id(value.type) not in self._sound_types:
                if isinstance(owner, str):
                    verify_type(value.type, f"an argument of {owner}")
                else:
                    verify_type(value.type, f"a result of {place_of(owner)}")
                self._sound_types.add(id(value.type))


def _verify_variable(op: Op) -> None:
    what = f"the variable {op['sym_name']!r}"
    verify_type(op["type"], what)
    if not isinstance(op["value"], np.ndarray) or Type.of(op["value"]) != op["type"]:
        raise InvalidModelError(f"{what} does not start as a {op['type']}")
