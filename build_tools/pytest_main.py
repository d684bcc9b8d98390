"""Runs pytest as a Bazel test, on the files given as arguments."""

import os
import sys

import pytest


def main() -> int:
    options = [
        "--config-file=pyproject.toml",
        f"--junitxml={os.environ['XML_OUTPUT_FILE']}",
        f"--basetemp={os.environ['TEST_TMPDIR']}/pytest",
        "-pno:cacheprovider",
    ]
    if test_filter := os.environ.get("TESTBRIDGE_TEST_ONLY"):
        options += ["-k", test_filter]
    return pytest.main([*options, *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
