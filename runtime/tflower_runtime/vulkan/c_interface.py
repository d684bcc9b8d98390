"""wgpu's C interface, with a quick way for cffi to look its types up.

cffi parses every typedef of the header again for each type that is named, which would be two
thirds of the time that a worker takes to start.
"""

from __future__ import annotations

import re
from typing import Any

from cffi import model
from wgpu.backends.wgpu_native._api import libf as checked
from wgpu.backends.wgpu_native._ffi import ffi, lib

__all__ = ["checked", "ffi", "lib"]

_parse_slowly = ffi._parser.parse_type


def _parse_type(text: str) -> Any:
    match = re.fullmatch(r"(WGPU\w+) ?(\*|\[\])", text)
    if match is None:
        return _parse_slowly(text)
    named, qualifiers = ffi._parser._declarations[f"typedef {match[1]}"]
    return model.PointerType(named, qualifiers) if match[2] == "*" else model.ArrayType(named, None)


ffi._parser.parse_type = _parse_type
