"""The table of lowerings from `tfl` to TOSA."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from tflower_compiler import ir
from tflower_compiler.tosa import ops as tosa
from tflower_tflite.lowerings.operands import Encoding

_Function = TypeVar("_Function", bound=Callable[..., Any])

PATTERNS = ir.Patterns()


def lowers(*names: str) -> Callable[[_Function], _Function]:
    """As `PATTERNS.lowers`, for a function of `Operand`s, whose results are signed as those are.

    Its keyword `out` takes the `Encoding` of the first result.
    """

    def register(function: _Function) -> _Function:
        signature = inspect.signature(function)

        @functools.wraps(function)
        def pattern(*operands: Any, op: ir.Op, **attributes: Any) -> list[ir.Value]:
            extras = {"op": op, "out": Encoding(op.types[0] if op.types else ir.NONE)}
            attributes |= {key: extras[key] for key in extras.keys() & signature.parameters.keys()}
            returned = function(*operands, **attributes)
            results = returned if isinstance(returned, list) else [returned]
            return list(map(_as_declared, results, op.types))

        given = [p for name, p in signature.parameters.items() if name not in ("op", "out")]
        source = inspect.Parameter("op", inspect.Parameter.KEYWORD_ONLY)
        vars(pattern)["__signature__"] = signature.replace(parameters=[*given, source])
        PATTERNS.lowers(*names)(pattern)
        return function

    return register


def _as_declared(result: ir.Value, declared: ir.Type) -> ir.Value:
    if declared.dtype == np.uint8 and result.dtype == np.int8:
        return tosa.to_unsigned(result)
    if declared.dtype != result.dtype:
        raise ir.Declined(f"TOSA gives {result.dtype} here, not {declared.dtype}")
    return tosa.Value(result.ssa)
