import os

import pytest

from build_tools.coverage_table import UPDATE_COMMAND, Cell, read_cells, render
from build_tools.repository import ROOT


@pytest.mark.skipif(
    "TEST_SRCDIR" not in os.environ,
    reason="needs Bazel's tables: run tools/test //build_tools:coverage_table_test",
)
def test_the_page_is_current():
    page = (ROOT / "docs" / "coverage.md").read_text(encoding="utf-8")
    assert page == render(read_cells(ROOT / "e2e")), f"run {UPDATE_COMMAND}"


def test_shows_each_state_and_the_reasons():
    page = render(
        [
            Cell("ops", "a_test.py", "cpu", [], None),
            Cell("ops", "a_test.py", "interpreter", ["extended"], None),
            Cell("ops", "b_test.py", "cpu", ["failing"], "x | y is missing"),
        ]
    )
    assert "2 of 3 targets pass." in page
    assert "| `a_test.py` | ✓ | ✓ full |" in page
    assert "| `b_test.py` | ✗ | – |" in page
    assert "| `b_test.py` | cpu | x \\| y is missing |" in page
