"""Why ops were refused or left unconverted, and the one error that lists them all."""

from __future__ import annotations

import dis
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from tflower_compiler.ir.builder import Value
from tflower_compiler.ir.operations import Op
from tflower_runtime.errors import (
    InvalidModelError,
    Misfit,
    UnsupportedError,
    is_unexpected,
    is_users,
)

_NODES_SHOWN = 3
"""Node names in a row of the table of unsupported ops: as many as fit on a line, by judgement."""

_TRIPS = (IndexError, OverflowError, ValueError, ZeroDivisionError)
"""What Python raises when an op's ranks, sizes or axes are not those that its code counts on.

Nothing declares these beforehand, as a signature does the number and the kinds of an op's parts.
"""
_VALUE_LIBRARIES = sys.stdlib_module_names | {"PIL", "google", "ml_dtypes", "numpy", "re2"}
"""The packages that an op's own sizes and values are passed to, and that may refuse them."""


def place_of(op: Op, node: str = "") -> str:
    node = op.node or node
    return f"{op.name} at {node}" if node else op.name


def results_for(op: Op, computed: list[Any]) -> list[Any]:
    """As many of the values that were `computed` for `op` as it declares."""
    if len(computed) < len(op.results):
        raise InvalidModelError(f"{place_of(op)} cannot have {len(op.results)} results")
    return computed[: len(op.results)]


def _may_be_misfit(error: Exception) -> bool:
    """Whether an op's operands or attributes can have caused `error`.

    A `raise` in our code or in xDSL's states a broken rule of the compiler, since ours has classes
    of its own for what a model does wrong.
    """
    if not isinstance(error, _TRIPS):
        return False
    last = error.__traceback__
    assert last is not None
    while last.tb_next:
        last = last.tb_next
    if last.tb_frame.f_globals.get("__name__", "").partition(".")[0] in _VALUE_LIBRARIES:
        return True
    return last.tb_frame.f_code.co_code[last.tb_lasti] != dis.opmap["RAISE_VARARGS"]


def blame(op: Op, error: Exception, operands: Sequence[object], node: str = "") -> NoReturn:
    """Raises `error`, which the code for `op` raised, in a form that names the op and its node.

    A misfit becomes an InvalidModelError. A fault of ours gets a note, for its InternalError. Where
    the code for one op runs that of another, the inner op is named.
    """
    if hasattr(error, "op") or is_users(error):
        raise error
    if isinstance(error, InvalidModelError | Misfit) or _may_be_misfit(error):
        is_explained = isinstance(error, InvalidModelError)
        cause = error if isinstance(error, Misfit) else f"{type(error).__name__}: {error}"
        misfit = (
            f"its operands {list(operands)} and its attributes do not fit it ({cause}). "
            "If the model's own framework runs it, the fault is tflower's: please report it"
        )
        reason = error if is_explained else misfit
        located = InvalidModelError(f"{place_of(op, node)}: {reason}")
        vars(located)["op"] = op.name
        # Should the fault be ours after all, the traceback still leads to it.
        raise located from (error.__cause__ if is_explained else error)
    if is_unexpected(error):
        error.add_note(f"in the code for {place_of(op, node)}, on {list(operands)}")
        vars(error)["op"] = op.name
    raise error


@dataclass(frozen=True, eq=False)
class Failure:
    """An op that a conversion left as it was. `reason` is empty if it has no lowering at all."""

    name: str
    node: str
    reason: str
    op: Op | None = None
    """Its copy in the converted function."""
    is_blocked: bool = False
    """It only waits for another unconverted op."""
    needs: Sequence[Value] = ()
    """The values that would let it convert if they were constant."""
    inner: Sequence[Failure] = ()
    """The failures inside its regions or its decomposition."""

    @property
    def remains(self) -> bool:
        """False once the op has been removed because nothing uses it."""
        return self.op is None or self.op.parent is not None

    def causes(self) -> Iterator[Failure]:
        if not self.inner:
            yield self
        for failure in self.inner:
            yield from failure.causes()


def unsupported_error(failures: Iterable[Failure]) -> UnsupportedError:
    """A row for each op and reason. Ops that only wait for another are left out."""
    causes = [cause for failure in failures for cause in failure.causes()]
    rows: dict[tuple[str, str], list[str]] = {}
    for cause in [cause for cause in causes if not cause.is_blocked] or causes:
        rows.setdefault((cause.name, cause.reason), []).append(cause.node)
    count = len({name for name, _ in rows})
    lines = [f"{count} {'operator is' if count == 1 else 'operators are'} not supported"]
    width = max(len(name) for name, _ in rows)
    for (name, reason), nodes in sorted(rows.items()):
        named = [node for node in dict.fromkeys(nodes) if node]
        shown = named[:_NODES_SHOWN] + ["..."] * (len(named) > _NODES_SHOWN)
        amount = f"{len(nodes)} node{'s' * (len(nodes) > 1)}"
        columns = [name.ljust(width), amount.ljust(8), ", ".join(shown), reason or "no lowering"]
        lines.append("  " + "  ".join(filter(None, columns)))
    return UnsupportedError("\n".join(lines))
