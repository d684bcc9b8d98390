"""Scalar expressions as WGSL.

8 and 16-bit integers live in 32 bits, and half-precision floats as their bits in a `u32`.

A shader compiler may fuse and reorder float arithmetic, and simplify it as if there were no NaN,
infinity or negative zero. It cannot see through `opaque`, which mixes in a zero that is known only
when the shader runs, so that is what stands between one float operation and the next.

A device may keep subnormal numbers or not. `flushed` makes them zero where a model needs that.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from tflower_compiler import expr
from tflower_compiler.expr import BOOL, F32, F64, INDEX, Expr, Scalar
from tflower_compiler.expr.sizes import is_symbolic, maximum
from tflower_compiler.vulkan.definitions import ROUNDED, Definition, definition_of

ZERO = "hidden_zero"

_SYMBOLS = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "div": "/",
    "and": "&",
    "or": "|",
    "xor": "^",
    "eq": "==",
    "ne": "!=",
    "lt": "<",
    "le": "<=",
}
_BUILTINS = {
    **{op: op for op in ("abs", "min", "max", "floor", "ceil", "sqrt", "fma")},
    "round_even": "round",
    "popcount": "countOneBits",
    "leading_zeros": "countLeadingZeros",
}
_ARITHMETIC = frozenset(["add", "sub", "mul", "div", "fma", "sqrt"])
_NEVER_FLUSHED = frozenset(["select", "bitcast", "neg", "abs", "rem", "atan2", "fma"])
"""The first four only move bits, and TensorFlow leaves subnormals to the next two. Testing the
operands of `fma` would cost a contraction its speed."""
_SUFFIXES = {"i32": "i", "u32": "u", "i64": "li", "u64": "lu", "f32": "f", "f64": "lf"}

_OPAQUE = """fn opaque_{float}(x: {float}) -> {float} {{
  return bitcast<{float}>(bitcast<{bits}>(x) ^ {bits}({zero}));
}}"""

_FLUSHED = """fn flushed_{float}(x: {float}) -> {float} {{
  let bits = bitcast<{bits}>(x) ^ {bits}({zero});
  return bitcast<{float}>(select(bits, bits & {sign}, (bits & {infinity}) == 0));
}}"""

# Long division. Each subtraction is exact, since it takes away at least half.
_REMAINDER = """fn rem_{float}(a: {float}, b: {float}) -> {float} {{
  let size = bitcast<{bits}>(abs(a));
  let divisor = bitcast<{bits}>(abs(b));
  let infinity = {bits}({infinity});
  if size >= infinity || divisor > infinity || (divisor & infinity) == 0 {{
    return bitcast<{float}>(~{bits}({zero}));
  }}
  var rest = size;
  while rest >= divisor {{
    let part = divisor + (((rest - divisor) >> {width}u) << {width}u);
    rest = bitcast<{bits}>(bitcast<{float}>(rest) - bitcast<{float}>(part));
  }}
  return bitcast<{float}>(rest | (bitcast<{bits}>(a) ^ size));
}}"""


def type_name(scalar: Scalar) -> str:
    if scalar is BOOL:
        return "bool"
    if scalar in (F32, F64):
        return scalar.name
    return ("i" if scalar.is_signed else "u") + ("64" if is_wide(scalar) else "32")


def is_wide(scalar: Scalar) -> bool:
    return scalar.bits == 64 and scalar is not INDEX


def _integer(value: int, name: str) -> str:
    if name[0] == "i" and value == -(2 ** (int(name[1:]) - 1)):
        return f"({_integer(value + 1, name)} - 1)"
    return f"{value}{_SUFFIXES[name]}" if value >= 0 else f"({value}{_SUFFIXES[name]})"


def literal(value: float, scalar: Scalar) -> str:
    name = type_name(scalar)
    if scalar is BOOL:
        return "true" if value else "false"
    if not scalar.is_float:
        return _integer(expr.const(value, expr.I32).data if scalar is INDEX else int(value), name)
    bits = int(np.array(value, scalar.dtype).view(f"u{scalar.size}"))
    if scalar not in (F32, F64):
        return _integer(bits, name)
    if math.isfinite(value) and abs(value) >= np.finfo(scalar.dtype).tiny:
        return f"({value!r}{_SUFFIXES[name]})"
    unsigned = f"u{scalar.bits}"
    return f"bitcast<{name}>({_integer(bits, unsigned)} ^ {unsigned}({ZERO}))"


def _from_template(template: str, scalar: Scalar) -> str:
    bits, info = f"u{scalar.bits}", np.finfo(scalar.dtype)
    infinity = _integer((2**info.nexp - 1) << info.nmant, bits)
    sign = _integer(2 ** (scalar.bits - 1), bits)
    return template.format(
        float=scalar.name, bits=bits, zero=ZERO, width=info.nmant, infinity=infinity, sign=sign
    )


def _computes_on_floats(node: Expr) -> bool:
    if node.op in _NEVER_FLUSHED or not node.args or node.args[-1].type not in (F32, F64):
        return False
    return node.op != "cast" or node.type in (F32, F64)


def _wrapped(text: str, scalar: Scalar) -> str:
    """Brings a 32-bit result back into the range of a narrower type."""
    spare = 32 - scalar.bits
    if spare <= 0 or scalar is BOOL:
        return text
    return (
        f"(({text}) << {spare}u) >> {spare}u" if scalar.is_signed else f"({text}) & {scalar.high}u"
    )


def _floor_division(node: Expr, index: str) -> str:
    """By way of a number that is never negative, which divides faster."""
    divisor = node.data
    borrowed = max(-(node.args[0].low // divisor), 0)
    natural = f"u32({index} + {borrowed * divisor})" if borrowed else f"u32({index})"
    if divisor & (divisor - 1) == 0:
        shift = f"{index} >> {divisor.bit_length() - 1}u"
        return f"{index} & {divisor - 1}" if node.op == "mod" else shift
    if node.op == "mod":
        return f"i32({natural} % {divisor}u)"
    return f"i32({natural} / {divisor}u)" + (f" - {borrowed}" if borrowed else "")


def _sized_division(node: Expr, index: str, divisor: str) -> str:
    """For an index with no known least value, whose bits are flipped twice if it is negative."""
    if node.args[0].low >= 0:
        return f"i32(u32({index}) {'%' if node.op == 'mod' else '/'} u32({divisor}))"
    quotient = f"i32(u32({index} ^ ({index} >> 31u)) / u32({divisor})) ^ ({index} >> 31u)"
    return f"{index} - ({quotient}) * {divisor}" if node.op == "mod" else quotient


def _cast(node: Expr, value: str) -> str:
    [source], target = node.args, node.type
    is_widening = is_wide(target) and not (target.is_float or source.type.is_float)
    if is_widening and source.type.is_signed and not is_wide(source.type):
        # Mesa 22.3 narrows a comparison of this with a constant, and gets the least int32 wrong.
        value = f"i64({value}) ^ i64(u64({ZERO}))"
    elif is_widening and source.type.is_signed != target.is_signed:
        # In one step, wgpu would extend the sign or not as the target has one.
        value = f"{'i64' if source.type.is_signed else 'u64'}({value})"
    text = f"{type_name(target)}({value})"
    fits = source.type.is_float or (target.low <= source.low and source.high <= target.high)
    return text if fits or target.is_float else _wrapped(text, target)


def _clamp(node: Expr, value: str, bound: str) -> str | None:
    """An f32 minimum or maximum with a constant, if the values that it replaces have one sign.

    Their bits then run from the constant's to infinity's, a range that NaN is outside of.
    """
    if node.op not in ("min", "max") or node.type is not F32 or not node.args[1].is_const:
        return None
    sign, limit = (1 if node.op == "min" else -1), node.args[1].data
    if not 0 <= sign * limit < math.inf:
        return None
    ends = np.copysign([limit, math.inf], sign).astype(np.float32)
    kept, last = ends.view(np.uint32).tolist()
    return f"select({value}, {bound}, (bitcast<u32>({value}) - {kept + 1}u) < {last - kept}u)"


class Arithmetic:
    """Prints one node at a time, and gathers the `functions` that the text calls."""

    def __init__(self, rounds_division: bool, flushes: bool, is_nested: bool = False) -> None:
        self.functions: dict[str, str] = {}
        self.sizes: dict[int, str] = {}
        """The symbolic sizes that the text reads, with their names there."""
        self._rounds_division, self._flushes, self._is_nested = rounds_division, flushes, is_nested

    def text(self, node: Expr, operand: Callable[[Expr], str]) -> str:
        """`operand` gives a name or a literal for each operand of `node`."""
        args = [operand(arg) for arg in node.args]
        if not self._is_flushed(node):
            return self._operation(node, args)
        for number, arg in enumerate(node.args):
            is_tiny = arg.is_const and 0 < abs(arg.data) < np.finfo(arg.type.dtype).tiny
            if is_tiny or not (arg.is_const or self._is_flushed(arg)):
                args[number] = self._flushed(args[number], arg.type)
        text = self._operation(node, args)
        return text if node.type is BOOL else self._flushed(text, node.type)

    def size(self, size: int) -> str:
        if is_symbolic(size):
            return self.sizes.setdefault(size, f"size{len(self.sizes)}")
        return literal(size, INDEX)

    def _is_flushed(self, node: Expr) -> bool:
        return self._flushes and _computes_on_floats(node)

    def _flushed(self, text: str, scalar: Scalar) -> str:
        return f"{self._instantiate('flushed', _FLUSHED, scalar)}({text})"

    def _operation(self, node: Expr, args: list[str]) -> str:
        if len(args) == 2 and (clamp := _clamp(node, *args)):
            return clamp
        source = node.args[-1].type if node.args else INDEX
        definition = definition_of(node.op, source, node.type, self._is_nested)
        if source is F32 and not (self._rounds_division or self._is_nested):
            definition = definition or ROUNDED.get(node.op)
        if definition is not None:
            return f"{self._define(node, definition)}({', '.join(args)})"
        if source in (F32, F64):
            if node.op == "rem":
                return f"{self._instantiate('rem', _REMAINDER, source)}({', '.join(args)})"
            if node.op in _ARITHMETIC:
                args = self._shielded(node, args)
        return self._native(node, args, source)

    def _shielded(self, node: Expr, args: Sequence[str]) -> list[str]:
        shielded = list(args)
        for number, arg in enumerate(node.args):
            # Dividing by a constant would become a product, and `x - x` would become 0.
            is_second = number == 1 and (
                node.op == "div" or (node.op, arg) == ("sub", node.args[0])
            )
            is_hidden = arg.op in ("const", "local", "bitcast") or self._is_flushed(node)
            if is_second or not is_hidden:
                shielded[number] = (
                    f"{self._instantiate('opaque', _OPAQUE, arg.type)}({args[number]})"
                )
        return shielded

    def _native(self, node: Expr, args: Sequence[str], source: Scalar) -> str:
        match node.op, args:
            case "affine", _:
                pairs = zip(args, node.data, strict=False)
                terms = [arg if n == 1 else f"{arg} * {self.size(n)}" for arg, n in pairs]
                return " + ".join(terms + [self.size(node.data[-1])] * (node.data[-1] != 0))
            case (("floordiv" | "mod"), [index]):
                if is_symbolic(node.data) or (node.is_sized and node.data.bit_count() > 1):
                    return _sized_division(node, index, self.size(maximum(node.data, 1)))
                return _floor_division(node, index)
            case "select", [condition, if_true, if_false]:
                return f"select({if_false}, {if_true}, {condition})"
            case "cast", [value]:
                return _cast(node, value)
            case "bitcast", [value] if source.size == 2:
                held = expr.U16 if node.type.is_float else node.type
                return _wrapped(f"{type_name(held)}({value})", held)
            case "bitcast", [value]:
                return f"bitcast<{type_name(node.type)}>({value})"
            case "dot_s8", [left, right]:
                return f"dot4I8Packed(bitcast<u32>({left}), bitcast<u32>({right}))"
            case "xor", [left, right] if source is BOOL:
                return f"{left} != {right}"
            case (("lt" | "le"), [left, right]) if source is BOOL:
                return f"u32({left}) {_SYMBOLS[node.op]} u32({right})"
            case "neg", [value]:
                text = f"-{value}" if source.is_float else f"{literal(0, source)} - {value}"
            case "rem", [left, right]:
                # WGSL's own becomes an instruction that Vulkan leaves undefined below zero.
                text = f"{left} - {left} / {right} * {right}"
            case (("shl" | "shr"), [left, right]):
                count = (
                    f"{node.args[1].data % source.bits}u"
                    if node.args[1].is_const
                    else f"u32({right})"
                )
                text = f"{left} {'<<' if node.op == 'shl' else '>>'} {count}"
            case op, [left, right] if op in _SYMBOLS:
                text = f"{left} {_SYMBOLS[op]} {right}"
            case op, _:
                text = f"{_BUILTINS[op]}({', '.join(args)})"
        may_overflow = node.op in ("add", "sub", "mul", "neg", "abs", "shl")
        return _wrapped(text, node.type) if may_overflow else text

    def _instantiate(self, stem: str, template: str, scalar: Scalar) -> str:
        name = f"{stem}_{scalar.name}"
        if name not in self.functions:
            self.functions[name] = _from_template(template, scalar)
        return name

    def _define(self, node: Expr, definition: Definition) -> str:
        source = node.args[0].type
        name = f"{node.op}_{source.name}" + f"_{node.type.name}" * (node.op == "cast")
        if name not in _FUNCTION_TEXTS:
            _FUNCTION_TEXTS[name] = _function(name, definition, source, len(node.args))
        self.functions |= _FUNCTION_TEXTS[name]
        return name


_FUNCTION_TEXTS: dict[str, dict[str, str]] = {}
"""Each function that has been printed, together with those that it calls."""


def _function(name: str, definition: Definition, source: Scalar, arity: int) -> dict[str, str]:
    parameters = [expr.local(f"x{number}", source) for number in range(arity)]
    result = definition(*parameters)
    arithmetic = Arithmetic(rounds_division=False, flushes=False, is_nested=True)
    lines: list[str] = []

    @functools.cache
    def operand(node: Expr) -> str:
        if node.op in ("const", "local"):
            return literal(node.data, node.type) if node.is_const else node.data
        text = arithmetic.text(node, operand)
        lines.append(f"  let t{len(lines)} = {text};")
        return f"t{len(lines) - 1}"

    returned = operand(result)
    declared = ", ".join(f"{parameter.data}: {type_name(source)}" for parameter in parameters)
    header = f"fn {name}({declared}) -> {type_name(result.type)} {{"
    return arithmetic.functions | {name: "\n".join([header, *lines, f"  return {returned};", "}"])}
