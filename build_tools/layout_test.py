"""Checks that Bazel sees all the code and all the tests."""

import json
import os
from pathlib import Path

import pytest

from build_tools import repository

pytestmark = pytest.mark.skipif(
    "TEST_SRCDIR" not in os.environ,
    reason="needs Bazel's list of targets: run tools/test //build_tools:layout_test",
)


def test_every_folder_of_python_files_has_a_build_file():
    files = repository.files()
    # e2e/BUILD holds the tables for the folders under it.
    folders = {path.parent for path in files if path.suffix == ".py" and path.parts[0] != "e2e"}
    assert Path("compiler/tflower_compiler") in folders
    assert sorted(str(folder) for folder in folders if folder / "BUILD" not in files) == []


def test_every_test_file_is_in_a_target():
    files = repository.files()
    in_targets = {
        path.parent / name
        for path in files
        if path.name == "tested_files.json"
        for name in json.loads((repository.ROOT / path).read_text())
    }
    tests = {path for path in files if path.name.endswith(("_test.py", ".mlir"))}
    assert Path("build_tools/layout_test.py") in tests
    assert sorted(map(str, tests - in_targets)) == []
