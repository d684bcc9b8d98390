"""Which operands each kind of node takes. Builders trust their callers, and files are checked."""

from __future__ import annotations

from tflower_compiler.expr.nodes import Expr
from tflower_compiler.expr.scalars import (
    BF16,
    BOOL,
    COMPARISONS,
    F16,
    I32,
    INDEX,
    OPERATIONS,
    PACKED_DOTS,
    REDUCTIONS,
)
from tflower_compiler.expr.sizes import is_symbolic

_FUNCTIONS = """
    floor ceil round_even sqrt cbrt exp expm1 log log1p logistic tanh sin cos tan pow atan2 fma
"""
_ON_FLOATS = frozenset(_FUNCTIONS.split())
_ON_INTEGERS = frozenset(["and", "or", "xor", "shl", "shr", "popcount", "leading_zeros"])
_ON_WORDS = frozenset(["mul_high", "mul_add_high", "even_bytes", "odd_bytes", *PACKED_DOTS])
_ON_BOOLEANS = frozenset(["and", "or", "xor", *COMPARISONS])
_ARITIES = {name: getattr(function, "nin", 0) for name, function in OPERATIONS.items()} | {
    **dict.fromkeys(["popcount", "leading_zeros", "logistic"], 1),
    **dict.fromkeys(["div", "even_bytes", "odd_bytes", *PACKED_DOTS], 2),
    **dict.fromkeys(["fma", "mul_high"], 3),
    "mul_add_high": 4,
}


def fault_of(node: Expr) -> str | None:
    """Why no code can be generated for `node`, or why that code could trap."""
    args = node.args
    match node.op:
        case "var" | "lane" if not _is_positive(node.data[1]):
            return f"{node.data[0]} ranges over {node.data[1]} values"
        case "load" if args[0].type is not INDEX or args[1].type is not BOOL or node.type is INDEX:
            return "a load takes an index and a truth value, and gives an element"
        case "select" if args[0].type is not BOOL:
            return f"select needs a truth value, not {args[0].type}"
        case "bitcast" if node.type.bits != args[0].type.bits:
            return f"{args[0].type} has other bits than {node.type}"
        case "floordiv" | "mod" if args[0].type is not INDEX or not _is_positive(node.data):
            return f"{node.op} takes an index and a positive number"
        case "affine" if any(arg.type is not INDEX for arg in args):
            return "only indices can be terms of an index"
        case "reduce":
            if len(args) < 2 or any(arg.op not in ("var", "lane") for arg in args[1:]):
                return "a reduction needs variables to bind"
            is_plain = node.type not in (F16, BF16, INDEX) and len(set(args[1:])) == len(args) - 1
            if not is_plain or not _takes(REDUCTIONS[node.data], node):
                return f"reduce_{node.data} does not take {node.type}"
        case op if op in OPERATIONS:
            if len(args) != _ARITIES[op] or not _takes(op, args[0]):
                return f"{op} does not take {', '.join(arg.type.name for arg in args)}"
            if op in ("shl", "shr") and (args[1].high < 0 or args[1].low >= node.type.bits):
                return f"{op} shifts by more than the {node.type.bits} bits"
            if op in ("div", "rem") and not node.type.is_float and not _can_divide(*args):
                return "an integer division may be by zero, or overflow"
    return None


def _is_positive(number: object) -> bool:
    """A symbolic size may be zero, but then no loop reaches what depends on it."""
    return is_symbolic(number) or (isinstance(number, int) and number > 0)


def _takes(op: str, operand: Expr) -> bool:
    type_ = operand.type
    if type_ is BOOL:
        return op in _ON_BOOLEANS
    if op in _ON_WORDS:
        return type_ is I32
    return op not in (_ON_INTEGERS if type_.is_float else _ON_FLOATS)


def _can_divide(dividend: Expr, divisor: Expr) -> bool:
    """Whether bounds rule out what traps, or `select(traps, 1, b)` is the divisor."""
    guards: set[Expr] = set()
    if divisor.op == "select" and divisor.args[1].low > 0:
        condition, _, divisor = divisor.args
        guards = {condition, *(condition.args if condition.op == "or" else ())}
    traps = [divisor.eq(0)]
    if dividend.type.is_signed:
        traps.append(dividend.eq(dividend.type.low) & divisor.eq(-1))
    return all(trap in guards or trap.high == 0 for trap in traps)
