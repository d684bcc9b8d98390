"""Writes the C header. Text from the model goes into string literals, and nowhere else."""

from __future__ import annotations

import re
import string
from collections.abc import Iterable, Sequence
from importlib import resources
from typing import NamedTuple

import numpy as np

from tflower_compiler.c.capacities import Extent, Span, as_range
from tflower_compiler.c.firmware import Firmware
from tflower_compiler.cpu.targets import Target
from tflower_compiler.frontend import Port
from tflower_compiler.micro.memory import ALIGNMENT
from tflower_runtime.elements import UNKNOWN
from tflower_runtime.errors import InputError

_ELEMENTS = {
    **{
        f"{sign}int{bits}": f"{sign}int{bits}_t {{}}"
        for sign in ("", "u")
        for bits in (8, 16, 32, 64)
    },
    "bool": "uint8_t {}",
    "float16": "uint16_t {}",
    "bfloat16": "uint16_t {}",
    "float32": "float {}",
    "float64": "double {}",
    "complex64": "float {}[2]",
    "complex128": "double {}[2]",
}
"""How C and C++ alike declare an element of each type."""

_UNPLAIN = re.compile(rb'[^ -~]|["\\?]')
"""Question marks could form trigraphs."""

_STANDARD_TYPES = re.compile(r"u?int(ptr|max|(_least|_fast)?\d+)|size|ptrdiff|wchar|max_align")
"""What comes before `_t` in the types of the headers that ours includes."""


def require_identifier(name: str) -> None:
    if not re.fullmatch("[A-Za-z][A-Za-z0-9_]*", name):
        raise InputError(
            f"the name {name!r} will not do in C: use a letter, then letters, digits or underscores"
        )
    if _STANDARD_TYPES.fullmatch(name):
        raise InputError(f"the name {name!r} will not do: the C library has a type {name}_t")


class Tensor(NamedTuple):
    """An input or an output. The `extent` stands for the shape of the port's type."""

    port: Port
    extent: Extent
    span: Span = ()
    """The sizes that an input may have."""
    offset: int | None = None
    """Of its buffer in a model, if that has one."""


def header_text(
    name: str,
    target: Target,
    inputs: Sequence[Tensor],
    outputs: Sequence[Tensor],
    messages: Sequence[str],
    firmware: Firmware | None = None,
) -> str:
    """`messages` are those of the statuses from 1 on. A microcontroller has `firmware`."""
    is_sized = any(UNKNOWN in tensor.extent.shape for tensor in inputs)
    names = {"name": name, "NAME": name.upper()}
    if firmware is None:
        running = _template("sized.h.in" if is_sized else "fixed.h.in").substitute(names)
        functions = _template("hosted.h.in").substitute(names, running=running)
    else:
        functions = _template("firmware.h.in").substitute(
            names,
            # One byte says that it is in use, and the others let it start at any address.
            ram_bytes=firmware.memory_bytes + ALIGNMENT,
            memory_bytes=firmware.memory_bytes,
            stack_bytes=firmware.stack_bytes,
            alignment=ALIGNMENT,
        )
    return _template("header.h.in").substitute(
        name=name,
        cpu=target.cpu,
        triple=target.triple,
        libraries=", libgcc and, for functions of floats, -lm" if firmware else " -lm -lpthread",
        functions=functions,
        inputs=_side(name, "input", inputs, is_sized),
        outputs=_side(name, "output", outputs, is_sized),
        errors="\n".join(f"    {_literal(message)}," for message in ["success", *messages]),
    )


def _template(file: str) -> string.Template:
    return string.Template(resources.files(__package__).joinpath(file).read_text())


def _literal(text: str) -> str:
    """An octal escape, unlike a hexadecimal one, cannot swallow the character after it."""
    encoded = text.encode(errors="backslashreplace")
    escaped = _UNPLAIN.sub(lambda found: b"\\%03o" % ord(found[0]), encoded)
    return f'"{escaped.decode()}"'


def _side(name: str, side: str, tensors: Sequence[Tensor], is_sized: bool) -> str:
    """The declarations for all inputs, or for all outputs."""
    lines = [f"#define {name.upper()}_{side.upper()}_COUNT {len(tensors)}", ""]
    rows = []
    for number, tensor in enumerate(tensors):
        declarations, fields = _tensor(prefix := f"{name}_{side}_{number}", tensor, is_sized)
        if tensor.offset is not None:
            declarations += [
                f"static inline {prefix}_t *{prefix}({name}_t *model) {{",
                f"  return ({prefix}_t *)(void *)((unsigned char *)model + {tensor.offset});",
                "}",
            ]
        lines += [*declarations, ""]
        rows.append(f"    {{{', '.join(fields)}}},")
    # The last row also keeps the array from being empty, which C forbids.
    rows.append("    {NULL, NULL, 0, 0, NULL, 0, -1, NULL, NULL},")
    return "\n".join([*lines, f"static const {name}_tensor_t {name}_{side}s[] = {{", *rows, "};"])


def _tensor(prefix: str, tensor: Tensor, is_sized: bool) -> tuple[list[str], list[str]]:
    """The declarations of one input or output, and the fields of its row."""
    port, (shape, size), span, _ = tensor
    type_, quantization = port.type, port.type.quantization
    declarations = [
        f"typedef {_ELEMENTS[type_.dtype.name].format(f'{prefix}_t')};",
        f"#define {prefix.upper()}_SIZE {size}",
        *[f"#define {prefix.upper()}_RANK {len(shape)}"] * is_sized,
    ]

    def array(element: str, role: str, values: Iterable[object]) -> str:
        if not (listed := ", ".join(map(str, values))):
            return "NULL"
        declarations.append(f"static const {element} {prefix}_{role}[] = {{{listed}}};")
        return f"{prefix}_{role}"

    if UNKNOWN in shape:
        array("int64_t", "least_shape", (as_range(sizes)[0] for sizes in span))
        array("int64_t", "largest_shape", (as_range(sizes)[-1] for sizes in span))
    scales = quantization.scales if quantization else ()
    fields = [
        _literal(port.name),
        _literal(type_.dtype.name),
        size * type_.dtype.itemsize,
        len(shape),
        array("int64_t", "shape", shape),
        len(scales),
        quantization.axis if quantization and quantization.axis is not None else -1,
        array("float", "scales", (f"{np.float32(scale)!s}f" for scale in scales)),
        array("int64_t", "zero_points", quantization.zero_points if quantization else ()),
    ]
    return declarations, list(map(str, fields))
