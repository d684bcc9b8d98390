"""The ops of `core` whose steps wait for each other, so that no map or scatter does them well.

Only `cpu` is given them, and writes their loops (`cpu/routines.py`). For any other backend their
namesakes in the dialect `tflower` expand into StableHLO. The functions here define them, in NumPy.

| op | operands | results |
|---|---|---|
| `core.top_k` | integers [rows, n] | int32 [rows, k]: where the largest lie, in falling order |
| `core.scan` | [outer, n, inner] | each element after `combine` with all before it along n |
| `core.where` | booleans [n] | int32 [n]: the positions of those that are true, and then any |
| `core.first_equal` | integers [n, width] | int32 [n]: the first row that equals each |
| `core.suppress` | see `_suppress` | the positions and scores of the kept boxes, and how many |
| `core.schur` | floats [batch, 2 or 4, n, n] | the same: see `_schur` |
| `core.swaps` | int32 [n]: partners | int32 [n]: the places, once each in turn has swapped |
"""

from __future__ import annotations

import heapq
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tflower_compiler import expr, ir
from tflower_compiler.expr.sizes import same

TOP_K = "core.top_k"
SCAN = "core.scan"
WHERE = "core.where"
FIRST_EQUAL = "core.first_equal"
SUPPRESS = "core.suppress"
SCHUR = "core.schur"
SWAPS = "core.swaps"

MOST_SWEEPS = 30
"""Ends an iteration that has not converged after so many steps for each row, as LAPACK does."""
SWEEPS_BETWEEN_ODD_SHIFTS = 10
"""How often the QR algorithm takes an exceptional shift. LAPACK has the same period."""
ODD_SHIFT = 0.4 + 0.3j
"""Any such number will do. Some matrices, such as permutations, resist the usual shift."""


def _top_k(op: ir.Op, keys: np.ndarray) -> list[np.ndarray]:
    """Among equals the first comes first."""
    return [np.argsort(~keys, axis=1, kind="stable")[:, : op.types[0].shape[1]]]


def total_type(scan: ir.Op) -> expr.Scalar:
    """What a scan computes in. A long sum would drift in float32."""
    own = expr.scalar_of(scan.types[0].dtype)
    return expr.F64 if own.is_float and scan["combine"] == "add" else own


def _scan(op: ir.Op, x: np.ndarray) -> list[np.ndarray]:
    """One element after another, from the last if `reverse`."""
    combine: Any = expr.OPERATIONS[op["combine"]]
    step = -1 if op["reverse"] else 1
    return [combine.accumulate(x[:, ::step], 1, total_type(op).dtype)[:, ::step]]


def _where(op: ir.Op, mask: np.ndarray) -> list[np.ndarray]:
    return [np.argsort(~mask, kind="stable")]


def _first_equal(op: ir.Op, rows: np.ndarray) -> list[np.ndarray]:
    _, firsts, numbers = np.unique(rows, axis=0, return_index=True, return_inverse=True)
    return [firsts[numbers.ravel()]]


def _swaps(op: ir.Op, partners: np.ndarray) -> list[np.ndarray]:
    held = list(range(len(partners)))
    for place, given in enumerate(partners.astype(np.uint32).tolist()):
        partner = min(given, len(held) - 1)
        held[place], held[partner] = held[partner], held[place]
    return [np.array(held)]


def _suppress(op: ir.Op, boxes: np.ndarray, scores: np.ndarray, *limits: Any) -> list[np.ndarray]:
    """Non-maximum suppression, for each row of `scores`, which are [batch, classes, n].

    `boxes` is [batch, classes or 1, n, 4], or a table [n, n] of their overlaps. The `limits` are
    scalars: the most overlap with a kept box, the score to beat, and perhaps a `decay`. With that,
    each kept box multiplies the others' scores by `exp(decay * overlap²)`.
    """
    positions, kept, counts = (np.zeros(type_.shape, type_.dtype) for type_ in op.types)
    most, least, *decay = limits
    for row in np.ndindex(counts.shape):
        own = boxes if boxes.ndim == 2 else boxes[row[0], row[1] % boxes.shape[1]]
        waiting = sorted((-score, n, 0) for n, score in enumerate(scores[row]) if score > least)
        while waiting and (count := counts[row]) < positions.shape[2]:
            negated, box, seen = heapq.heappop(waiting)
            others, score = positions[row][seen:count][::-1], -negated
            overlaps = own[box, others] if boxes.ndim == 2 else _overlaps(own[box], own[others])
            for overlap in overlaps if decay else ():
                score = score * np.exp(decay[0] * overlap * overlap) if score > least else score
            if (overlaps > most).any() or not score > least:
                continue
            if score == -negated:
                positions[row][count], kept[row][count], counts[row] = box, score, count + 1
            else:
                heapq.heappush(waiting, (-score, box, int(count)))
    return [positions, kept, counts]


