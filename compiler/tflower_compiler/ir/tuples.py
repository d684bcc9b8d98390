"""Replaces each tuple of a module by its tensors, wherever it is passed, returned or carried."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from xdsl.dialects.builtin import TupleType
from xdsl.ir import Block, SSAValue

from tflower_compiler.ir import limits
from tflower_compiler.ir.failures import place_of
from tflower_compiler.ir.operations import Function, Op, op_class, refresh_signature
from tflower_runtime.errors import InvalidModelError

_Tree = SSAValue | list["_Tree"]


def remove_tuples(function: Function) -> None:
    """Changes `function` in place. Nested tuples give their tensors in the order of the text."""
    _Flattening(f"with its tuples taken apart, the function {function.sym_name.data!r}").block(
        function.body.block
    )
    refresh_signature(function)


class _Flattening:
    def __init__(self, what: str) -> None:
        self._what, self._steps = what, 0
        self._trees: dict[SSAValue, _Tree] = {}

    def block(self, block: Block) -> None:
        gone = [x for x in block.args if isinstance(x.type, TupleType)]
        for argument in gone:
            types = self._leaves([self._nested(argument.type)])
            parts = [block.insert_arg(type_, argument.index) for type_ in types]
            self._trees[argument] = self._filled(argument.type, iter(parts))
        replaced = [op for op in list(block.ops) if isinstance(op, Op) and self._replaces(op)]
        for op in reversed(replaced):
            block.erase_op(op, safe_erase=False)
        for argument in gone:
            block.erase_arg(argument, safe_erase=False)

    def _replaces(self, op: Op) -> bool:
        for block in op.blocks:
            self.block(block)
        if any(isinstance(x.type, TupleType) and x not in self._trees for x in op.operands):
            raise InvalidModelError(f"{place_of(op)} uses a value before it is defined")
        operands = [self._trees.get(operand, operand) for operand in op.operands]
        results: Sequence[_Tree]
        if op.name == "stablehlo.tuple":
            _require_types(op, [TupleType(op.operand_types)])
            results = [operands]
        elif op.name == "stablehlo.get_tuple_element":
            parts = operands[0] if len(operands) == 1 else None
            if not isinstance(parts, list) or op["index"] not in range(len(parts)):
                raise InvalidModelError(f"{place_of(op)} has no tuple with the index {op['index']}")
            tuple_type: Any = op.operands[0].type
            _require_types(op, [tuple_type.types.data[op["index"]]])
            results = [parts[op["index"]]]
        elif any(isinstance(x.type, TupleType) for x in (*op.operands, *op.results)):
            types = self._leaves(list(map(self._nested, op.result_types)))
            regions = [op.detach_region(region) for region in op.regions]
            flat = op_class(op.name)(
                self._leaves(operands), types, op.attributes, regions, op.location
            )
            assert op.parent
            op.parent.insert_op_before(flat, op)
            leaves = iter(flat.results)
            results = [self._filled(type_, leaves) for type_ in op.result_types]
        else:
            return False
        for old, new in zip(op.results, results, strict=True):
            if isinstance(new, list):
                self._trees[old] = new
            else:
                old.replace_all_uses_with(new)
        return True

    def _count(self, depth: int) -> None:
        """With aliases, a short text can name a type of any size."""
        self._steps += 1
        limits.check_ops(self._steps, self._what)
        if depth > limits.NESTING:
            raise InvalidModelError(f"tuples are nested over {limits.NESTING} deep")

    def _nested(self, type_: Any, depth: int = 0) -> Any:
        self._count(depth)
        if isinstance(type_, TupleType):
            return [self._nested(part, depth + 1) for part in type_.types]
        return type_

    def _leaves(self, trees: list[Any], depth: int = 0) -> list[Any]:
        self._count(depth)
        nested = (self._leaves(x, depth + 1) if isinstance(x, list) else [x] for x in trees)
        return [leaf for leaves in nested for leaf in leaves]

    def _filled(self, type_: Any, leaves: Iterator[SSAValue]) -> _Tree:
        if isinstance(type_, TupleType):
            return [self._filled(part, leaves) for part in type_.types]
        return next(leaves)


def _require_types(op: Op, types: Sequence[Any]) -> None:
    if list(op.result_types) != list(types):
        raise InvalidModelError(f"the result of {place_of(op)} does not fit its operands")
