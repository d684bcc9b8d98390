from build_tools.op_tables import UPDATE_COMMAND, render
from build_tools.repository import ROOT


def test_the_page_is_current():
    page = (ROOT / "docs" / "ops.md").read_text(encoding="utf-8")
    assert page == render(), f"run {UPDATE_COMMAND}"
