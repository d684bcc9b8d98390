"""Modules to and from MLIR text."""

from __future__ import annotations

import contextlib
import functools
import io
import re
from typing import Any, TypeVar

import numpy as np
from xdsl.context import Context
from xdsl.dialects import builtin
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Attribute, Operation, Region
from xdsl.parser import Parser, ParserState
from xdsl.printer import Printer
from xdsl.rewriter import Rewriter
from xdsl.utils.exceptions import DiagnosticException, ParseError
from xdsl.utils.lexer import Input, Span
from xdsl.utils.mlir_lexer import MLIRLexer, MLIRTokenKind, StringLiteral

from tflower_compiler.ir import (
    common_syntax,
    limits,
    stablehlo_syntax,
    tensor_text,
    tensorflow_syntax,
    tosa_syntax,
)
from tflower_compiler.ir.attributes import (
    Case,
    DialectAttribute,
    Elided,
    Int32s,
    Literal,
    Spelled,
    Symbol,
)
from tflower_compiler.ir.definitions import is_specified, verify_attribute_names, verify_definition
from tflower_compiler.ir.failures import place_of
from tflower_compiler.ir.jumps import remove_jumps
from tflower_compiler.ir.operations import Function, Module, Op, argument_types, op_class
from tflower_compiler.ir.quick_nodes import named_location
from tflower_compiler.ir.tuples import remove_tuples
from tflower_compiler.ir.types import (
    ELEMENTS,
    NONE,
    STRING,
    UNKNOWN,
    Type,
)
from tflower_compiler.ir.verification import verify_type
from tflower_runtime.errors import InvalidModelError

_Container = TypeVar("_Container", Function, Module)

_CUSTOM_SYNTAX: dict[str, type[Operation]] = {
    name: op
    for op in (builtin.ModuleOp, FuncOp, ReturnOp)
    for name in (op.name, op.name.partition(".")[2])
}
_RESOURCE = re.compile(
    r'(?:(?<![\w$.])([\w$.]++)|"([^"\n]*+)")\s*:\s*"0x[0-9A-Fa-f]{8}([0-9A-Fa-f]*)"'
)
"""An entry of the metadata at the end of a file: a name, an alignment, and the bytes."""
_LOCATION_ALIAS = re.compile(r"^[ \t]*(#\w+) = loc\(", re.MULTILINE)
_BOUNDS = re.compile(r"#stablehlo\.(bounds|type_extensions)<")
_XDSL_REFUSALS = (
    ArithmeticError,
    AssertionError,
    AttributeError,
    DiagnosticException,
    LookupError,
    NotImplementedError,
    TypeError,
    ValueError,
)
"""xDSL builds attributes and types as it reads, and their constructors refuse bad text so."""


def print_module(module: Operation, *, generic: bool = False, locations: bool = False) -> str:
    """Our ops always print in the generic syntax; `generic` extends that to functions."""
    stream = io.StringIO()
    _Printer(stream, print_generic_format=generic, print_debuginfo=locations).print_op(module)
    return stream.getvalue() + "\n"


def parse_module(
    text: str, filename: str = "<input>", first_line: int = 1, *, is_generated: bool = False
) -> Module:
    """Raises InvalidModelError, with the line and column, if `text` is not a module.

    Its ops must be as their specifications have them, unless it `is_generated` by a library,
    which makes no typing errors and may know newer specifications.
    """
    try:
        parser = _Parser(Context(allow_unregistered=True), "\n" * (first_line - 1) + text, filename)
        parsed = parser.parse_module()
    except ParseError as error:
        place = error.span.get_location()
        raise InvalidModelError(f"{filename}:{place.line}:{place.col}: {error.msg}") from None
    except RecursionError:
        raise InvalidModelError(f"{filename}: it is nested too deeply to be read") from None
    for op in list(parsed.walk()):
        # Adopting an op may have dropped its region.
        if not parsed.is_ancestor(op):
            continue
        adopted = _adopt(op, filename)
        if isinstance(adopted, Op) and not is_generated:
            _verify(adopted, parser.starts.get(op), filename)
    module = _take_over(parsed, Module)
    for op in [op for op in module.walk() if isinstance(op, FuncOp | builtin.ModuleOp)]:
        if isinstance(op, builtin.ModuleOp):
            _take_over(op, Module)
            continue
        function = _take_over(op, Function)
        if len(function.body.blocks) > 1:
            remove_jumps(function, op.function_type.outputs.data)
        if parser.has_tuples:
            remove_tuples(function)
    tensorflow_syntax.unwrap(module)
    return module


