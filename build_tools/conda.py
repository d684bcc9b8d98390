"""Installs programs from conda-forge into the user's cache, with no conda and no root."""

import asyncio
import fcntl
import os
import sys
from collections.abc import Sequence
from pathlib import Path

__all__ = ["installed"]

_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tflower")


async def _install(specifications: Sequence[str], prefix: Path) -> None:
    import rattler

    print(f"Installing {', '.join(specifications)} into {prefix}", file=sys.stderr)
    packages = await rattler.solve(
        ["conda-forge"], specifications, virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(packages, target_prefix=prefix, show_progress=sys.stderr.isatty())


def installed(folder: str, specifications: Sequence[str]) -> Path:
    """The prefix that holds the packages. `folder` names it, and must change when they do."""
    _CACHE.mkdir(parents=True, exist_ok=True)
    prefix = _CACHE / folder
    stamp = prefix / ".installed"
    # Checkouts share the prefix, and two of them may be set up at once.
    with open(_CACHE / "install.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not stamp.exists():
            asyncio.run(_install(specifications, prefix))
            stamp.touch()
    return prefix
