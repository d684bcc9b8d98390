"""Runs ruff on all code and mypy on the source."""

import os
import subprocess
import sys

import pytest

from build_tools import repository


def run_tool(*arguments):
    result = subprocess.run(
        [sys.executable, "-m", *arguments],
        cwd=repository.ROOT,
        # mypy takes what is on the import path for installed packages, and hides their errors.
        env=repository.environment_without_project(),
        capture_output=True,
        text=True,
    )
    if result.returncode:
        pytest.fail(result.stdout + result.stderr, pytrace=False)


@pytest.mark.parametrize("command", [["check"], ["format", "--check"]], ids=["check", "format"])
def test_ruff(command):
    sources = [path for path in repository.files() if path.suffix == ".py"]
    assert sources
    run_tool("ruff", *command, "--no-cache", *sources)


def test_mypy():
    run_tool("mypy", f"--cache-dir={os.devnull}")
