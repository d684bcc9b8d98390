"""Fourier transforms over the last one, two or three axes."""

from __future__ import annotations

from collections.abc import Sequence

from tflower_compiler import ir
from tflower_compiler.ir import Constant
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Value
from tflower_runtime.errors import InvalidModelError
from tflower_tf.lowerings.registry import lowers

_RANKS = {"": 1, "2D": 2, "3D": 3}
_COMPLEX = {f"tf.{kind}{end}": (kind, n) for kind in ("FFT", "IFFT") for end, n in _RANKS.items()}


def _require_axes(x: Value, count: int) -> None:
    if x.rank < count:
        raise InvalidModelError(f"{x.type} has no {count} axes to transform")


def _resized(x: Value, sizes: Sequence[int]) -> Value:
    """Crops the last axes to `sizes`, or pads them with zeros."""
    _require_axes(x, len(sizes))
    shape = (*x.shape[: -len(sizes)], *sizes)
    return hlo.pad(x, 0, [0] * x.rank, [new - old for new, old in zip(shape, x.shape, strict=True)])


@lowers(*_COMPLEX)
def complex_fft(x: Value, *, op: ir.Op) -> Value:
    kind, rank = _COMPLEX[op.name]
    _require_axes(x, rank)
    return hlo.fft(x, kind, x.shape[-rank:])


@lowers(*(f"tf.RFFT{end}" for end in _RANKS))
def real_fft(x: Value, lengths: Constant[tuple[int, ...]]) -> Value:
    return hlo.fft(_resized(x, lengths), "RFFT", lengths)


@lowers(*(f"tf.IRFFT{end}" for end in _RANKS))
def inverse_real_fft(x: Value, lengths: Constant[tuple[int, ...]]) -> Value:
    *outer, last = lengths
    return hlo.fft(_resized(x, [*outer, last and last // 2 + 1]), "IRFFT", lengths)
