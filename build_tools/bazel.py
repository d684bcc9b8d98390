"""Installs Bazel from conda-forge, and starts it."""

import os
import sys

from build_tools import conda, lavapipe
from build_tools.environment import ROOT, TOSA

__all__ = ["installed", "pinned_version", "prepare"]


def pinned_version() -> str:
    """The version that builds the project itself."""
    return (ROOT / ".bazelversion").read_text().strip()


def installed(version: str) -> list[str]:
    """The command of that version of Bazel, which is installed if need be."""
    # Bazel's output lies under its prefix, so the prefix stays out of the checkout.
    prefix = conda.installed(f"bazel-{version}", [f"bazel={version}"])
    # Not the package's `bazel` script, which splits arguments at spaces.
    return [
        f"{prefix}/bin/bazel-real",
        f"--output_user_root={prefix}/share/bazel",
        f"--server_javabase={prefix}/lib/jvm",
    ]


def prepare() -> list[str]:
    """Exports what tests inherit, and returns the command of the project's own Bazel."""
    lavapipe.prepare()
    os.environ["TFLOWER_TOSA_TOOLS"] = str(TOSA.python.parent)
    return installed(pinned_version())


if __name__ == "__main__":
    command = prepare()
    os.execv(command[0], [*command, *sys.argv[1:]])
