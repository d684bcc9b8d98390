"""The statements of a `loops.kernel`.

| op | meaning |
|---|---|
| `loops.tasks` | runs its region for each point of `variables`, in any order or at once |
| `loops.for` | runs its region for each value of `variable`, in order, below any `limit` |
| | and ends early after a round in which `until` holds |
| `loops.when` | runs its region if `condition` holds |
| `loops.set` | gives `local` a value. It lives until the end of the region that first sets it |
| `loops.store` | writes `value` at `position` of `buffer`, in the lanes where `valid` holds |
| `loops.prefetch` | asks for the memory of a `load`, which may lie outside its buffer |

A kernel loads from `in0`, `in1`, ... It loads from and stores to `out`, and `tile`, a small
buffer that is private to a task.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tflower_compiler import ir
from tflower_compiler.core.kernels import Formula, input_name
from tflower_compiler.expr import FALSE, TRUE, Expr
from tflower_compiler.expr.sizes import is_at_most

TASKS = "loops.tasks"
FOR = "loops.for"
WHEN = "loops.when"
SET = "loops.set"
STORE = "loops.store"
PREFETCH = "loops.prefetch"
YIELD = "loops.yield"

OUTPUT = "out"
TILE = "tile"
WRITTEN = (OUTPUT, TILE)

Body = Callable[[], object]


def buffer_names(inputs: int) -> list[str]:
    """Those of a kernel with so many inputs, in the order in which a dispatch passes them."""
    return [OUTPUT, *map(input_name, range(inputs))]


def block_of(body: Body) -> ir.Block:
    def without_results() -> list[ir.Value]:
        body()
        return []

    return ir.build_block([], without_results, YIELD)


def tasks(variables: Sequence[Expr], body: Body) -> None:
    formulas = [Formula(variable) for variable in variables if not variable.is_const]
    ir.emit_many(TASKS, [], [], {"variables": formulas}, [block_of(body)])


def loop(variable: Expr, body: Body, limit: Expr | None = None) -> None:
    """A `limit` must be positive."""
    limits = {} if limit is None else {"limit": Formula(limit)}
    if variable.is_const:
        body()
    elif not is_at_most(variable.extent, 0):
        ir.emit_many(FOR, [], [], {"variable": Formula(variable), **limits}, [block_of(body)])


def when(condition: Expr, body: Body) -> None:
    if condition is TRUE:
        body()
    elif condition is not FALSE:
        ir.emit_many(WHEN, [], [], {"condition": Formula(condition)}, [block_of(body)])


def assign(local: Expr, value: Expr) -> None:
    ir.emit_many(SET, [], [], {"local": Formula(local), "value": Formula(value)})


def store(position: Expr, value: Expr, valid: Expr = TRUE, buffer: str = OUTPUT) -> None:
    formulas = {"position": Formula(position), "value": Formula(value), "valid": Formula(valid)}
    ir.emit_many(STORE, [], [], {"buffer": buffer, **formulas})


def prefetch(load: Expr) -> None:
    ir.emit_many(PREFETCH, [], [], {"load": Formula(load)})


def expressions_of(op: ir.Op) -> list[Expr]:
    """What one statement computes, without those inside it."""
    found = []
    for literal in op.attributes.values():
        value = literal.data  # type: ignore[attr-defined]
        if type(value) is Formula:
            found.append(value.expression)
        elif isinstance(value, list):
            found += [item.expression for item in value if isinstance(item, Formula)]
    return found


def expressions_in(root: ir.Op) -> list[Expr]:
    """What the statements under `root` compute."""
    return [expression for op in ir.walk(root) for expression in expressions_of(op)]


def tile_bytes(kernel: ir.Op) -> int:
    """The size of a kernel's tile, which ends with the last element that can be stored."""
    stores = (op for op in ir.walk(kernel) if op.name == STORE and op["buffer"] == TILE)
    ends = ((op["position"].expression.high, op["value"].expression.type) for op in stores)
    return max(((max(last, 0) + 1) * type_.size for last, type_ in ends), default=0)
