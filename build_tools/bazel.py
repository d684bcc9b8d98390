"""Installs Bazel from conda-forge, and starts it."""

import asyncio
import fcntl
import os
import sys
from pathlib import Path

from build_tools.environment import TOSA

__all__ = ["prepare"]

# Bazel 9 has no WORKSPACE, and Bazel 8 downloads its Python rules.
_VERSION = "7.7.1"

# Bazel's output lies under its prefix, so the prefix stays out of the checkout.
_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tflower")
_PREFIX = _CACHE / f"bazel-{_VERSION}"


async def _install() -> None:
    import rattler

    print(f"Installing Bazel {_VERSION} into {_PREFIX}", file=sys.stderr)
    packages = await rattler.solve(
        ["conda-forge"], [f"bazel={_VERSION}"], virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(packages, target_prefix=_PREFIX, show_progress=sys.stderr.isatty())


def prepare() -> list[str]:
    """Installs Bazel if need be, exports what tests inherit, and returns Bazel's command."""
    _CACHE.mkdir(parents=True, exist_ok=True)
    stamp = _PREFIX / ".installed"
    # Checkouts share the prefix, and two of them may be set up at once.
    with open(_CACHE / "install.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not stamp.exists():
            asyncio.run(_install())
            stamp.touch()
    os.environ["TFLOWER_TOSA_TOOLS"] = str(TOSA.python.parent)
    # Not the package's `bazel` script, which splits arguments at spaces.
    return [
        f"{_PREFIX}/bin/bazel-real",
        f"--output_user_root={_PREFIX}/share/bazel",
        f"--server_javabase={_PREFIX}/lib/jvm",
    ]


if __name__ == "__main__":
    command = prepare()
    os.execv(command[0], [*command, *sys.argv[1:]])
