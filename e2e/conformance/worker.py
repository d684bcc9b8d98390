"""Runs one family's cases, and notes each in a journal before and after, in case it is the last."""

from __future__ import annotations

import dataclasses
import faulthandler
import importlib
import json
import re
import signal
import sys
import traceback
import types
import unittest
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

from absl import flags

from e2e.conformance.outcomes import Outcome, Verdict, covers
from tflower.testing.case import RefusalFailure
from tflower_compiler.outside import entries
from tflower_runtime.errors import BackendRefusal


class _Probe:
    """Counts the calls of the backend's code. A case that makes none says nothing about it."""

    def __init__(self) -> None:
        self.calls = 0
        self._load = entries.load

    def load(self, *arguments: Any) -> Any:
        entry = self._load(*arguments)
        return types.SimpleNamespace(
            level=entry.level, compile=lambda text: self._counted(entry.compile(text))
        )

    def _counted(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def run(*arrays: Any) -> Any:
            self.calls += 1
            return function(*arrays)

        return run


class _Result(unittest.TestResult):
    """Keeps the exceptions of a case and of its subtests."""

    def __init__(self) -> None:
        super().__init__()
        self.raised: list[BaseException] = []

    def addError(self, test: unittest.TestCase, err: Any) -> None:
        traceback.print_exception(err[1])
        self.raised.append(err[1])

    addFailure = addError

    def addSubTest(self, test: unittest.TestCase, subtest: unittest.TestCase, err: Any) -> None:
        if err:
            self.addError(subtest, err)


def _refusal_behind(error: BaseException | None) -> BaseException | None:
    """A case that expected another error fails with the refusal as its context."""
    while error is not None and not isinstance(error, RefusalFailure | BackendRefusal):
        error = error.__context__
    return error


def _reasons(refusal: BaseException | None) -> list[str]:
    """A line for each op, without the names of the model and the node, so that they add up."""
    parts = str(refusal).partition(" refuses ")[2].split("\n  and ")
    return [" ".join(re.sub(r"\A(\S+) at .*?: ", r"\1: ", part).split()) for part in parts]


def _judged(result: _Result, calls: int) -> tuple[Verdict, str]:
    for error in result.raised:
        if not _refusal_behind(error):
            # The heading of a comparison is the same for all.
            text = re.sub(r"\Adifferences from the reference .*\n", "", str(error))
            is_own = isinstance(error, AssertionError)
            return "wrong", text if is_own else f"{type(error).__name__}: {text}"
    if result.raised:
        lines = [line for error in result.raised for line in _reasons(_refusal_behind(error))]
        return "refused", "\n".join(dict.fromkeys(lines))
    if result.skipped:
        return "skipped", result.skipped[0][1]
    return ("passed", "") if calls else ("skipped", "it runs nothing on the backend")


def _cases(suite: unittest.TestSuite) -> Iterator[unittest.TestCase]:
    for member in suite:
        yield from _cases(member) if isinstance(member, unittest.TestSuite) else [member]


def _outcomes(
    family: str, module_name: str, backend: str, patterns: list[str], start: int, seconds: int
) -> Iterator[dict[str, str]]:
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        yield dataclasses.asdict(Outcome(family, "", "skipped", f"it needs {error.name}"))
        return
    flags.FLAGS([module_name, f"--target_backends={backend}"])
    cases = {
        f"{type(case).__name__}.{case._testMethodName}": case
        for case in _cases(unittest.defaultTestLoader.loadTestsFromModule(module))
    }
    chosen = [name for name in cases if any(covers(each, family, name) for each in patterns)]
    probe = _Probe()
    with mock.patch.object(entries, "load", probe.load):
        for name in chosen[start:]:
            yield {"case": name}
            print(f"== {name}", file=sys.stderr, flush=True)
            probe.calls, result = 0, _Result()
            signal.alarm(seconds)
            unittest.TestSuite([cases[name]]).run(result)
            signal.alarm(0)
            yield dataclasses.asdict(Outcome(family, name, *_judged(result, probe.calls)))


def main() -> None:
    order = json.loads(sys.argv[1])
    faulthandler.enable()
    # The alarm's default action ends the process, even inside a backend's own code.
    faulthandler.register(signal.SIGALRM, chain=True)
    with open(order.pop("journal"), "w", encoding="utf-8") as journal:
        for entry in _outcomes(**order):
            print(json.dumps(entry), file=journal, flush=True)


if __name__ == "__main__":
    main()
