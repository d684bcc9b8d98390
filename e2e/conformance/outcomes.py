"""What became of each case of a conformance run, and the table of them all."""

from __future__ import annotations

import collections
import dataclasses
import fnmatch
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, get_args

Verdict = Literal["passed", "wrong", "refused", "skipped"]
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)

_LONGEST_REASON = 200


@dataclasses.dataclass(frozen=True)
class Outcome:
    """`family` is a file, as in `tflite/binary`. An empty `case` stands for all of it.

    The `reason` of a refusal has a line for each op.
    """

    family: str
    case: str
    verdict: Verdict
    reason: str = ""

    @property
    def name(self) -> str:
        return f"{self.family}:{self.case}" if self.case else self.family


def covers_family(pattern: str, family: str) -> bool:
    """A pattern is `FAMILY` or `FAMILY:CASE`, with the shell's wildcards."""
    return fnmatch.fnmatchcase(family, pattern.partition(":")[0])


def covers(pattern: str, family: str, case: str) -> bool:
    """The empty case, which stands for a whole family, is covered with any other of that."""
    wanted = pattern.partition(":")[2] or "*"
    is_wanted = case in ("", wanted) or fnmatch.fnmatchcase(case, wanted)
    return is_wanted and covers_family(pattern, family)


def complaints(
    outcomes: Sequence[Outcome], known_failures: Iterable[str], allow_refusals: bool
) -> list[str]:
    """Why the run fails: failures that are not listed, and entries whose cases all pass."""
    failing = ("wrong",) if allow_refusals else ("wrong", "refused")
    lines = []
    listed = set()
    for pattern in known_failures:
        covered = [each for each in outcomes if covers(pattern, each.family, each.case)]
        listed.update(covered)
        verdicts = {each.verdict for each in covered} - {"skipped"}
        if verdicts and verdicts.isdisjoint(failing):
            lines.append(f"{pattern} is no longer wrong: take it off the list of known failures")
    for each in outcomes:
        if each.verdict in failing and each not in listed:
            lines.append(f"{each.name} is {each.verdict}: {_one_line(each.reason)}")
    if all(each.verdict == "skipped" for each in outcomes):
        lines.append("no case reached the backend")
    return lines


def table(outcomes: Sequence[Outcome]) -> str:
    """The numbers of cases, by family and verdict."""
    counts: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for each in outcomes:
        counts[each.family][each.verdict] += 1
    counts["total"] = collections.Counter(each.verdict for each in outcomes)
    width = max(map(len, ["family", *counts]))
    lines = [["family".ljust(width), *VERDICTS]]
    lines += [["-" * width, *(":".rjust(len(verdict), "-") for verdict in VERDICTS)]]
    for family, count in counts.items():
        lines.append([family.ljust(width), *(f"{count[name]:{len(name)}}" for name in VERDICTS)])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def page(backend: str, outcomes: Sequence[Outcome], known_failures: Mapping[str, str]) -> str:
    """The table, each wrong case, and the reasons for the others, from the most common."""
    parts = [f"# Conformance of {_code(backend)}\n", table(outcomes)]
    if wrong := [each for each in outcomes if each.verdict == "wrong"]:
        rows = ["| case | what happened | known as |", "|---|---|---|"]
        for each in wrong:
            known = (
                reason
                for pattern, reason in known_failures.items()
                if covers(pattern, each.family, each.case)
            )
            rows.append(f"| {_code(each.name)} | {_code(each.reason)} | {_code(next(known, ''))} |")
        parts += ["## Wrong\n", "\n".join([*rows, ""])]
    for verdict in ("refused", "skipped"):
        groups = collections.defaultdict(list)
        for each in outcomes:
            if each.verdict == verdict:
                for reason in each.reason.split("\n"):
                    groups[_code(reason)].append(each.name)
        rows = ["| cases | reason | for example |", "|--:|---|---|"]
        for reason, names in sorted(groups.items(), key=lambda group: -len(group[1])):
            rows.append(f"| {len(names)} | {reason} | {_code(names[0])} |")
        if groups:
            parts += [f"## {verdict.capitalize()}\n", "\n".join([*rows, ""])]
    return "\n".join(parts)


def _one_line(text: str) -> str:
    line = " ".join(re.sub(r"[\x00-\x1f\x7f]", " ", text).split())
    return line if len(line) <= _LONGEST_REASON else line[: _LONGEST_REASON - 3] + "..."


def _code(text: str) -> str:
    """A backend's message, as a cell in which Markdown finds no markup."""
    line = _one_line(text).replace("`", "'").replace("|", "\\|")
    return f"`{line}`" if line else ""
