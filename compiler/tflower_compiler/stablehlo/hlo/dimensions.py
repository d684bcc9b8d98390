"""StableHLO's attributes that say which axis plays which part."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tflower_compiler import ir

Axes = Sequence[int]


@dataclass(frozen=True)
class _Fields(ir.DialectAttribute):
    """Prints as `name = [1, 2], other = 3`, leaving out empty lists."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not isinstance(value, int):
                object.__setattr__(self, name, tuple(map(int, value)))

    @classmethod
    def parse(cls, body: str) -> Self:
        fields = _numbers(body)
        if unknown := fields.keys() - {field.name for field in dataclasses.fields(cls)}:
            raise ValueError(f"#{cls.name} has no field {min(unknown)}")
        return cls(**fields)

    def body(self) -> str:
        return ", ".join(
            f"{name} = {value if isinstance(value, int) else list(value)}"
            for name, value in vars(self).items()
            if value != ()
        )


@dataclass(frozen=True)
class DotDimensions(_Fields):
    name = "stablehlo.dot"
    lhs_batching_dimensions: Axes = ()
    rhs_batching_dimensions: Axes = ()
    lhs_contracting_dimensions: Axes = ()
    rhs_contracting_dimensions: Axes = ()

    def free_axes(self, lhs_rank: int, rhs_rank: int) -> tuple[list[int], list[int]]:
        """The axes of each side that are neither batched nor contracted."""
        left = {*self.lhs_batching_dimensions, *self.lhs_contracting_dimensions}
        right = {*self.rhs_batching_dimensions, *self.rhs_contracting_dimensions}
        return other_axes(lhs_rank, left), other_axes(rhs_rank, right)

    def result_shape(self, lhs: ir.Shape, rhs: ir.Shape) -> list[int]:
        left, right = self.free_axes(len(lhs), len(rhs))
        batch = self.lhs_batching_dimensions
        return [lhs[axis] for axis in (*batch, *left)] + [rhs[axis] for axis in right]


@dataclass(frozen=True)
class RaggedDotDimensions(DotDimensions):
    name = "chlo.ragged_dot"
    lhs_ragged_dimensions: Axes = ()
    rhs_group_dimensions: Axes = ()


@dataclass(frozen=True)
class GatherDimensions(_Fields):
    name = "stablehlo.gather"
    offset_dims: Axes = ()
    collapsed_slice_dims: Axes = ()
    operand_batching_dims: Axes = ()
    start_indices_batching_dims: Axes = ()
    start_index_map: Axes = ()
    index_vector_dim: int = 0

    def window_axes(self, rank: int) -> list[int]:
        """The axes of the operand that the result keeps."""
        return other_axes(rank, {*self.collapsed_slice_dims, *self.operand_batching_dims})

    def result_shape(self, indices: ir.Shape, slice_sizes: Axes) -> list[int]:
        shape = [size for axis, size in enumerate(indices) if axis != self.index_vector_dim]
        for position, axis in zip(
            self.offset_dims, self.window_axes(len(slice_sizes)), strict=True
        ):
            shape.insert(position, slice_sizes[axis])
        return shape


@dataclass(frozen=True)
class ScatterDimensions(_Fields):
    name = "stablehlo.scatter"
    update_window_dims: Axes = ()
    inserted_window_dims: Axes = ()
    input_batching_dims: Axes = ()
    scatter_indices_batching_dims: Axes = ()
    scatter_dims_to_operand_dims: Axes = ()
    index_vector_dim: int = 0

    def as_gather(self) -> GatherDimensions:
        """The gather that reads the places which this scatter writes."""
        return GatherDimensions(*vars(self).values())


@dataclass(frozen=True)
class ConvDimensions(ir.DialectAttribute):
    """A letter or digit for each axis: `b01f`, `01io` and `b01f` are TensorFlow's usual layouts."""

    name = "stablehlo.conv"
    input: str
    kernel: str
    output: str

    @classmethod
    def channels_last(cls, spatial_rank: int) -> Self:
        spatial = "".join(map(str, range(spatial_rank)))
        return cls(f"b{spatial}f", f"{spatial}io", f"b{spatial}f")

    @classmethod
    def parse(cls, body: str) -> Self:
        if body.startswith("raw"):
            layouts = _raw_layouts(body)
        else:
            layouts = [re.sub(r"[\s,]", "", part) for part in re.findall(r"\[([^]]*)\]", body)]
        usual = cls.channels_last(len(layouts[0]) - 2 if layouts else 0)
        if list(map(sorted, layouts)) != list(map(sorted, vars(usual).values())):
            raise ValueError(f"{body!r} is not a convolution's layout")
        return cls(*layouts)

    def body(self) -> str:
        return "[{}]x[{}]->[{}]".format(*map(", ".join, vars(self).values()))


def _numbers(body: str) -> dict[str, Any]:
    """The fields of `name = [1, 2], other = 3`."""
    fields = re.findall(r"(\w+)\s*=\s*(?:\[([\d,\s]*)\]|(\d+))", body)
    return {
        name: int(single) if single else list(map(int, re.findall(r"\d+", listed)))
        for name, listed, single in fields
    }


def _raw_layouts(body: str) -> list[str]:
    """From `raw input_batch_dimension = 0, input_spatial_dimensions = [1, 2], ...`."""
    fields, layouts = _numbers(body), []
    images = {"b": "batch", "f": "feature"}
    kernels = {"i": "input_feature", "o": "output_feature"}
    for part, roles in [("input", images), ("kernel", kernels), ("output", images)]:
        spatial = np.ravel(fields.get(f"{part}_spatial_dimensions", []))
        letters = {int(axis): str(n) for n, axis in enumerate(spatial)}
        letters |= {fields.get(f"{part}_{role}_dimension", 0): key for key, role in roles.items()}
        layouts.append("".join(letters.get(axis, "?") for axis in range(len(spatial) + 2)))
    return layouts


def other_axes(rank: int, taken: set[int] | Axes) -> list[int]:
    return [axis for axis in range(rank) if axis not in taken]
