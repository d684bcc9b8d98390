"""What each TOSA op means, as a lowering to `core`. Importing this registers them."""

from tflower_compiler.tosa.to_core import (
    conditions,
    control,
    elementwise,
    reductions,
    scaling,
    shapes,
    windows,
)

__all__ = ["conditions", "control", "elementwise", "reductions", "scaling", "shapes", "windows"]