def refuse_scalars(module: Module) -> None:
    """Text may hold numbers that are no tensors, but no pass takes them."""
    for op in module.walk():
        arguments = [x for region in op.regions for block in region.blocks for x in block.args]
        for value in (*arguments, *op.results):
            if isinstance(value.type, builtin.IndexType | builtin.IntegerType | builtin.AnyFloat):
                verify_type(value.type, f"a value of {op.name}")


def _take_over(op: Operation, kind: type[_Container]) -> _Container:
    """Puts our own function or module in the place of xDSL's."""
    regions = [op.detach_region(region) for region in op.regions]
    ours = kind(attributes=op.attributes, regions=regions, location=op.location)
    ours.properties = {key: item for key, item in op.properties.items() if key != "function_type"}
    if op.parent:
        op.parent.insert_op_before(ours, op)
        op.detach()
    return ours


class _Printer(Printer):
    """Prints a function or a module as xDSL's own op, which borrows its region for that."""

    def print_op(self, op: Operation) -> None:
        if not isinstance(op, Function | Module):
            return super().print_op(op)
        twin: Operation
        if isinstance(op, Function):
            end = op.body.block.last_op
            twin = FuncOp(op.sym_name, (argument_types(op), end.operand_types if end else ()))
        else:
            twin = builtin.ModuleOp([])
        for key, item in op.properties.items():
            twin.properties[key] = builtin.StringAttr(item.data) if type(item) is Literal else item
        twin.attributes, twin.regions, twin.location = op.attributes, op.regions, op.location
        return super().print_op(twin)


def _verify(op: Op, start: Span | None, filename: str) -> None:
    try:
        verify_attribute_names(op)
        verify_definition(op)
    except InvalidModelError as error:
        place = f"{filename}:{start.get_location().line}" if start else filename
        raise InvalidModelError(f"{place}: {place_of(op)}: {error}") from None


def _adopt(op: Operation, filename: str) -> Operation:
    """A parsed op in the form that `make_op` builds. Checks the shape of its regions."""
    tensorflow_syntax.drop_descriptions(op)
    if isinstance(op, FuncOp) and not op.body.blocks:
        return _declaration(op)
    for region in op.regions if op.name != "builtin.module" else ():
        has_room = len(region.blocks) == 1 or isinstance(op, FuncOp)
        if not has_room or any(block.is_empty for block in region.blocks):
            raise InvalidModelError(f"{filename}: a region of {op.name} is not one block of ops")
    if isinstance(op, ReturnOp):
        ours = op_class(op.name)(
            operands=op.operands,
            result_types=op.result_types,
            attributes=op.attributes | op.properties,
            location=op.location,
        )
        Rewriter.replace_op(op, ours)
        op = ours
    if isinstance(op, Op):
        op.attributes |= op.properties
        op.properties.clear()
    try:
        values = {name: _value(item) for name, item in op.attributes.items()}
    except (OverflowError, ValueError) as error:
        raise InvalidModelError(f"{filename}: bad attribute of {op.name}: {error}") from None
    values = tosa_syntax.with_enumerations(op.name, values)
    values = tensorflow_syntax.with_stored_values(op, values)
    op.attributes = {name: Literal(value) for name, value in values.items()}
    return op


def _declaration(function: FuncOp) -> Op:
    """A function without a body is no `Function`, but one of the module's `declarations`."""
    attributes = {name: Literal(_value(item)) for name, item in function.properties.items()}
    op = op_class(function.name)(attributes=attributes, regions=[Region()])
    Rewriter.replace_op(function, op)
    return op


