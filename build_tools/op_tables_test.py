from build_tools.op_tables import UPDATE_COMMAND, render, tensorflow_ops
from build_tools.repository import ROOT
from e2e.tensorflow.op_cases import OPS_BY_FILE


def test_the_page_is_current():
    page = (ROOT / "docs" / "ops.md").read_text(encoding="utf-8")
    assert page == render(), f"run {UPDATE_COMMAND}"


def test_each_tensorflow_op_is_listed_with_an_e2e_file():
    listed = [f"tf.{op}" for ops in OPS_BY_FILE.values() for op in ops.split()]
    compiled, on_host = tensorflow_ops()
    assert sorted(listed) == sorted([*compiled, *on_host]), "see e2e/tensorflow/op_cases.py"


def test_each_e2e_file_checks_its_list():
    for name in OPS_BY_FILE:
        assert "op_cases.main()" in (ROOT / "e2e" / "tensorflow" / name).read_text("utf-8"), name
