"""Turning tensors into text, and printing it."""

from __future__ import annotations

import itertools
import logging
import math
import sys
from typing import Any

import numpy as np

from tflower_compiler import ir
from tflower_compiler.host import is_string
from tflower_runtime.errors import InvalidModelError
from tflower_runtime.executable import State
from tflower_tf.host.registry import as_bytes, each, mapped, runs, scalar

ir.declare_effects("tf.Print")

_ESCAPES = {byte: f"\\{byte:03o}" for byte in (*range(0x20), 0x7F)} | {
    ord(character): f"\\{letter}" for character, letter in zip("\n\r\t\"'\\", "nrt\"'\\")
}


@runs("tf.AsString")
def as_string(
    x: np.ndarray,
    *,
    precision: int = -1,
    scientific: bool = False,
    shortest: bool = False,
    width: int = -1,
    fill: str = "",
    op: ir.Op,
) -> np.ndarray:
    if fill not in ("", " ", "+", "-", "0", "#"):
        raise InvalidModelError(f"{fill!r} is not a fill character")
    if is_string(ir.type_of(op.operands[0])):
        return each(lambda text: text.rjust(width), x)
    if x.dtype == bool:
        return mapped(lambda truth: b"true" if truth else b"false", x)
    conversion = "d" if x.dtype.kind in "iu" else "g" if shortest else "e" if scientific else "f"
    layout = f"%{fill}{width if width > 0 else ''}{f'.{precision}' if precision >= 0 else ''}"

    def text(number: Any) -> str:
        if isinstance(number, complex):
            return f"({text(number.real)},{text(number.imag)})"
        if math.isfinite(number):
            return str(f"{layout}{conversion}" % number)
        # C pads these with spaces alone, and shows the sign of NaN.
        sign = "-" if math.copysign(1, number) < 0 else fill if fill in "+ " else ""
        word = f"{sign}{abs(number)}"
        return word.ljust(width) if fill == "-" else word.rjust(width)

    if x.dtype.kind != "c" and np.isfinite(x).all():
        texts = (
            f"{layout}{conversion}\n".encode() * x.size % tuple(x.ravel().tolist())
        ).splitlines()
        return np.fromiter(texts, ir.STRING, x.size).reshape(x.shape)
    return mapped(lambda number: text(number).encode(), x)


def _element_text(element: Any) -> str:
    if isinstance(element, bytes):
        return element.decode(errors="surrogateescape").translate(_ESCAPES)
    if element.dtype.kind == "c":
        return f"({element.real:g},{element.imag:g})"
    if not ir.is_float(element.dtype):
        return str(int(element))
    if element.dtype.itemsize < 8:
        short = f"{float(element):.6g}"
        return short if np.float32(short) == element else f"{float(element):.9g}"
    short = f"{element:.15g}"
    return short if float(short) == element else f"{element:.17g}"


def _nested_text(x: np.ndarray, edge: int, depth: int = 0) -> str:
    """Shows `edge` items at both ends of each axis, or all if that is negative."""
    if x.ndim == 0:
        text = _element_text(x[()])
        return f'"{text}"' if x.dtype == ir.STRING else text
    is_cut = 0 <= 2 * edge < len(x)
    shown = [*range(edge), None, *range(len(x) - edge, len(x))] if is_cut else range(len(x))
    items = ["..." if n is None else _nested_text(x[n, ...], edge, depth + 1) for n in shown]
    gap = " " if x.ndim == 1 else "\n" * (x.ndim - 1) + " " * (depth + 1)
    return f"[{gap.join(items)}]"


@runs("tf.StringFormat")
def string_format(
    *tensors: np.ndarray, template: str = "%s", placeholder: str = "%s", summarize: int = 3
) -> np.ndarray:
    first, *rest = as_bytes(template).split(as_bytes(placeholder))
    if len(rest) != len(tensors):
        raise InvalidModelError(f"{len(rest)} placeholders for {len(tensors)} tensors")

    def text(x: np.ndarray) -> bytes:
        return as_bytes(_nested_text(x, summarize) if x.size else "[]")

    pieces = itertools.chain.from_iterable(zip(map(text, tensors), rest))
    return np.array(b"".join([first, *pieces]), ir.STRING)


@runs("tf.PrintV2", prints=True)
def print_text(text: np.ndarray, *, output_stream: str = "stderr", end: str = "\n") -> None:
    """What is meant for a file goes to stderr: a model does not get to write files."""
    line = scalar(text, "the text").decode(errors="replace")
    if output_stream.startswith("log("):
        levels = {"log(warning)": logging.WARNING, "log(error)": logging.ERROR}
        logging.getLogger("tflower").log(levels.get(output_stream, logging.INFO), "%s", line)
    else:
        print(line, end=end, file=sys.stdout if output_stream == "stdout" else sys.stderr)


@runs("tf.Print", prints=True)
def print_in_passing(
    x: np.ndarray,
    *tensors: np.ndarray,
    message: str = "",
    first_n: int = -1,
    summarize: int = 3,
    op: ir.Op,
    state: State,
) -> np.ndarray:
    counter = f"printed by {op.node}"
    state[counter] = state.get(counter, 0) + 1
    if first_n < 0 or state[counter] <= first_n:
        for tensor in tensors:
            shown = tensor.ravel()[: None if summarize < 0 else summarize]
            dots = "..." * (shown.size < tensor.size)
            message += f"[{' '.join(map(_element_text, shown))}{dots}]"
        print_text(np.array(as_bytes(message), ir.STRING))
    return x