def _overlaps(box: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Intersection over union. Corners may come in either order."""
    corners = np.vstack([box, others]).reshape(-1, 2, 2)
    low, high = corners.min(1), corners.max(1)
    areas = (high - low).prod(1)
    common = np.maximum(np.minimum(high[0], high[1:]) - np.maximum(low[0], low[1:]), 0).prod(1)
    return np.where((areas[0] > 0) & (areas[1:] > 0), common / (areas[0] + areas[1:] - common), 0)


def _schur(op: ir.Op, planes: np.ndarray) -> list[np.ndarray]:
    """The real and imaginary parts of a Hessenberg matrix `h`, and perhaps those of another, `b`.

    They become those of a triangle `q* h q` and of `q* b`, for any unitary `q` that does that.
    Without `b`, the elements above the diagonal may be anything. No element of `h` is much above
    `n`. One that is left below the diagonal shows that the iteration failed.
    """
    matrices, eps = planes[:, ::2] + planes[:, 1::2] * np.complex128(1j), np.finfo(planes.dtype).eps
    for both in matrices:
        h, last = both[0], both.shape[-1] - 1
        for sweep in range(1, MOST_SWEEPS * len(h)):
            while last and not abs(h[last, last - 1]) > eps:
                h[last, last - 1], last = 0, last - 1
            if not last:
                break
            near = np.linalg.eigvals(h[last - 1 : last + 1, last - 1 : last + 1])
            shift = near[abs(near - h[last, last]).argmin()]
            shift += 0 if sweep % SWEEPS_BETWEEN_ODD_SHIFTS else ODD_SHIFT
            part = slice(last + 1)
            q, _ = np.linalg.qr(h[part, part] - shift * np.eye(last + 1))
            both[:, part] = q.conj().T @ both[:, part]
            h[:, part] = np.triu(h[:, part] @ q, -1)
    return [np.stack([matrices.real, matrices.imag], 2).reshape(planes.shape)]


ROUTINES: dict[str, Callable[..., list[np.ndarray]]] = {
    TOP_K: _top_k,
    SCAN: _scan,
    WHERE: _where,
    FIRST_EQUAL: _first_equal,
    SUPPRESS: _suppress,
    SCHUR: _schur,
    SWAPS: _swaps,
}


def run_routine(op: ir.Op, operands: Sequence[np.ndarray]) -> list[np.ndarray]:
    with expr.arithmetic():
        results = ROUTINES[op.name](op, *operands)
    return [np.asarray(x, type_.dtype, "C") for x, type_ in zip(results, op.types, strict=True)]


def is_well_formed(op: ir.Op) -> bool:
    """Whether the types and attributes of a routine are those of the table."""
    operands = list(map(ir.type_of, op.operands))
    if not operands or not op.types:
        return False
    x, kept = operands[0], op.types[0].shape[-1:]
    if op.name == SUPPRESS:
        return _is_suppression(operands, op.types, kept)
    if op.name == SCAN:
        is_known = op.get("combine") in expr.REDUCTIONS.values() and op.get("reverse") in (0, 1)
        is_half = ir.is_float(x.dtype) and x.dtype.itemsize == 2
        return (
            is_known and not is_half and len(x.shape) == 3 and _are([*operands, *op.types], [x, x])
        )
    if op.name == SCHUR:
        forms = (ir.Type((*x.shape[:1], planes, *kept, *kept), x.dtype) for planes in (2, 4))
        is_known = x.dtype in (np.float32, np.float64) and len(x.shape) == 4
        return is_known and any(_are([*operands, *op.types], [form] * 2) for form in forms)
    if op.name in (WHERE, SWAPS):
        dtypes = bool if op.name == WHERE else np.int32, np.int32
        return _are([*operands, *op.types], [ir.Type(kept, each) for each in dtypes])
    shape = x.shape[:1] + kept if op.name == TOP_K else x.shape[:1]
    is_matrix = len(operands) == 1 and len(x.shape) == 2 and x.dtype.kind in "biu"
    return is_matrix and _are(op.types, [ir.Type(shape, np.int32)])


def _is_suppression(
    operands: Sequence[ir.Type], results: Sequence[ir.Type], kept: ir.Shape
) -> bool:
    if len(operands) not in (4, 5) or len(operands[1].shape) != 3:
        return False
    (batch, classes, size), dtype = operands[1].shape, operands[1].dtype
    rest = [operands[1], *[ir.Type((), dtype)] * (len(operands) - 2)]
    forms = (size, size), (batch, 1, size, 4), (batch, classes, size, 4)
    wanted = [ir.Type((batch, classes, *kept), each) for each in (np.int32, dtype)]
    return (
        ir.is_float(dtype)
        and any(_are(operands, [ir.Type(form, dtype), *rest]) for form in forms)
        and _are(results, [*wanted, ir.Type((batch, classes), np.int32)])
    )


def _are(types: Sequence[ir.Type], wanted: Sequence[ir.Type]) -> bool:
    pairs = zip(types, wanted, strict=False)
    return len(types) == len(wanted) and all(
        a.dtype == b.dtype and same(a.shape, b.shape) for a, b in pairs
    )
