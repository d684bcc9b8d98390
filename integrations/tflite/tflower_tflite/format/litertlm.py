"""Finds the models in a `.litertlm` file, LiteRT-LM's bundle. Only its header is read."""

from __future__ import annotations

import itertools
from collections import Counter

from tflower_runtime.errors import InvalidModelError
from tflower_tflite.format.storage import Bundled, Span, Table

MAGIC = b"LITERTLM"
_VERSION_AT, _HEADER_END_AT, _HEADER_AT = 8, 24, 32
"""Where the file has its major version, the end of its header, and that header, a flatbuffer."""
_MAJOR_VERSION = 1

# Places and values from LiteRT-LM's litertlm_header_schema.fbs.
_SECTION_METADATA, _OBJECTS = 1, 0
_ITEMS, _BEGIN, _END, _DATA_TYPE = range(4)
_KEY, _VALUE_TYPE, _VALUE = range(3)
_STRING_VALUE, _TFLITE_MODEL, _TFLITE_WEIGHTS = 9, 3, 7

_MOST_ENTRIES = 256
"""Of sections, and of a section's items. A judgement: the format has 16 kinds of model."""


def models_in(bundle: Span) -> dict[str, Bundled]:
    """By their `model_type`, such as `tf_lite_embedder`. A second of one type ends in `_2`."""
    sections = _sections(bundle)
    return {
        name: Bundled(span, sections.get((_TFLITE_WEIGHTS, name)))
        for (kind, name), span in sections.items()
        if kind == _TFLITE_MODEL
    }


def _sections(bundle: Span) -> dict[tuple[int, str], Span]:
    version = bundle.number(_VERSION_AT, "I")
    if version != _MAJOR_VERSION:
        raise InvalidModelError(
            f"it is a LiteRT-LM bundle of version {version}, and tflower reads version "
            f"{_MAJOR_VERSION}: pass one of the .tflite files that it was built from"
        )
    header = Table.at(bundle.part(_HEADER_AT, bundle.number(_HEADER_END_AT, "Q")))
    sections, seen = {}, Counter[tuple[int, str]]()
    for section in _entries(header.table(_SECTION_METADATA), _OBJECTS):
        kind, name = key = section.number(_DATA_TYPE, "B"), _model_type(section)
        seen[key] += 1
        span = bundle.part(section.number(_BEGIN, "Q"), section.number(_END, "Q"))
        sections[kind, name if seen[key] == 1 else f"{name}_{seen[key]}"] = span
    return sections


def _entries(table: Table | None, place: int) -> list[Table]:
    entries = list(itertools.islice(table.tables(place), _MOST_ENTRIES + 1)) if table else []
    if len(entries) > _MOST_ENTRIES:
        raise InvalidModelError(f"the header of the bundle has a list of over {_MOST_ENTRIES}")
    return entries


def _model_type(section: Table) -> str:
    for item in _entries(section, _ITEMS):
        is_text = item.number(_VALUE_TYPE, "B") == _STRING_VALUE
        if item.name(_KEY) == "model_type" and is_text and (value := item.table(_VALUE)):
            return value.name(0).lower()
    return "model"
