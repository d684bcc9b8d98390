"""StableHLO's attributes that say which axis plays which part."""

from __future__ import annotations

import ast
import dataclasses
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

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
        fields = dict(re.findall(r"(\w+)\s*=\s*(\[[\d,\s]*\]|\d+)", body))
        if unknown := fields.keys() - {field.name for field in dataclasses.fields(cls)}:
            raise ValueError(f"#{cls.name} has no field {min(unknown)}")
        return cls(**{name: ast.literal_eval(value) for name, value in fields.items()})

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
        layouts = [re.sub(r"[\s,]", "", part) for part in re.findall(r"\[(.*?)\]", body)]
        usual = cls.channels_last(len(layouts[0]) - 2 if layouts else 0)
        if list(map(sorted, layouts)) != list(map(sorted, vars(usual).values())):
            raise ValueError(f"{body!r} is not a convolution's layout")
        return cls(*layouts)

    def body(self) -> str:
        return "[{}]x[{}]->[{}]".format(*map(", ".join, vars(self).values()))


def other_axes(rank: int, taken: set[int] | Axes) -> list[int]:
    return [axis for axis in range(rank) if axis not in taken]
