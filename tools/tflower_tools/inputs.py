"""The arrays that a command passes to a model: from files, or random."""

from __future__ import annotations

import dataclasses
import functools
import io
import itertools
import math
import zipfile
import zlib
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from tflower import InputError
from tflower.internal import Span, example_of
from tflower_compiler import ir
from tflower_compiler.frontend import Port
from tflower_runtime.inputs import convert, describe
from tflower_tflite.format.metadata import TensorMetadata
from tflower_tools import images, reports

_NPY_MAGIC, _ZIP_MAGIC = b"\x93NUMPY", b"PK\x03\x04"
_WORDS = [b"the", b"quick", b"brown", b"fox", b"jumps", b"over", b"a", b"lazy", b"dog", b"42"]
_WORDS_IN_A_STRING = 8


@dataclasses.dataclass(frozen=True)
class _Given:
    """An array, or the bytes of a file whose meaning depends on the input that it goes to."""

    name: str | None
    path: Path
    content: np.ndarray | bytes


@dataclasses.dataclass(frozen=True)
class OptionalPort(Port):
    """An input whose parameter has a default value."""

    default: Any = None


@dataclasses.dataclass(frozen=True)
class DescribedPort(Port):
    """An input of a model that has metadata."""

    metadata: TensorMetadata = dataclasses.field(default_factory=TensorMetadata)


def gather(
    ports: Sequence[Port], options: Namespace, spans: Sequence[Span | None] = ()
) -> list[np.ndarray]:
    """A value for each port: the given one, its default, or a random one.

    `spans` are the sizes that `--input-shape` allows each.
    """
    return gather_calls(ports, options, spans)[0]


def gather_calls(
    ports: Sequence[Port], options: Namespace, spans: Sequence[Span | None] = ()
) -> list[list[np.ndarray]]:
    """As `gather`, for each of the calls that it takes to get through a long sound."""
    assigned = _assign(ports, options)
    missing = [p.name for p in ports if p.name not in assigned and not isinstance(p, OptionalPort)]
    if assigned and missing:
        reports.note(f"using random values for {', '.join(missing)}")
    generator = np.random.default_rng(options.seed)

    def values(port: Port, span: Span | None) -> list[np.ndarray]:
        if port.name in assigned:
            return _values(assigned[port.name], port, options, span)
        if isinstance(port, OptionalPort):
            return [convert(port.default, port)]
        return [random_input(port, generator)]

    columns = list(itertools.starmap(values, itertools.zip_longest(ports, spans)))
    if len(counts := {len(column) for column in columns} - {1}) > 1:
        raise InputError("the sounds are of different lengths")
    calls = range(max(counts, default=1))
    return [[column[call % len(column)] for column in columns] for call in calls]


def given_values(ports: Sequence[Port], options: Namespace) -> dict[int, np.ndarray]:
    """The values that `--input` has, by the positions of their ports."""
    assigned = _assign(ports, options)
    chosen = [(n, port) for n, port in enumerate(ports) if port.name in assigned]
    return {n: _values(assigned[port.name], port, options)[0] for n, port in chosen}


def misfit(ports: Sequence[Port], options: Namespace) -> float:
    """How many ports lack a file or must convert theirs, or infinity if the files do not fit."""
    if not getattr(options, "input", None):
        return 0
    try:
        assigned = _assign(ports, options)
        given = [port for port in ports if port.name in assigned]
        values = {port.name: _values(assigned[port.name], port, options)[0] for port in given}
    except InputError:
        return math.inf
    return sum(
        values[port.name].dtype != getattr(assigned[port.name].content, "dtype", None)
        if port.name in assigned
        else not isinstance(port, OptionalPort)
        for port in ports
    )


def _assign(ports: Sequence[Port], options: Namespace) -> dict[str, _Given]:
    """Files without a name go to the inputs that are left, in order."""
    names = [port.name for port in ports]
    # A pipe can be read only once.
    load = vars(options).setdefault("load_input", functools.cache(_load))
    given = [item for text in options.input for item in _read(text, names, load)]
    assigned: dict[str, _Given] = {}
    for item in sorted(given, key=lambda item: item.name is None):
        name = item.name or next((name for name in names if name not in assigned), None)
        if name is None:
            raise InputError(f"{item.path}: there are more values than the inputs {names}")
        if name not in names:
            raise InputError(f"{item.path}: there is no input {name!r}; the inputs are {names}")
        if name in assigned:
            raise InputError(f"{item.path}: the input {name!r} is given twice")
        assigned[name] = item
    return assigned


