"""Stands for a young backend, which knows few ops. IREE does the work of its compiler."""

import re

import tflower_iree

level = "stablehlo"

OPS = """
    add broadcast_in_dim compare constant convert divide dot_general exponential maximum minimum
    multiply negate reduce reshape return select slice subtract tanh transpose
"""


def compile(text):
    if unknown := set(re.findall(r'"(?:stablehlo|chlo)\.(\w+)"', text)) - set(OPS.split()):
        raise NotImplementedError(f"the NPU lacks {min(unknown)!r}")
    return tflower_iree.compile(text)
