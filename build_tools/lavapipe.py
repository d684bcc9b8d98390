"""Installs Mesa's software Vulkan driver, so that the vulkan backend runs without a GPU.

As a program, it prints the value for TFLOWER_LAVAPIPE.
"""

import os

from build_tools import conda

__all__ = ["prepare"]

_VERSION = "26.2.3"
_VARIABLE = "TFLOWER_LAVAPIPE"


def prepare() -> str:
    """Exports the driver's prefix, unless the variable is set. Empty, it means no lavapipe."""
    if _VARIABLE not in os.environ:
        packages = [f"mesa-lavapipe={_VERSION}", "libvulkan-loader"]
        os.environ[_VARIABLE] = str(conda.installed(f"lavapipe-{_VERSION}", packages))
    return os.environ[_VARIABLE]


if __name__ == "__main__":
    print(prepare())
