"""Turns loops and branches that carry Flex tensor lists into TensorFlow's own control flow.

Its lowerings know how to carry a list, and they call functions where `tfl` ops have regions.
"""

from __future__ import annotations

from tflower_compiler import ir
from tflower_tf.lowerings.upstream import outline

_VARIANT = "!tf_type.variant"
_EQUALS = {"tfl.while": "tf.While", "tfl.if": "tf.If"}


def outline_list_carriers(module: ir.Module) -> None:
    for op in reversed(list(ir.walk(module))):
        if op.name in _EQUALS and any(t.special == _VARIANT for t in op.types):
            outline(module, op, _EQUALS[op.name])
