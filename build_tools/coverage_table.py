"""Writes docs/coverage.md from the JSON files that the e2e macros make."""

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

__all__ = ["Cell", "read_cells", "render"]

UPDATE_COMMAND = "tools/bazel run //build_tools:update_coverage"

_HEADER = f"""\
# Coverage

Each e2e test on each backend. `{UPDATE_COMMAND}` writes this page
from `e2e/BUILD`.

| entry | meaning |
|---|---|
| ✓ | Passes, and `tools/test` runs it. |
| ✓ full | Passes, and `tools/test --full` runs it. |
| ✓ enormous | Passes, and runs only when asked for by name. |
| ✗ | A known failure. The reason is below the table. |
| – | Does not apply to that backend. |
"""

# The first tag that a test carries chooses its entry.
_ENTRIES = {"failing": "✗", "enormous": "✓ enormous", "extended": "✓ full"}


@dataclass(frozen=True)
class Cell:
    """One test on one backend."""

    suite: str
    test: str
    backend: str
    tags: list[str]
    reason: str | None

    @property
    def entry(self) -> str:
        return next((entry for tag, entry in _ENTRIES.items() if tag in self.tags), "✓")


def read_cells(folder: Path) -> list[Cell]:
    """The cells of all suites, from the folder of Bazel's runfiles that holds their JSON files."""
    files = sorted(folder.glob("*_coverage.json"))
    return [Cell(**cell) for file in files for cell in json.loads(file.read_text())]


def _table(header: list[str], rows: Iterable[list[str]]) -> str:
    lines = ["| " + " | ".join(text.replace("|", "\\|") for text in row) + " |" for row in rows]
    return "\n".join(["| " + " | ".join(header) + " |", "|---" * len(header) + "|", *lines, ""])


def _section(suite: str, cells: list[Cell]) -> str:
    backends = list(dict.fromkeys(cell.backend for cell in cells))
    entries = {(cell.test, cell.backend): cell.entry for cell in cells}
    rows = [
        [f"`{test}`", *(entries.get((test, backend), "–") for backend in backends)]
        for test in sorted({cell.test for cell in cells})
    ]
    failures: dict[tuple[str, str], list[str]] = {}
    for cell in cells:
        if cell.reason:
            failures.setdefault((cell.test, cell.reason), []).append(cell.backend)
    passing = sum(not cell.reason for cell in cells)
    parts = [
        f"## `//e2e:{suite}`\n",
        f"{passing} of {len(cells)} targets pass.\n",
        _table(["test", *backends], rows),
    ]
    if failures:
        reasons = [
            [f"`{test}`", ", ".join(failing), reason]
            for (test, reason), failing in sorted(failures.items())
        ]
        parts.append(_table(["known failure", "backends", "reason"], reasons))
    return "\n".join(parts)


def render(cells: list[Cell]) -> str:
    """The page, with a section for each suite."""
    suites = dict.fromkeys(cell.suite for cell in cells)
    sections = [_section(suite, [c for c in cells if c.suite == suite]) for suite in suites]
    return "\n".join([_HEADER, *sections])


if __name__ == "__main__":
    page = Path(os.environ["BUILD_WORKSPACE_DIRECTORY"], "docs", "coverage.md")
    page.write_text(render(read_cells(Path("e2e"))), encoding="utf-8")