def _value(attribute: Attribute) -> Any:
    """The Python value of one of xDSL's attributes."""
    match attribute:
        case Literal() | builtin.StringAttr() | builtin.BytesAttr():
            return attribute.data
        case builtin.UnitAttr():
            return None
        case builtin.IntegerAttr() | builtin.FloatAttr():
            number, element = attribute.value.data, str(attribute.type)
            if element == "i1":
                return bool(number)
            if element in ("i64", "f32") or element not in ELEMENTS:
                return number
            return np.array(number).astype(ELEMENTS[element])[()]
        case builtin.ArrayAttr():
            return [_value(item) for item in attribute.data]
        case builtin.DictionaryAttr():
            return {name: _value(item) for name, item in attribute.data.items()}
        case builtin.DenseArrayBase():
            element, items = str(attribute.elt_type), attribute.get_values()
            kind: Any = Int32s if element == "i32" else tuple
            return kind(map(bool, items) if element == "i1" else items)
        case builtin.SymbolRefAttr():
            return Symbol(attribute.string_value())
    text = str(attribute)
    return ELEMENTS.get(tensorflow_syntax.QUANTIZED_ELEMENTS.get(text, text), attribute)


class _Lexer(MLIRLexer):
    # xDSL's own pattern takes exponential time over a string that is never closed.
    _unescaped_characters_regex = re.compile(r'"(?:[^"\\\n\v\f]++|\\(?:["nt\\]|[0-9A-Fa-f]{2}))*+"')


