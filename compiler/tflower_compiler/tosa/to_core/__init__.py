"""What each TOSA op means, as a lowering to `core`. Importing this registers them."""

from tflower_compiler.tosa.to_core import control, elementwise, reductions, scaling, shapes, windows

__all__ = ["control", "elementwise", "reductions", "scaling", "shapes", "windows"]
