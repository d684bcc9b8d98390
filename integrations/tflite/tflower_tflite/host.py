"""What the host does for a TFLite model: its control flow, and the host steps of Flex ops."""

from __future__ import annotations

from tflower_compiler import ir
from tflower_compiler.host import Branch, Functions, Host, Loop
from tflower_tf.host import HOST as TENSORFLOW_HOST

_MOVES = """
    broadcast_to concatenation expand_dims fill gather gather_nd pack reshape reverse_v2 select
    select_v2 slice split split_v squeeze strided_slice tile transpose unpack
"""

HOST = TENSORFLOW_HOST | Host(
    moves={f"tfl.{name}" for name in _MOVES.split()}, matches={"tfl.equal", "tfl.not_equal"}
)


@HOST.describes("tfl.if")
def if_(op: ir.Op, functions: Functions) -> Branch:
    return Branch(op.blocks, lambda condition: 0 if condition.all() else 1)


@HOST.describes("tfl.while")
def while_(op: ir.Op, functions: Functions) -> Loop:
    condition, body = op.blocks
    return Loop(condition, body, lambda holds: bool(holds.all()))