class _Parser(Parser):
    """xDSL's parser, building our own types, tensors and ops."""

    def __init__(self, context: Context, text: str, filename: str = "<input>") -> None:
        super().__init__(context, "", filename)
        self._parser_state = ParserState(_Lexer(Input(text, filename)))
        self.starts: dict[Operation, Span] = {}
        """The first token of each op, for messages."""
        self.has_tuples = False
        self._contents: dict[int, tuple[Type, str]] = {}
        """By the identity of each `variant` type, that type and what it tells of its contents."""

    def parse_operation(self) -> Operation:
        start = self._current_token.span
        op = super().parse_operation()
        self.starts[op] = start
        if op.results and (found := self._contents.get(id(op.results[0].type))):
            tensorflow_syntax.note_elements(op, found[1])
        return op

    def parse_custom_syntax(self, name: str) -> Operation:
        if name.startswith(("stablehlo.", "chlo.", "mhlo.", "interpreter.")):
            return stablehlo_syntax.parse_op(self, name)
        if name.startswith(("tf.", "tfl.", "tf_executor.")):
            return tensorflow_syntax.parse_op(self, name)
        if name in common_syntax.PARSERS:
            return common_syntax.PARSERS[name](self, name)
        if not name.startswith("tosa."):
            self.raise_error(f"{name} must be in the generic syntax (--mlir-print-op-generic)")
        return tosa_syntax.parse_op(self, name)

    def parse_generic_syntax(self, name: str) -> Operation:
        """Reads what follows the op's name."""
        return self._parse_generic_operation(op_class(name))

    def is_at(self, token: str) -> bool:
        return self._current_token.text == token

    def parse_module(self, allow_implicit_module: bool = True) -> builtin.ModuleOp:
        if self._current_token.kind == MLIRTokenKind.EOF:
            return builtin.ModuleOp([])
        try:
            return super().parse_module(allow_implicit_module)
        except ParseError:
            raise
        except _XDSL_REFUSALS as error:
            self.raise_error(str(error) or "this is not valid here")

    def parse_optional_str_literal(self) -> str | None:
        """xDSL prints a name outside ASCII with escapes, and then takes it for bytes."""
        if self._current_token.kind == MLIRTokenKind.BYTES_LIT:
            with contextlib.suppress(UnicodeDecodeError):
                text = StringLiteral.from_span(self._current_token.span).string_contents
                self._consume_token()
                return text
        return super().parse_optional_str_literal()

    def _get_op_by_name(self, name: str) -> type[Operation]:
        if name.startswith("mhlo.") and is_specified(twin := f"stable{name[1:]}"):
            name = twin
        return _CUSTOM_SYNTAX.get(name) or op_class("func.call" if name == "call" else name)

    def _parse_tensor_attrs(self) -> Any:
        shape, element = self.parse_shape()
        # StableHLO's upper bounds of unknown dimensions say nothing about the values.
        has_encoding = self.parse_optional_punctuation(",")
        if has_encoding and not _BOUNDS.match(str(self.parse_attribute())):
            self.raise_error("a tensor type cannot have this encoding")
        dims = None if shape is None else [max(size, UNKNOWN) for size in shape]
        type_ = tensor_text.tensor_type(dims, str(element))
        if type_.special == "!tf_type.variant":
            self._contents[id(type_)] = type_, str(element)
        return type_

    def parse_optional_type(self) -> Any:
        parsed = super().parse_optional_type()
        self.has_tuples |= isinstance(parsed, builtin.TupleType)
        if isinstance(parsed, builtin.NoneType):
            return NONE
        if not isinstance(parsed, builtin.UnregisteredAttr):
            return parsed
        if parsed.attr_name.data in tensorflow_syntax.CONTROL_TYPES:
            return NONE
        if parsed.attr_name.data in ("mhlo.token", "stablehlo.token"):
            return Type.of_special("!stablehlo.token")
        if parsed.attr_name.data == "tosa.shape":
            return Type.of_special("!tosa.shape", [int(parsed.value.data)])
        return parsed

    def parse_optional_attribute(self) -> Attribute | None:
        parsed = super().parse_optional_attribute()
        if not isinstance(parsed, builtin.UnregisteredAttr) or parsed.is_type.data:
            return parsed
        name, body = parsed.attr_name.data, parsed.value.data.strip()
        name = re.sub(r"^mhlo\.", "stablehlo.", name)
        if (value := tensorflow_syntax.attribute_value(name, body)) is not NotImplemented:
            return Literal(value)
        if name == "tf_type.tensor_proto" and self.parse_optional_punctuation(":"):
            return Literal(Spelled(f"#tf_type<tensor_proto {body}> : {self.parse_type()}"))
        if parse := DialectAttribute.parsers.get(name):
            return Literal(parse(body))
        return Literal(Case(name, body, spaced=bool(parsed.is_opaque.data)))

    def _parse_builtin_dense_attr(self) -> Any:
        self.parse_punctuation("<")
        is_empty = self._current_token.kind == MLIRTokenKind.GREATER
        content = [] if is_empty else self._parse_dense_content()
        type_ = self._parse_end_of_literal()
        flat = tensor_text.elements(content, type_)
        return tensor_text.tensor_literal(flat, type_, may_repeat=not isinstance(content, list))

    def _parse_optional_builtin_parametrized_attr(self) -> Attribute | None:
        if not self.parse_optional_keyword("sparse"):
            return super()._parse_optional_builtin_parametrized_attr()
        self.parse_punctuation("<")
        parts = [] if self.is_at(">") else [self._parse_dense_content()]
        if parts and self.parse_punctuation(","):
            parts.append(self._parse_dense_content())
        type_ = self._parse_end_of_literal()
        limits.check_shape(type_.shape, "a sparse literal")
        array = np.full(type_.shape, b"" if type_.dtype == STRING else 0, type_.dtype)
        if parts:
            places = tensor_text.elements(parts[0], Type([], np.int64))
            places = np.repeat(places, array.ndim) if isinstance(parts[0], str) else places
            flat = np.ravel_multi_index(tuple(places.reshape(-1, array.ndim).T), array.shape)
            array.reshape(-1)[flat] = tensor_text.elements(parts[1], type_.with_shape(flat.shape))
        return tensor_text.tensor_literal(array.ravel(), type_, may_repeat=False)

    def _parse_builtin_opaque_attr(self) -> Any:
        """Until 2022, the options of `tfl.custom` were written so."""
        parsed = super()._parse_builtin_opaque_attr()
        if parsed.ident.data != "tfl":
            return parsed
        return Literal(bytes.fromhex(parsed.value.data.removeprefix("0x")))

    def _parse_builtin_dense_resource_attr(self) -> Any:
        self.parse_punctuation("<")
        name = self.parse_identifier_or_str_literal()
        if name == "__elided__":
            return Literal(Elided(self._parse_end_of_literal()))
        if name not in self._resources:
            self.raise_error(f"the file does not hold the resource {name!r}")
        type_ = self._parse_end_of_literal()
        flat = tensor_text.raw_elements(bytes.fromhex(self._resources[name]), type_)
        return tensor_text.tensor_literal(flat, type_, may_repeat=False)

    @functools.cached_property
    def _resources(self) -> dict[str, str]:
        """They are needed before the parser reaches them."""
        metadata = self.lexer.input.content.rpartition("{-#")[2]
        return {bare or quoted: digits for bare, quoted, digits in _RESOURCE.findall(metadata)}

    def _parse_location(self) -> Any:
        """Only names are of use."""
        return named_location(self._location_name(follows_aliases=True))

    def _location_name(self, follows_aliases: bool = False) -> str:
        if alias := self._parse_optional_token(MLIRTokenKind.HASH_IDENT):
            return self._aliased_name(alias.text) if follows_aliases else ""
        if self.parse_optional_keyword("unknown"):
            return ""
        if self.parse_optional_keyword("callsite"):
            with self.in_parens():
                name = self._location_name(follows_aliases)
                self.parse_keyword("at")
                self._location_name()
            return name
        if self.parse_optional_keyword("fused"):
            self.parse_optional_comma_separated_list(self.Delimiter.ANGLE, self.parse_attribute)
            names = self.parse_comma_separated_list(
                self.Delimiter.SQUARE, lambda: self._location_name(follows_aliases)
            )
            # TensorFlow puts the node's op first, as `AddV2:`.
            return next((name for name in names if name and not name.endswith(":")), "")
        name = self.parse_str_literal()
        if self.is_at(":"):
            while self.parse_optional_punctuation(":") or self.parse_optional_keyword("to"):
                self.parse_optional_integer()
            return ""
        self.parse_optional_comma_separated_list(self.Delimiter.PAREN, self._location_name)
        return name

    def _aliased_name(self, alias: str) -> str:
        """MLIR defines most aliases of locations after their uses."""
        found = self._location_aliases.get(alias, "")
        if isinstance(found, int):
            here, self._location_aliases[alias] = self.pos, ""
            self._resume_from(found)
            found = self._location_aliases[alias] = self._location_name(follows_aliases=True)
            self._resume_from(here)
        return found

    @functools.cached_property
    def _location_aliases(self) -> dict[str, int | str]:
        """Where each is defined, or its name once that has been read."""
        matches = _LOCATION_ALIAS.finditer(self.lexer.input.content)
        return {match[1]: match.end() for match in matches}

    def _parse_file_metadata_dictionary(self) -> None:
        ends = (MLIRTokenKind.FILE_METADATA_END, MLIRTokenKind.EOF)
        while self._consume_token().kind not in ends:
            pass

    def _parse_end_of_literal(self) -> Type:
        self.parse_punctuation(">")
        self.parse_punctuation(":")
        type_ = self.parse_type()
        if not isinstance(type_, Type) or not type_.is_static:
            self.raise_error("a dense literal needs a tensor type with a static shape")
        return type_

    def _parse_dense_content(self) -> Any:
        """A flat list of elements, or one element: bytes, a number's text, or a pair of those."""
        kind = self._current_token.kind
        if kind == MLIRTokenKind.L_SQUARE:
            rows = self.parse_comma_separated_list(self.Delimiter.SQUARE, self._parse_dense_content)
            return [item for row in rows for item in (row if isinstance(row, list) else [row])]
        if kind == MLIRTokenKind.L_PAREN:
            real, imaginary = self.parse_comma_separated_list(
                self.Delimiter.PAREN, self._parse_dense_content
            )
            return real, imaginary
        if kind == MLIRTokenKind.STRING_LIT:
            return self.parse_str_literal().encode()
        if kind == MLIRTokenKind.BYTES_LIT:
            return self.parse_bytes_literal()
        sign = self.parse_optional_punctuation("-") or ""
        return sign + self._consume_token().text
