"""The repository's files, as the checks that cover all of them see it."""

import os
from pathlib import Path

__all__ = ["ROOT", "environment_without_project", "files"]

# Not resolved: under Bazel this is the tree of links that holds the test's declared inputs.
ROOT = Path(__file__).absolute().parent.parent


def files() -> list[Path]:
    """Every file outside hidden folders and caches, relative to ROOT."""
    found: list[Path] = []
    for folder, children, names in os.walk(ROOT):
        children[:] = [name for name in children if not name.startswith((".", "__pycache__"))]
        found += [Path(folder, name).relative_to(ROOT) for name in names]
    return sorted(found)


def environment_without_project() -> dict[str, str]:
    """Environment variables for a process that must not find the checkout on its import path."""
    return {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
