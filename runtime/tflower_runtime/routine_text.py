"""Translates a routine, which is a function in a small part of Python, to LLVM IR.

`routines.py` says what that part is. Every call is written out in place, and every variable is a
place on the stack, which LLVM then moves to a register.
"""

from __future__ import annotations

import ast
import builtins
import functools
import linecache
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from tflower_runtime.routine_builder import Builder, Growing, Kind, Value, integer

_OPERATORS = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.LShift: "shl", ast.RShift: "lshr",
    ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor",
}  # fmt: skip
_RELATIONS = {
    ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "slt", ast.LtE: "sle", ast.Gt: "sgt", ast.GtE: "sge",
}  # fmt: skip


_LISTS = {"bytearray": Kind.BYTES, "list[int]": Kind.INTS, "list[bytes]": Kind.STRINGS}


@dataclass
class _Frame:
    """One call that is being written out."""

    function: Any
    end: str
    variables: dict[str, Any] = field(default_factory=dict)
    loops: list[tuple[str, str]] = field(default_factory=list)
    """Where `continue` and `break` go."""


@functools.cache
def _definitions(path: str) -> dict[str, ast.FunctionDef]:
    tree = ast.parse("".join(linecache.getlines(path)))
    return {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}


class Translation(Builder):
    """The code of `function` for arguments of `kinds`."""

    def __init__(self, function: Callable[..., Any], kinds: Sequence[Kind]) -> None:
        super().__init__()
        self._frames: list[_Frame] = []
        returned = self._call(function, [self.argument(kind) for kind in kinds]) or []
        self.finish(returned if isinstance(returned, list) else [returned])

    def _assign(self, name: str, value: Any) -> None:
        variables = self._frames[-1].variables
        if name not in variables:
            variables[name] = self.variable_for(value)
        self.write(variables[name], value)

    def _call(self, function: Any, arguments: Sequence[Any]) -> Any:
        definition = _definitions(function.__code__.co_filename)[function.__name__]
        self._frames.append(frame := _Frame(function, self.name()))
        for parameter, argument in zip(definition.args.args, arguments, strict=True):
            self._assign(parameter.arg, argument)
        self._block(definition.body[ast.get_docstring(definition) is not None :])
        self.leave(f"br label {frame.end}", frame.end)
        self._frames.pop()
        return self.read(frame.variables.get("return"))

    def _block(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            self._statement(statement)

    def _statement(self, node: ast.stmt) -> None:
        frame = self._frames[-1]
        match node:
            case ast.Expr(value):
                self._evaluate(value)
            case ast.Assign([target], value):
                self._bind(target, self._evaluate(value))
            case ast.AugAssign(target, operator, value):
                self._bind(target, self._evaluate(ast.BinOp(target, operator, value)))
            case ast.AnnAssign(ast.Name(name), annotation) if (
                len(self._frames) == 1 and not frame.loops
            ):
                frame.variables[name] = self.new_list(_LISTS[ast.unparse(annotation)])
            case ast.If(test, body, other):
                self.choose(
                    self._truth(test), lambda: self._block(body), lambda: self._block(other)
                )
            case ast.While(test, body, []):
                self._loop(lambda: self._truth(test), lambda: self._block(body))
            case ast.For(target, source, body, []):
                self._for(target, source, body)
            case ast.Continue() | ast.Break():
                self.leave(f"br label {frame.loops[-1][isinstance(node, ast.Break)]}")
            case ast.Return(value):
                if value:
                    self._assign("return", self._evaluate(value))
                self.leave(f"br label {frame.end}")
            case ast.Raise(ast.Call(class_, [ast.Constant(str(message))])):
                self.fail(self._evaluate(class_), message)
            case _:
                raise SyntaxError(f"a routine cannot have `{ast.unparse(node)}`")

    def _bind(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Name(name):
                self._assign(name, value)
            case ast.Tuple(targets):
                for part in zip(targets, value, strict=True):
                    self._bind(*part)
            case ast.Subscript(_, ast.Slice()):
                self.overwrite(self._view(target), value)
            case ast.Subscript(sequence, index) if (x := self._view(sequence)).kind is Kind.INTS:
                self.store(x, self._number(index), value)
            case _:
                raise SyntaxError(f"a routine cannot assign to `{ast.unparse(target)}`")

    def _loop(self, test: Callable[[], str], body: Callable[[], None]) -> None:
        start, end, loops = self.name(), self.name(), self._frames[-1].loops
        self.leave(f"br label {start}", start)
        self.require(test(), end)
        loops.append((start, end))
        body()
        loops.pop()
        self.leave(f"br label {start}", end)

    def _for(self, target: ast.expr, source: ast.expr, body: Sequence[ast.stmt]) -> None:
        match source:
            case ast.Call(ast.Name("range"), arguments):
                sequence, bounds = None, [*map(self._number, arguments)]
            case _:
                bounds = [(sequence := self._view(source)).number]
        start, end, step, *_ = ["0"] * (len(bounds) == 1) + [*bounds, "1"]
        self.write(counter := self.variable_for(integer(start)), integer(start))

        def turn() -> None:
            now = self.read(counter)
            self.write(counter, integer(self.let(f"add i64 {now.number}, {step}")))
            self._bind(target, self.element(sequence, now.number) if sequence else now)
            self._block(body)

        self._loop(lambda: self.let(f"icmp slt i64 {self.read(counter).number}, {end}"), turn)

    def _number(self, node: ast.expr) -> str:
        value = self._evaluate(node)
        if value.kind is not Kind.INT:
            raise TypeError(f"`{ast.unparse(node)}` is no integer")
        return str(value.number)

    def _view(self, node: ast.expr) -> Value:
        value = self._evaluate(node)
        view: Value = self.read(value.contents) if isinstance(value, Growing) else value
        return view

    def _truth(self, node: ast.expr) -> str:
        return self.let(f"icmp ne i64 {self._view(node).number}, 0")

    def _evaluate(self, node: ast.expr) -> Any:
        frame = self._frames[-1]
        match node:
            case ast.Constant(value):
                return self.constant(value)
            case ast.Name(name) if name in frame.variables:
                return self.read(frame.variables[name])
            case ast.Name(name):
                return self.constant((vars(builtins) | frame.function.__globals__)[name])
            case ast.Tuple(parts):
                return [*map(self._evaluate, parts)]
            case ast.BinOp(left, operator, right):
                operands = f"{self._number(left)}, {self._number(right)}"
                return integer(self.let(f"{_OPERATORS[type(operator)]} i64 {operands}"))
            case ast.UnaryOp(ast.USub(), operand):
                return integer(self.let(f"sub i64 0, {self._number(operand)}"))
            case ast.UnaryOp(ast.Not(), operand):
                return self.flag(self.let(f"xor i1 {self._truth(operand)}, true"))
            case ast.Compare(left, [ast.In()], [ast.Tuple(options)]):
                tests = [ast.Compare(left, [ast.Eq()], [option]) for option in options]
                return self._evaluate(ast.BoolOp(ast.Or(), [*tests]))
            case ast.Compare(left, [relation], [right]):
                return self.compare(self._view(left), _RELATIONS[type(relation)], self._view(right))
            case ast.Compare(left, [relation, *relations], [middle, *others]):
                pairs = (
                    ast.Compare(left, [relation], [middle]),
                    ast.Compare(middle, relations, others),
                )
                return self._evaluate(ast.BoolOp(ast.And(), [*pairs]))
            case ast.BoolOp(_, [last]):
                return self.flag(self._truth(last))
            case ast.BoolOp(operator, [first, *rest]):
                is_or, later = isinstance(operator, ast.Or), ast.BoolOp(operator, rest)
                sides = (ast.Constant(1), later) if is_or else (later, ast.Constant(0))
                return self._evaluate(ast.IfExp(first, *sides))
            case ast.IfExp(test, yes, no):
                return self.either(
                    self._truth(test), lambda: self._view(yes), lambda: self._view(no)
                )
            case ast.Subscript(sequence, ast.Slice(lower, upper, None)):
                view = self._view(sequence)
                start = self._number(lower) if lower else "0"
                return self.slice(view, start, self._number(upper) if upper else view.number)
            case ast.Subscript(sequence, index):
                return self.element(self._view(sequence), self._number(index))
            case ast.Call(ast.Name("len"), [sequence]):
                return integer(self._view(sequence).number)
            case ast.Call(ast.Name("bytes"), [sequence]):
                return self._view(sequence)
            case ast.Call(ast.Name("min" | "max" as name), [left, right]):
                a, b = self._number(left), self._number(right)
                is_first = self.let(f"icmp {'slt' if name == 'min' else 'sgt'} i64 {a}, {b}")
                return integer(self.let(f"select i1 {is_first}, i64 {a}, i64 {b}"))
            case ast.Call(
                ast.Attribute(ast.Name("int"), "from_bytes"), [text, ast.Constant("little")]
            ):
                return self.word(self._view(text))
            case ast.Call(ast.Attribute(owner, "clear"), []):
                return self.clear(self._evaluate(owner))
            case ast.Call(ast.Attribute(owner, "append"), [item]):
                return self.append(self._evaluate(owner), self._view(item))
            case ast.Call(ast.Attribute(owner, "extend"), [text]):
                return self.extend(self._evaluate(owner), self._view(text))
            case ast.Call(function, arguments, []):
                return self._call(self._evaluate(function), [*map(self._evaluate, arguments)])
        raise SyntaxError(f"a routine cannot have `{ast.unparse(node)}`")