def possible_files(options: Namespace) -> list[str]:
    """Each `--input` as a path, both whole and without a `NAME=`."""
    return [file for text in options.input for file in (text, text.partition("=")[2]) if file]


def _read(text: str, names: Sequence[str], load: Callable[[Path], Any]) -> Iterator[_Given]:
    prefix, equals, file = text.partition("=")
    is_named = bool(equals) and (prefix in names or not Path(text).exists())
    name, path = (prefix, Path(file)) if is_named else (None, Path(text))
    content = load(path)
    if not isinstance(content, dict):
        yield _Given(name, path, content)
    elif name:
        if len(content) != 1 and name not in content:
            raise InputError(f"{path}: it has no array {name!r}, only {list(content)}")
        yield _Given(name, path, content.get(name, next(iter(content.values()))))
    else:
        for key, array in content.items():
            is_positional = key not in names and (len(content) == 1 or key.startswith("arr_"))
            yield _Given(None if is_positional else key, path, array)


def _load(path: Path) -> bytes | np.ndarray | dict[str, np.ndarray]:
    """Reads the file in one go, since it may be a pipe."""
    content = path.read_bytes()
    has_numpy_suffix = path.suffix.lower() in (".npy", ".npz")
    if content.startswith((_NPY_MAGIC, _ZIP_MAGIC)):
        try:
            loaded: Any = np.load(io.BytesIO(content), allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return loaded
            arrays = dict(loaded)
        except (ValueError, EOFError, TokenError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(f"{path}: not a readable NumPy file: {error}") from None
        # NumPy opens any zip archive, and gives the bytes of the members that are not arrays.
        if all(isinstance(array, np.ndarray) for array in arrays.values()):
            return arrays
    if has_numpy_suffix:
        raise InputError(f"{path}: not a NumPy file")
    return content


def _values(
    given: _Given, port: Port, options: Namespace, span: Span | None = None
) -> list[np.ndarray]:
    """One, or for a sound one for each window."""
    try:
        if isinstance(given.content, np.ndarray):
            array = convert(given.content, port)
            for size, allowed in zip(array.shape, span or ()):
                if isinstance(allowed, range) and size not in allowed:
                    raise InputError(f"the size {size} is outside {allowed[0]}..{allowed[-1]}")
            return [array]
        if port.type.dtype == ir.STRING:
            strings = np.empty(example_of(span) if span else _smallest_shape(port.type), object)
            strings.fill(given.content)
            return [strings]
        file = io.BytesIO(given.content)
        metadata = port.metadata if isinstance(port, DescribedPort) else None
        if given.content[8:12] == b"WAVE":
            # Its libraries are slow to import.
            from tflower_tools.sounds import read_sound

            rate = getattr(options, "sample_rate", None)
            return [convert(one, port) for one in read_sound(file, port, rate, span, metadata)]
        pixel_range = getattr(options, "pixel_range", None)
        return [convert(images.read_image(file, port, pixel_range, span, metadata), port)]
    except InputError as error:
        raise InputError(f"{given.path}: {error}") from None


def random_input(port: Port, generator: np.random.Generator) -> np.ndarray:
    """Floats are in -1..1. Quantized and 8-bit integers take every value of their type.

    Other integers are mostly indices, lengths or masks, for which only 0 and 1 are always valid.
    """
    shape, dtype = _random_shape(port), port.type.dtype
    if dtype == ir.STRING:
        choices = generator.integers(len(_WORDS), size=(int(np.prod(shape)), _WORDS_IN_A_STRING))
        texts = [b" ".join(_WORDS[choice] for choice in row) for row in choices]
        return np.array(texts, object).reshape(shape)
    if dtype.kind == "c":
        return np.asarray(generator.uniform(-1, 1, (*shape, 2)) @ [1, 1j], dtype)
    if ir.is_float(dtype):
        return np.asarray(generator.uniform(-1, 1, shape)).astype(dtype)
    if dtype.kind != "b" and (port.type.quantization or dtype.itemsize == 1):
        limits = np.iinfo(dtype)
        return np.asarray(generator.integers(limits.min, limits.max, shape, endpoint=True), dtype)
    return np.asarray(generator.integers(2, size=shape), dtype)


def _random_shape(port: Port) -> ir.Shape:
    if port.type.is_static:
        return port.type.shape
    shape = port.recorded_shape or _smallest_shape(port.type)
    reports.note(f"{port.name} is {describe(port.type)}; using {list(shape)} (see --input-shape)")
    return shape


def _smallest_shape(type_: ir.Type) -> ir.Shape:
    return (
        tuple(1 if size == ir.UNKNOWN else size for size in type_.shape) if type_.is_ranked else ()
    )
