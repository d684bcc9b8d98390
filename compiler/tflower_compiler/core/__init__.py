"""The few tensor primitives that StableHLO and TOSA lower to. `tensors` lists them."""

from tflower_compiler.core import arithmetic
from tflower_compiler.core.kernels import SET
from tflower_compiler.core.layouts import (
    clamped_index,
    concatenate,
    pad,
    place,
    replaced,
    strided,
    transpose,
)
from tflower_compiler.core.lowering import CHECK, CONTROL_FLOW, TO_CORE, Folder, inliner
from tflower_compiler.core.tensors import (
    Tensor,
    Update,
    branch,
    check,
    compute,
    constant,
    elementwise,
    empty,
    loop,
    scatter,
    view,
)
from tflower_compiler.core.windows import Filter, Window, convolve, pool

__all__ = [
    "CHECK",
    "CONTROL_FLOW",
    "SET",
    "TO_CORE",
    "Filter",
    "Folder",
    "Tensor",
    "Update",
    "Window",
    "arithmetic",
    "branch",
    "check",
    "clamped_index",
    "compute",
    "concatenate",
    "constant",
    "convolve",
    "elementwise",
    "empty",
    "inliner",
    "loop",
    "pad",
    "place",
    "pool",
    "replaced",
    "scatter",
    "strided",
    "transpose",
    "view",
]
