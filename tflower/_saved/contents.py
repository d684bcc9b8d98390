"""What a `.tflower` file holds, and its index. docs/file_format.md specifies that.

Its entries and variants are called as a frontend's entries and graphs are, with no compiler.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import json
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xxhash

from tflower_runtime import archive, calling, elements
from tflower_runtime.elements import Shapes
from tflower_runtime.encoding import Document
from tflower_runtime.errors import InputError, Refusal
from tflower_runtime.executable import State
from tflower_runtime.inputs import convert, describe
from tflower_runtime.saved_code import SavedCode, Versions

Record = Mapping[str, Any]
_Seal = Callable[[Shapes, SavedCode], str]


class SavedType:
    """As much of a tensor's type as a call needs."""

    def __init__(self, record: Record) -> None:
        self.dtype = elements.BY_NAME[record["dtype"]]
        self.is_ranked = record["shape"] is not None
        self.shape = tuple(map(operator.index, record["shape"] or ()))


class SavedPort:
    def __init__(self, record: Record) -> None:
        self.record = record
        self.name, self.type = str(record["name"]), SavedType(record["type"])
        self.is_resizable = "resizable" in record


@dataclass(frozen=True)
class SavedProgram:
    """A function of one of the file's IR modules, with its native code."""

    module: int
    function: str
    code: Versions

    def to_record(self, seal: _Seal) -> Record:
        code = [
            {"shapes": list(map(list, shapes)), **code.to_record(), "seal": seal(shapes, code)}
            for shapes, code in self.code
        ]
        return {"module": self.module, "function": self.function, "code": code}

    @classmethod
    def from_record(cls, record: Record, seal: _Seal) -> SavedProgram:
        """Leaves out code that was compiled for other calls than the file describes."""
        code = []
        for item in record["code"]:
            shapes, usable = tuple(map(tuple, item["shapes"])), SavedCode.from_record(item)
            if usable and item.get("seal") == seal(shapes, usable):
                code.append((shapes, usable))
        return cls(record["module"], record["function"], code)


@dataclass(frozen=True, eq=False)
class SavedVariant:
    """One way to call a program."""

    program: int
    inputs: Sequence[SavedPort]
    outputs: Sequence[SavedPort]
    parameters: calling.Parameters
    results: Any
    """The template of what it returns."""

    @functools.cached_property
    def pack_results(self) -> Callable[[Sequence[Any]], Any]:
        return calling.packer(self.results)

    def takes(self, values: Sequence[Any], may_convert: Callable[[Any], bool]) -> bool:
        """Whether `values` fit the inputs, with only those changing type that `may_convert`."""
        with contextlib.suppress(InputError):
            arrays = list(map(convert, values, self.inputs))
            return all(
                may_convert(value) or array.dtype in (elements.STRING, np.asarray(value).dtype)
                for array, value in zip(arrays, values)
            )
        return False

    def to_record(self) -> Record:
        parameters = {
            field.name: calling.portable(getattr(self.parameters, field.name))
            for field in dataclasses.fields(self.parameters)
            if field.name != "inputs" and (field.name != "keras" or self.parameters.keras)
        }
        return {
            "program": self.program,
            "inputs": [port.record for port in self.inputs],
            "outputs": [port.record for port in self.outputs],
            "parameters": parameters,
            "results": self.results,
        }

    @classmethod
    def from_record(cls, record: Record) -> SavedVariant:
        inputs, outputs = (list(map(SavedPort, record[side])) for side in ("inputs", "outputs"))
        parameters = calling.Parameters([port.name for port in inputs], **record["parameters"])
        return cls(record["program"], inputs, outputs, parameters, record["results"])


