"""Prints this Python's packages for python.bzl, or fails if it lacks one that tflower needs."""

import importlib.metadata
import json
import re
import sys
import zlib
from pathlib import Path


def _is_installed(name: str) -> bool:
    return any(importlib.metadata.distributions(name=name))


def main() -> None:
    if sys.version_info < (3, 11):  # noqa: UP036 (this is what tells the user)
        sys.exit("It is older than Python 3.11.")
    import tomllib

    root = Path(__file__).resolve().parent.parent
    project = tomllib.loads((root / "pyproject.toml").read_text("utf-8"))["project"]
    names = [re.split(r"[^\w.-]", requirement)[0] for requirement in project["dependencies"]]
    if missing := [name for name in names if not _is_installed(name)]:
        sys.exit(f"It lacks {', '.join(missing)}. To install them, run its pip on {root}")
    # A package's RECORD has a hash of each of its files, and changes or goes when pip replaces it.
    records = sorted(
        record for folder in sys.path for record in Path(folder).glob("*.dist-info/RECORD")
    )
    versions = [f"{path.parent.stem} {zlib.crc32(path.read_bytes()):08x}" for path in records]
    print(json.dumps({"records": list(map(str, records)), "versions": versions}))


if __name__ == "__main__":
    main()
