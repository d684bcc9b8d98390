"""Prints the function that checks a call's sizes, chooses a version and calculates its layout."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Sequence

from tflower_compiler.c.capacities import Span, as_range
from tflower_compiler.c.versions import Version

REFUSALS = (
    "a size is outside the range that the model was exported for",
    "the model does not take these sizes together",
)
"""The messages of the first statuses of an export with ranges."""
_OUT_OF_RANGE, _NO_VERSION = range(1, len(REFUSALS) + 1)

_STEPS = {
    "add": "add i64 {}, {}",
    "mul": "mul i64 {}, {}",
    "max": "call i64 @llvm.smax.i64(i64 {}, i64 {})",
    "floordiv": "call i64 @floor_divide(i64 {}, i64 {})",
}


def fit_body(versions: Sequence[Version], spans: Sequence[Span]) -> str:
    """That of `@fit` in `sized.ll`."""
    printer = _Printer()
    dimensions = printer.dimensions(spans)
    for number, version in enumerate(versions):
        printer.version(number, version, dimensions)
    return "\n".join([*printer.lines, f"ret i32 {-_NO_VERSION}"])


class _Printer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._numbers = itertools.count()

    def dimensions(self, spans: Sequence[Span]) -> list[object]:
        """Loads the inputs' sizes, and returns from the function if one is out of its range."""
        dimensions: list[object] = []
        tests = []
        for number, span in enumerate(spans):
            if not any(isinstance(size, range) for size in span):
                dimensions += span
                continue
            shape = self._load("ptr", "%input_shapes", number)
            for axis, sizes in enumerate(map(as_range, span)):
                dimensions.append(size := self._load("i64", shape, axis))
                past = self._value("sub i64 {}, {}", size, sizes[0])
                rest = self._value("urem i64 {}, {}", past, sizes.step)
                tests.append(self._value("icmp ule i64 {}, {}", past, sizes[-1] - sizes[0]))
                tests.append(self._value("icmp eq i64 {}, 0", rest))
        self.lines.append(f"br i1 {self._all(tests)}, label %within, label %outside")
        self.lines += ["outside:", f"ret i32 {-_OUT_OF_RANGE}", "within:"]
        return dimensions

    def version(self, number: int, version: Version, dimensions: Sequence[object]) -> None:
        """Returns `number` from the function if the version takes the sizes."""
        layout = version.layout
        steps = {name: functools.partial(self._value, text) for name, text in _STEPS.items()}
        values = layout.numbers(dimensions, steps)
        holds = self._all(self._value("icmp sge i64 {}, 0", values[n]) for n in layout.conditions)
        taken, tell, done, other = (f"{x}{number}" for x in ("taken", "tell", "done", "other"))
        self.lines += [f"br i1 {holds}, label %{taken}, label %{other}", f"{taken}:"]
        self._store("%table", (values[place] for place in layout.table))
        self.lines += [f"br i1 %wants_shapes, label %{tell}, label %{done}", f"{tell}:"]
        for output, places in enumerate(version.outputs):
            self._store(self._load("ptr", "%output_shapes", output), (values[n] for n in places))
        self.lines += [f"br label %{done}", f"{done}:", f"ret i32 {number}", f"{other}:"]

    def _value(self, instruction: str, *operands: object) -> str:
        name = f"%n{next(self._numbers)}"
        self.lines.append(f"{name} = {instruction.format(*operands)}")
        return name

    def _all(self, tests: Iterable[str]) -> str:
        return functools.reduce(functools.partial(self._value, "and i1 {}, {}"), tests, "true")

    def _element(self, type_: str, array: str, position: int) -> str:
        return self._value("getelementptr {}, ptr {}, i64 {}", type_, array, position)

    def _load(self, type_: str, array: str, position: int) -> str:
        return self._value("load {}, ptr {}", type_, self._element(type_, array, position))

    def _store(self, array: str, values: Iterable[object]) -> None:
        for position, value in enumerate(values):
            address = self._element("i64", array, position)
            self.lines.append(f"store i64 {value}, ptr {address}")
