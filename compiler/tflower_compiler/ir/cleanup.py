"""Removes ops that are repeated or unused."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Hashable

from xdsl.ir import Block

from tflower_compiler.ir.operations import Op, body_ops


def clean_up(block: Block) -> None:
    merge_common_ops(block, ChainMap())
    remove_dead_ops(block)


def remove_dead_ops(block: Block) -> None:
    for op in reversed(body_ops(block)):
        if any(result.first_use for result in op.results) or op.has_effects:
            for inner in op.blocks:
                remove_dead_ops(inner)
        else:
            block.detach_op(op).drop_all_references()


def merge_common_ops(block: Block, seen: ChainMap[Hashable, Op]) -> None:
    """Points the users of each op at an equal one above it, leaving it dead."""
    for op in body_ops(block):
        for inner in op.blocks:
            merge_common_ops(inner, seen.new_child())
        if op.regions or op.has_effects:
            continue
        key = (op.name, *op.operands, *op.result_types, *op.attributes.items())
        earlier = seen.setdefault(key, op)
        if earlier is not op:
            for result, replacement in zip(op.results, earlier.results, strict=True):
                result.replace_all_uses_with(replacement)
