"""The `ERROR_IF` conditions of TOSA's operators that no lowering needs for itself.

Each function yields whether a condition holds, and the condition. It runs before its op's lowering,
whose result is then compared with the declared type. Empty tensors and sizes beyond the 8K level
pass, since quantized TFLite ops use them.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from tflower_compiler import ir
from tflower_compiler.core import TO_CORE, Tensor
from tflower_compiler.tosa import ops as tosa
from tflower_compiler.tosa.ops.profiles import element_name
from tflower_compiler.tosa.to_core.shapes import Sizes
from tflower_runtime.errors import InvalidModelError

CONDITIONS = ir.Patterns()
"""The checks alone, for another table of lowerings from TOSA to start from."""

_Conditions = Iterator[tuple[bool, str]]
_Function = Callable[..., _Conditions]

_BROADCASTING = (
    "add arithmetic_right_shift bitwise_and bitwise_or bitwise_xor equal greater greater_equal "
    "intdiv logical_and logical_left_shift logical_or logical_right_shift logical_xor maximum "
    "minimum mul pow select sub"
)
_CASES = {
    "mode": ("NEAREST_NEIGHBOR", "BILINEAR"),
    "nan_mode": ("PROPAGATE", "IGNORE"),
    "rounding_mode": ("SINGLE_ROUND", "INEXACT_ROUND", "DOUBLE_ROUND"),
}


def _of(names: str) -> Callable[[_Function], _Function]:
    """Registers a pattern that comes before the lowering, and declines if all is well."""

    def register(function: _Function) -> _Function:
        @functools.wraps(function)
        def check(*operands: Any, **attributes: Any) -> NoReturn:
            is_open = "op" in attributes and not all(x.is_static for x in attributes["op"].types)
            for holds, condition in () if is_open else function(*operands, **attributes):
                if not holds:
                    raise InvalidModelError(f"TOSA requires that {condition}")
            raise ir.Declined("")

        for table in TO_CORE, CONDITIONS:
            table.lowers(*(f"tosa.{name}" for name in names.split()), benefit=2)(check)
        return function

    return register


def _element(op: ir.Op, position: int) -> str:
    """The declared element type of an operand. `core` holds i4 as i8, and i48 as i64."""
    return element_name(ir.type_of(op.operands[position]))


def _zero_points(op: ir.Op, *zero_points: Tensor) -> _Conditions:
    """The conditions on `zero_points`, which are the last operands of `op`."""
    for position, zero_point in enumerate(zero_points, -len(zero_points)):
        yield zero_point.shape == (1,), "a zero point has the shape [1]"
        is_set = zero_point.constant is not None and zero_point.constant.any()
        yield not is_set or _element(op, position) == "i8", "a zero point is 0 unless it is an i8"


@_of("argmax clamp max_pool2d maximum minimum reduce_max reduce_min rescale resize")
def _enumerations(*operands: Any, op: ir.Op) -> _Conditions:
    for name, cases in _CASES.items():
        if case := op.get(name):
            yield case.value in cases, f"{name} is one of {', '.join(cases)}"


@_of(_BROADCASTING)
def _broadcasting(*operands: Tensor, op: ir.Op) -> _Conditions:
    inputs = operands[:2] if op.name == "tosa.mul" else operands
    yield len({x.rank for x in inputs}) == 1, "the inputs have one rank"
    yield inputs[-2].dtype == inputs[-1].dtype, "the inputs have one element type"


@_of("mul")
def _mul(x: Tensor, y: Tensor, shift: ir.Constant[int]) -> _Conditions:
    yield 0 <= shift <= 63, "the shift is from 0 to 63"
    yield shift == 0 or x.dtype == np.int32, "the shift is 0 unless the inputs are i32"


@_of("negate")
def _negate(x: Tensor, *zero_points: Tensor, op: ir.Op) -> _Conditions:
    return _zero_points(op, *zero_points)


@_of("clamp")
def _clamp(x: Tensor, *, min_val: float, max_val: float) -> _Conditions:
    yield min_val <= max_val, "min_val is at most max_val, and neither is NaN"


@_of("table")
def _table(x: Tensor, entries: Tensor) -> _Conditions:
    count = 256 if x.dtype == np.int8 else 513
    yield entries.shape == (count,), f"the table for {x.dtype} has {count} entries"


@_of("argmax concat reduce_all reduce_any reduce_max reduce_min reduce_product reduce_sum reverse")
def _along_axis(x: Tensor, *others: Tensor, axis: int, op: ir.Op) -> _Conditions:
    yield 0 <= axis < x.rank, "the axis is at least 0 and below the input's rank"
    yield all(other.rank == x.rank for other in others), "the inputs have one rank"
    if op.name == "tosa.argmax":
        rest = x.shape[:axis] + x.shape[axis + 1 :]
        yield op.types[0].shape == rest, "the output has the input's shape without the axis"


@_of("pad")
def _pad(x: Tensor, amounts: Sizes, filler: Tensor) -> _Conditions:
    yield len(amounts) == 2 * x.rank, "the padding has two amounts for each axis"
    yield all(amount >= 0 for amount in amounts), "no padding is negative"
    yield filler.shape == (1,), "pad_const has the shape [1]"


@_of("slice")
def _slice(x: Tensor, starts: Sizes, sizes: Sizes) -> _Conditions:
    yield len(starts) == len(sizes) == x.rank, "there is a start and a size for each axis"


@_of("tile")
def _tile(x: Tensor, multiples: Sizes) -> _Conditions:
    yield len(multiples) == x.rank, "there is a multiple for each axis"
    yield all(count >= 0 for count in multiples), "no multiple is negative"


@_of("gather scatter")
def _indexing(values: Tensor, indices: Tensor, updates: Tensor | None) -> _Conditions:
    yield (values.rank, indices.rank) == (3, 2), "the values have rank 3, and the indices rank 2"
    yield values.shape[0] == indices.shape[0], "the values and the indices have one batch size"
    if updates is not None:
        yield updates.shape == (*indices.shape, values.shape[2]), "each index has one row of input"


@_of("fft2d rfft2d")
def _fourier(real: Tensor, imaginary: Tensor | None, *, op: ir.Op) -> _Conditions:
    yield real.rank == 3, "the input has rank 3"
    batch, height, width = real.shape
    yield height.bit_count() == width.bit_count() == 1, "the height and width are powers of two"
    if op.name == "tosa.fft2d":
        yield imaginary is not None and imaginary.type == real.type, "both inputs have one type"
    shape = (batch, height, width if op.name == "tosa.fft2d" else width // 2 + 1)
    yield op.types[0].shape == shape, f"the outputs have the shape {list(shape)}"


@_of("matmul")
def _matmul(a: Tensor, b: Tensor, *zero_points: Tensor, op: ir.Op) -> _Conditions:
    yield a.rank == b.rank == 3, "the inputs have rank 3"
    yield from _zero_points(op, *zero_points)


def _sliding(x: Tensor, kernel: Sequence[int], op: ir.Op) -> _Conditions:
    pad, strides, dilations = op["pad"], op["stride"], op.get("dilation", [1] * len(kernel))
    yield min(*kernel, *strides, *dilations) >= 1, "kernels, strides and dilations are at least 1"
    if x.type.is_sized:
        # Our own ops trim no symbolic axis, and have negative padding instead.
        return
    yield min(pad) >= 0, "no padding is negative"
    axes = zip(x.shape[1:-1], kernel, strides, dilations, pad[::2], pad[1::2], strict=True)
    for size, taps, stride, dilation, before, after in axes:
        travel = before + size + after - (taps - 1) * dilation - 1
        yield travel % stride == 0, "the last window ends where the padded input does"


@_of("avg_pool2d max_pool2d")
def _pool(x: Tensor, *zero_points: Tensor, kernel: tuple[int, ...], op: ir.Op) -> _Conditions:
    yield x.rank == 4, "the input has rank 4"
    yield from _zero_points(op, *zero_points)
    yield from _sliding(x, kernel, op)
    is_short = all(amount < kernel[n // 2] for n, amount in enumerate(op["pad"]))
    yield is_short, "each padding is less than the kernel"


@_of("conv2d conv3d depthwise_conv2d transpose_conv2d")
def _convolution(
    x: Tensor, weights: Tensor, bias: Tensor, *zero_points: Tensor, op: ir.Op
) -> _Conditions:
    rank = 5 if op.name == "tosa.conv3d" else 4
    yield x.rank == weights.rank == rank, f"the input and the weights have rank {rank}"
    yield bias.shape in [(1,), op.types[0].shape[-1:]], "there is one bias, or one for each channel"
    yield from _zero_points(op, *zero_points)
    kernel = weights.shape[:2] if op.name == "tosa.depthwise_conv2d" else weights.shape[1:-1]
    if op.name == "tosa.transpose_conv2d":
        is_short = all(-amount < kernel[n // 2] for n, amount in enumerate(op["out_pad"]))
        yield is_short, "out_pad crops less than the kernel"
    else:
        yield from _sliding(x, kernel, op)


@_of("resize")
def _resize(x: Tensor, scale: Sizes, offset: Sizes, border: Sizes, *, op: ir.Op) -> _Conditions:
    shape = op.types[0].shape
    yield x.rank == len(shape) == 4, "the input and the output have rank 4"
    yield shape[::3] == x.shape[::3], "the output has the input's batch size and channels"
    axes = zip(x.shape[1:3], shape[1:3], scale[::2], scale[1::2], offset, border, strict=True)
    for size, outputs, unit, step, start, end in axes:
        sampling = tosa.Sampling(outputs, unit, step, start)
        yield from sampling.conditions(size)
        yield sampling.border(size) == end, "the scale, offset and border give the output's size"


@_of("rescale")
def _rescale(
    x: Tensor,
    multiplier: Tensor,
    shift: Tensor,
    input_zero_point: ir.Constant[int],
    output_zero_point: ir.Constant[int],
    *,
    scale32: bool,
    rounding_mode: ir.Case,
    per_channel: bool,
    input_unsigned: bool = False,
    output_unsigned: bool = False,
    op: ir.Op,
) -> _Conditions:
    source, result = x.dtype.itemsize, op.types[0].dtype.itemsize
    yield not (input_unsigned and output_unsigned), "the input or the output is signed"
    if input_unsigned or output_unsigned:
        yield max(source, result) <= 2, "both sides have 8 or 16 bits if one is unsigned"
    for size, is_unsigned, zero_point in [
        (source, input_unsigned, input_zero_point),
        (result, output_unsigned, output_zero_point),
    ]:
        is_allowed = size == 1 or zero_point == 0 or (is_unsigned and abs(zero_point) == 32768)
        yield is_allowed, "a zero point of over 8 bits is 0, or 32768 if it is unsigned"
    yield not scale32 or _element(op, 0) != "i48", "an i48 input does not have scale32"
    yield scale32 or rounding_mode.value != "DOUBLE_ROUND", "DOUBLE_ROUND has scale32"
    yield _element(op, 1) == ("i32" if scale32 else "i16"), "scale32 tells the multiplier's width"
    yield not per_channel or x.rank > 0, "the input has an axis for per_channel"
    shape = x.shape[-1:] if per_channel else (1,)
    yield multiplier.shape == shift.shape == shape, f"there are {shape[0]} multipliers and shifts"


def _takes(block: ir.Block, inputs: Sequence[Tensor]) -> bool:
    return [ir.type_of(x).shape for x in block.args] == [x.shape for x in inputs]


def _is_flag(type_: ir.Type) -> bool:
    return type_.size == 1 and type_.dtype == bool


@_of("cond_if")
def _cond_if(condition: Tensor, *inputs: Tensor, op: ir.Op) -> _Conditions:
    yield _is_flag(condition.type), "the condition is one boolean"
    yield all(_takes(block, inputs) for block in op.blocks), "both branches take the inputs"


@_of("while_loop")
def _while_loop(*inputs: Tensor, op: ir.Op) -> _Conditions:
    yielded = [ir.type_of(value) for value in ir.terminator(op.blocks[0]).operands]
    yield len(yielded) == 1 and _is_flag(yielded[0]), "the condition is one boolean"
    yield all(_takes(block, inputs) for block in op.blocks), "both regions take the inputs"
