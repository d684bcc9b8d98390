"""Replaces each tuple of a module by its tensors, wherever it is passed, returned or carried."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from xdsl.dialects.builtin import TupleType
from xdsl.ir import Block, Region, SSAValue

from tflower_compiler.ir import limits
from tflower_compiler.ir.failures import place_of
from tflower_compiler.ir.operations import Function, Op, op_class
from tflower_runtime.errors import InvalidModelError, UnsupportedError

_Tree = SSAValue | list["_Tree"]


def remove_tuples(function: Function) -> None:
    """Changes `function` in place. Nested tuples give their tensors in the order of the text."""
    what = f"with its tuples taken apart, the function {function.sym_name!r}"
    _Flattening(what).region(function.body)


class _Flattening:
    def __init__(self, what: str) -> None:
        self._what, self._steps = what, 0
        self._trees: dict[SSAValue, _Tree] = {}

    def region(self, region: Region) -> None:
        old = region.block
        if any(isinstance(type_, TupleType) for type_ in old.arg_types):
            new = Block(arg_types=self._leaves(list(map(self._nested, old.arg_types))))
            self._assign(old.args, self._trees_of(old.arg_types, iter(new.args)))
            new.add_ops([old.detach_op(op) for op in list(old.ops)])
            region.detach_block(old)
            region.add_block(new)
        replaced = [op for op in list(region.ops) if isinstance(op, Op) and self._replaces(op)]
        for op in reversed(replaced):
            region.block.erase_op(op, safe_erase=False)

    def _replaces(self, op: Op) -> bool:
        for region in op.regions:
            self.region(region)
        if any(isinstance(x.type, TupleType) and x not in self._trees for x in op.operands):
            raise InvalidModelError(f"{place_of(op)} uses a value before it is defined")
        operands = [self._trees.get(operand, operand) for operand in op.operands]
        results: Sequence[_Tree]
        if op.name == "stablehlo.tuple":
            part_types: Any = op.operand_types
            _require_types(op, [TupleType(part_types)])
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
            results = self._trees_of(op.result_types, iter(flat.results))
        else:
            return False
        self._assign(op.results, results)
        return True

    def _assign(self, values: Sequence[SSAValue], trees: Sequence[_Tree]) -> None:
        for old, new in zip(values, trees, strict=True):
            if isinstance(new, list):
                self._trees[old] = new
            else:
                old.replace_all_uses_with(new)

    def _count(self, depth: int) -> None:
        """With aliases, a short text can name a type of any size."""
        self._steps += 1
        limits.check_ops(self._steps, self._what)
        if depth > limits.NESTING:
            raise UnsupportedError(
                f"tuples are nested over {limits.NESTING} deep, which is the limit"
            )

    def _nested(self, type_: Any, depth: int = 0) -> Any:
        self._count(depth)
        if isinstance(type_, TupleType):
            return [self._nested(part, depth + 1) for part in type_.types]
        return type_

    def _leaves(self, trees: list[Any], depth: int = 0) -> list[Any]:
        self._count(depth)
        nested = (self._leaves(x, depth + 1) if isinstance(x, list) else [x] for x in trees)
        return [leaf for leaves in nested for leaf in leaves]

    def _trees_of(self, types: Iterable[Any], leaves: Iterator[SSAValue]) -> list[_Tree]:
        return [
            self._trees_of(x.types, leaves) if isinstance(x, TupleType) else next(leaves)
            for x in types
        ]


def _require_types(op: Op, types: Sequence[Any]) -> None:
    if list(op.result_types) != list(types):
        raise InvalidModelError(f"the result of {place_of(op)} does not fit its operands")
