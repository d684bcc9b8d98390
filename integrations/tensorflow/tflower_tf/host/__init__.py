"""The `tf` ops that run on the host, in Python. None imports TensorFlow, or does arithmetic.

A library such as Pillow is imported where it is used, since every model imports these modules.
"""

from tflower_tf.host import (
    control,
    decoding,
    examples,
    formatting,
    hashing,
    images,
    lists,
    matching,
    moves,
    ragged,
    strings,
    tables,
    tensor_protos,
    unicode,
    variables,
    wav,
)
from tflower_tf.host.registry import HOST

__all__ = [
    "HOST",
    "control",
    "decoding",
    "examples",
    "formatting",
    "hashing",
    "images",
    "lists",
    "matching",
    "moves",
    "ragged",
    "strings",
    "tables",
    "tensor_protos",
    "unicode",
    "variables",
    "wav",
]
