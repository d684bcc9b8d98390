"""The sizes that a user asks code for. This does not import the compiler."""

from __future__ import annotations

from tflower_runtime.elements import UNKNOWN, Shape

Span = tuple[int | range, ...]
"""A shape in which a dimension may be a rising range of two sizes or more."""
Spans = tuple[Span, ...]
"""Those of a function's inputs."""

ANY_SIZE = range(2**31)
"""What None stands for in `input_shapes`."""


def is_open(spans: Spans) -> bool:
    """Whether they stand for more than one set of shapes."""
    return any(isinstance(size, range) for span in spans for size in span)


def shape_of(span: Span) -> Shape:
    """As a type has it."""
    return tuple(UNKNOWN if isinstance(size, range) else size for size in span)


def example_of(span: Span, recorded: Shape | None = None) -> Shape:
    """The largest sizes. Where there is no bound, those that a file has `recorded`, or 1."""
    defaults = recorded if recorded and len(recorded) == len(span) else (1,) * len(span)
    return tuple(
        default if size == ANY_SIZE else size[-1] if isinstance(size, range) else size
        for size, default in zip(span, defaults)
    )