@dataclass(frozen=True)
class SavedEntry:
    """Something that a user can call."""

    variants: Sequence[SavedVariant]
    refusal: Refusal | None = None
    """Why it has no variants, if it could not be read."""

    @property
    def graph(self) -> SavedVariant | None:
        """The variant that the source declares, if it does."""
        return next((one for one in self.variants if not one.parameters.is_trace), None)

    def bind(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[SavedVariant, list[Any]]:
        """The first declared variant whose structure fits, or else the trace that fits best."""
        if self.refusal:
            raise self.refusal.error()
        traces, refusals = [], []
        for variant in self.variants:
            try:
                values = variant.parameters.flatten(args, kwargs)
            except InputError as error:
                refusals.append(error)
                continue
            if not variant.parameters.is_trace:
                return variant, values
            traces.append((variant, values))
        for may_convert in (lambda value: False, self._may_convert):
            for variant, values in traces:
                if variant.takes(values, may_convert):
                    return variant, values
        if self.graph and len(self.variants) == 1:
            raise refusals[0]
        raise InputError(self._misfit([] if traces else refusals))

    def _may_convert(self, value: Any) -> bool:
        """Unless it declares its types, the source would compute in an array's own type."""
        return self.graph is not None or not hasattr(value, "dtype")

    def _misfit(self, refusals: Sequence[InputError]) -> str:
        known = (
            f"({', '.join(describe(port.type) for port in variant.inputs)})"
            for variant in self.variants
        )
        return "".join(f"{refusal}; " for refusal in refusals[:1]) + (
            "a saved function takes only the kinds of arguments that it declares or was called "
            f"with before it was saved: {', '.join(dict.fromkeys(known)) or 'none'}"
        )

    def to_record(self) -> list[Record]:
        return [variant.to_record() for variant in self.variants]

    @classmethod
    def from_record(cls, record: Sequence[Record], refusal: Record | None) -> SavedEntry:
        variants = list(map(SavedVariant.from_record, record))
        return cls(variants, None if refusal is None else Refusal(**refusal))


@dataclass(frozen=True)
class SavedModule:
    """The contents of a file. Its `modules` are IR, as records of `tflower_compiler.portable`."""

    name: str
    level: str
    backend: str
    modules: Sequence[Document]
    programs: Sequence[SavedProgram]
    default: SavedEntry | None
    functions: Mapping[str, SavedEntry]
    initial_state: State
    state: State
    metadata: Document | None = None

    @property
    def variants(self) -> list[SavedVariant]:
        entries = filter(None, [self.default, *self.functions.values()])
        return [variant for entry in entries for variant in entry.variants]

    @property
    def saved_code(self) -> dict[SavedVariant, Versions]:
        return {variant: self.programs[variant.program].code for variant in self.variants}

    def to_record(self) -> Record:
        entries = [(None, self.default), *self.functions.items()]
        return {
            **vars(self),
            "refusals": [
                [name, entry.refusal._asdict()]
                for name, entry in entries
                if entry and entry.refusal
            ],
            "programs": [
                program.to_record(functools.partial(self._seal, number))
                for number, program in enumerate(self.programs)
            ],
            "default": self.default and self.default.to_record(),
            "functions": {name: entry.to_record() for name, entry in self.functions.items()},
        }

    @classmethod
    def from_record(cls, record: Record) -> SavedModule:
        with archive.checked_structure():
            refusals = dict(record.get("refusals", ()))

            def entry(name: str | None, item: Sequence[Record]) -> SavedEntry:
                return SavedEntry.from_record(item, refusals.get(name))

            saved = cls(
                str(record["name"]),
                str(record["level"]),
                str(record["backend"]),
                list(record["modules"]),
                [],
                None if record["default"] is None else entry(None, record["default"]),
                {name: entry(name, item) for name, item in record["functions"].items()},
                dict(record["initial_state"]),
                dict(record["state"]),
                found if isinstance(found := record.get("metadata"), Document) else None,
            )
            programs = [
                SavedProgram.from_record(item, functools.partial(saved._seal, number))
                for number, item in enumerate(record["programs"])
            ]
            saved = dataclasses.replace(saved, programs=programs)
            for variant in saved.variants:
                if variant.program < 0 or not isinstance(
                    saved.modules[saved.programs[variant.program].module], Document
                ):
                    raise TypeError("a module is not a document")
                variant.pack_results(variant.outputs)
                variant.parameters.verify()
            return saved

    def _seal(self, program: int, shapes: Shapes, code: SavedCode) -> str:
        """A hash of `code` and of every size and type in the file that it takes on trust."""
        native, signature = code.program, code.program.signature
        calls = {
            (len(variant.outputs), *(port.type.dtype.name for port in variant.inputs))
            for variant in self.variants
            if variant.program == program
        }
        states = self.initial_state, self.initial_state | self.state
        variables: list[Any] = [
            state.get(name) for state in states for name in signature.state_inputs
        ]
        facts = [
            shapes,
            sorted(calls),
            [(np.shape(value), getattr(value, "dtype", None)) for value in variables],
            code.signature_record(),
            [
                native.constants.nbytes,
                *((name, form.nbytes) for name, form in native.weights.items()),
            ],
            [code.processor.architecture, sorted(code.processor.features)],
        ]
        text = json.dumps(facts, default=str)
        return xxhash.xxh3_64_hexdigest(text.encode() + native.code)
