"""Installs Bazel from conda-forge, and starts it."""

import os
import sys

from build_tools import conda, lavapipe
from build_tools.environment import TOSA

__all__ = ["prepare"]

# Bazel 9 has no WORKSPACE, and Bazel 8 downloads its Python rules.
_VERSION = "7.7.1"


def prepare() -> list[str]:
    """Installs Bazel if need be, exports what tests inherit, and returns Bazel's command."""
    # Bazel's output lies under its prefix, so the prefix stays out of the checkout.
    prefix = conda.installed(f"bazel-{_VERSION}", [f"bazel={_VERSION}"])
    lavapipe.prepare()
    os.environ["TFLOWER_TOSA_TOOLS"] = str(TOSA.python.parent)
    # Not the package's `bazel` script, which splits arguments at spaces.
    return [
        f"{prefix}/bin/bazel-real",
        f"--output_user_root={prefix}/share/bazel",
        f"--server_javabase={prefix}/lib/jvm",
    ]


if __name__ == "__main__":
    command = prepare()
    os.execv(command[0], [*command, *sys.argv[1:]])
