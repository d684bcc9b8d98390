"""What all levels share: types, ops, text, and the driver that converts one level to the next."""

import importlib
from typing import TYPE_CHECKING, Any

from xdsl.ir import Block, SSAValue, Use

from tflower_compiler.ir import limits, variables, weights
from tflower_compiler.ir.attributes import (
    Case,
    Dense,
    DialectAttribute,
    Int32s,
    Symbol,
    is_splat,
    symbols_in,
)
from tflower_compiler.ir.builder import (
    Builder,
    Value,
    build_block,
    current_builder,
    emit,
    emit_many,
    emit_unconverted,
)
from tflower_compiler.ir.cleanup import clean_up, remove_dead_ops
from tflower_compiler.ir.conversion import (
    Conversion,
    NestedFailure,
    convert_module,
    current_conversion,
)
from tflower_compiler.ir.definitions import attributes_for
from tflower_compiler.ir.failures import (
    Failure,
    blame,
    place_of,
    results_for,
    unsupported_error,
)
from tflower_compiler.ir.folding import (
    SIZES,
    is_sized,
    keeps_weight,
    known,
    known_sizes,
    require_constant,
    require_size,
    require_sizes,
    size_values,
)
from tflower_compiler.ir.operations import (
    COUNTS,
    FLUSHES_SUBNORMALS,
    Function,
    Module,
    Op,
    argument_types,
    attributes_of,
    body_ops,
    captured_by,
    copy_block,
    copy_op,
    counts_of,
    declarations,
    declare_effects,
    flushes_subnormals,
    functions,
    is_public,
    make_function,
    make_module,
    make_op,
    replace_op,
    result_types,
    scope_of,
    set_attribute,
    set_public,
    structure_of,
    terminator,
    type_of,
    walk,
)
from tflower_compiler.ir.passes import PASSES, register_pass
from tflower_compiler.ir.patterns import (
    Blocked,
    Constant,
    Declined,
    Handle,
    NotConstant,
    Patterns,
    SizeArray,
)
from tflower_compiler.ir.quick_nodes import add_argument, make_block
from tflower_compiler.ir.rules import Folder, Rules
from tflower_compiler.ir.types import (
    ELEMENT_NAMES,
    NONE,
    STRING,
    UNKNOWN,
    Quantization,
    Shape,
    Type,
    is_float,
)
from tflower_compiler.ir.unknown_sizes import SizeWriter, convert_for_any_size, sized_attributes
from tflower_compiler.ir.verification import verify_module, verify_op, verify_type

if TYPE_CHECKING:
    from tflower_compiler.ir.text import parse_module, print_module, refuse_scalars

__all__ = [
    "COUNTS",
    "ELEMENT_NAMES",
    "FLUSHES_SUBNORMALS",
    "NONE",
    "PASSES",
    "SIZES",
    "STRING",
    "UNKNOWN",
    "Block",
    "Blocked",
    "Builder",
    "Case",
    "Constant",
    "Conversion",
    "Declined",
    "Dense",
    "DialectAttribute",
    "Failure",
    "Folder",
    "Function",
    "Handle",
    "Int32s",
    "Module",
    "NestedFailure",
    "NotConstant",
    "Op",
    "Patterns",
    "Quantization",
    "Rules",
    "SSAValue",
    "Shape",
    "SizeArray",
    "SizeWriter",
    "Symbol",
    "Type",
    "Use",
    "Value",
    "add_argument",
    "argument_types",
    "attributes_for",
    "attributes_of",
    "blame",
    "body_ops",
    "build_block",
    "captured_by",
    "clean_up",
    "convert_for_any_size",
    "convert_module",
    "copy_block",
    "copy_op",
    "counts_of",
    "current_builder",
    "current_conversion",
    "declarations",
    "declare_effects",
    "emit",
    "emit_many",
    "emit_unconverted",
    "flushes_subnormals",
    "functions",
    "is_float",
    "is_public",
    "is_sized",
    "is_splat",
    "keeps_weight",
    "known",
    "known_sizes",
    "limits",
    "make_block",
    "make_function",
    "make_module",
    "make_op",
    "parse_module",
    "place_of",
    "print_module",
    "refuse_scalars",
    "register_pass",
    "remove_dead_ops",
    "replace_op",
    "require_constant",
    "require_size",
    "require_sizes",
    "result_types",
    "results_for",
    "scope_of",
    "set_attribute",
    "set_public",
    "size_values",
    "sized_attributes",
    "structure_of",
    "symbols_in",
    "terminator",
    "type_of",
    "unsupported_error",
    "variables",
    "verify_module",
    "verify_op",
    "verify_type",
    "walk",
    "weights",
]


def __getattr__(name: str) -> Any:
    """Imports `text` on first use, since xDSL's parser and printer are slow to import."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module("tflower_compiler.ir.text"), name)
