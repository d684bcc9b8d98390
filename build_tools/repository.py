"""The repository's files, as the checks that cover all of them see it."""

import os
import shutil
from pathlib import Path

__all__ = ["ROOT", "copy_to", "environment_without_project", "files"]

# Not resolved: under Bazel this is the tree of links that holds the test's declared inputs.
ROOT = Path(__file__).absolute().parent.parent


def files() -> list[Path]:
    """Every file outside hidden folders and caches, relative to ROOT."""
    found: list[Path] = []
    for folder, children, names in os.walk(ROOT):
        children[:] = [name for name in children if not name.startswith((".", "__pycache__"))]
        found += [Path(folder, name).relative_to(ROOT) for name in names]
    return sorted(found)


def copy_to(folder: Path) -> Path:
    """Copies the repository in plain files, where Bazel has links."""
    for path in files():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        # In a git worktree `.git` is a file, through which git would reach the original.
        if path.name not in (".git", "tested_files.json"):
            shutil.copyfile(ROOT / path, folder / path)
    return folder


def environment_without_project() -> dict[str, str]:
    """Environment variables for a process that must not find the checkout on its import path."""
    return {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
