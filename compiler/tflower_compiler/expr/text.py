"""Expressions as text, in a subset of Python's syntax so that `ast` can read it.

    i0 = range(4); r0_0 = range(8); reduce_add(mul(in0.f32[8*i0 + r0_0], f32(0.5)), r0_0)

Statements declare the variables and name shared nodes; the last one is the expression.
`source.type[index, valid]` is a load, and `name.type` or `name.type(lane)` a local.
"""

from __future__ import annotations

import ast
from collections import Counter

from tflower_compiler.expr.algebra import apply, bitcast, cast, select
from tflower_compiler.expr.nodes import TRUE, Expr, const, lane, load, local, node, variable
from tflower_compiler.expr.scalars import INDEX, OPERATIONS, REDUCTIONS, SCALARS
from tflower_compiler.expr.sizes import same
from tflower_compiler.expr.traversal import walk

_LONGEST_UNNAMED = 160
"""A part whose text has more characters gets a name. Two lines of a terminal can still be read."""


def expression_text(root: Expr) -> str:
    """Loads must read from sources that are identifiers."""
    nodes = walk(root)
    uses = Counter(arg for expr in nodes for arg in expr.args)
    texts: dict[Expr, str] = {}
    declarations: dict[str, str] = {}
    statements: list[str] = []
    for expr in nodes:
        if expr.op in ("var", "lane"):
            name = expr.data[0]
            # Sibling reductions may give one name to variables of different extents.
            name += f"__{expr.extent}" * (name in declarations)
            declarations[name] = (
                f"{name} = {'range' if expr.op == 'var' else 'lanes'}({expr.extent})"
            )
            texts[expr] = name
            continue
        text = _node_text(expr, [texts[arg] for arg in expr.args])
        is_shared = uses[expr] > 1 and expr.op not in ("const", "local")
        if is_shared or (len(text) > _LONGEST_UNNAMED and expr is not root):
            statements.append(f"t{len(statements)} = {text}")
            text = f"t{len(statements) - 1}"
        texts[expr] = text
    return "; ".join([*sorted(declarations.values()), *statements, texts[root]])


def _node_text(expr: Expr, args: list[str]) -> str:
    type_ = expr.type.name
    match expr.op:
        case "const" if expr.type is INDEX:
            return str(expr.data)
        case "const":
            short = str(expr.type.dtype.type(expr.data) if type_ == "f32" else expr.data)
            # Reading rounds to float64 first, which not every shortest decimal survives.
            is_kept = type_ != "f32" or const(float(short), expr.type) is expr
            return f"{type_}({short if is_kept else expr.data})"
        case "local":
            return f"{expr.data}.{type_}" + "".join(f"({arg})" for arg in args)
        case "load":
            return f"{expr.data}.{type_}[{args[0] if expr.args[1] is TRUE else ', '.join(args)}]"
        case "affine":
            pairs = zip(args, expr.data, strict=False)
            terms = [arg if same(factor, 1) else f"{factor}*{arg}" for arg, factor in pairs]
            return " + ".join(terms + [str(expr.data[-1])] * (not same(expr.data[-1], 0)))
        case "floordiv" | "mod":
            return f"{expr.op}({args[0]}, {expr.data})"
        case "cast":
            return f"{type_}({args[0]})"
        case "bitcast":
            return f"bitcast({args[0]}, {type_})"
        case "reduce":
            return f"reduce_{expr.data}({', '.join(args)})"
    name = f"{expr.op}_" if expr.op in ("and", "or") else expr.op
    return f"{name}({', '.join(args)})"


def parse_expression(text: str) -> Expr:
    """The inverse of `expression_text`. Raises ValueError on anything else."""
    names: dict[str, Expr] = {}
    try:
        *definitions, last = ast.parse(text).body
        for definition in definitions:
            match definition:
                case ast.Assign([ast.Name(name)], ast.Call(ast.Name("range"), [extent])):
                    names[name] = variable(name.partition("__")[0], ast.literal_eval(extent))
                case ast.Assign([ast.Name(name)], ast.Call(ast.Name("lanes"), [count])):
                    names[name] = lane(ast.literal_eval(count))
                case ast.Assign([ast.Name(name)], value):
                    names[name] = _read(value, names)
                case _:
                    raise ValueError(f"{ast.unparse(definition)} defines nothing")
        if not isinstance(last, ast.Expr):
            raise ValueError("the last statement must be an expression")
        return _read(last.value, names)
    except (SyntaxError, KeyError, TypeError, IndexError, ZeroDivisionError) as error:
        raise ValueError(f"bad expression ({type(error).__name__}: {error})") from None


def _number(tree: ast.expr) -> float | None:
    match tree:
        case ast.Constant(int() | float() as number):
            return number
        case ast.Name("inf" | "nan" as name):
            return float(name)
        case ast.UnaryOp(ast.USub(), operand) if (magnitude := _number(operand)) is not None:
            return -magnitude
    return None


def _read(tree: ast.expr, names: dict[str, Expr]) -> Expr:
    if (number := _number(tree)) is not None:
        return const(number)
    match tree:
        case ast.Name(name):
            return names[name]
        case ast.BinOp(left, ast.Add() | ast.Mult() as operator, right):
            op = "add" if isinstance(operator, ast.Add) else "mul"
            return apply(op, _read(left, names), _read(right, names))
        case ast.Attribute(ast.Name(name), type_):
            return local(name, SCALARS[type_])
        case ast.Call(ast.Attribute(ast.Name(name), type_), [lanes]):
            return local(name, SCALARS[type_], _read(lanes, names).extent)
        case ast.Subscript(ast.Attribute(ast.Name(source), type_), inside):
            parts = inside.elts if isinstance(inside, ast.Tuple) else [inside]
            return load(source, SCALARS[type_], *(_read(part, names) for part in parts))
        case ast.Call(ast.Name("bitcast"), [operand, ast.Name(type_)]):
            return bitcast(_read(operand, names), SCALARS[type_])
        case ast.Call(ast.Name(name), [operand]) if name in SCALARS:
            if (number := _number(operand)) is not None:
                return const(number, SCALARS[name])
            return cast(_read(operand, names), SCALARS[name])
        case ast.Call(ast.Name(name), operands):
            return _call(name, [_read(operand, names) for operand in operands])
    raise ValueError(f"cannot read {ast.unparse(tree)}")


def _call(name: str, args: list[Expr]) -> Expr:
    if name == "select":
        return select(*args)
    if name in ("floordiv", "mod"):
        return args[0] // args[1].data if name == "floordiv" else args[0] % args[1].data
    if name.startswith("reduce_") and (kind := name.removeprefix("reduce_")) in REDUCTIONS:
        return node("reduce", args[0].type, tuple(args), kind)
    if name.rstrip("_") not in OPERATIONS:
        raise ValueError(f"unknown operation {name}")
    return apply(name.rstrip("_"), *args)
