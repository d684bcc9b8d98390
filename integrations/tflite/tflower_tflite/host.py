"""What the host does for a TFLite model: control flow, strings, hashes and some variables."""

from __future__ import annotations

import re
from collections.abc import Iterator

import numpy as np

from tflower_compiler import ir
from tflower_compiler.host import Branch, Functions, Host, Loop, has_strings
from tflower_runtime.errors import InputError, InvalidModelError
from tflower_tf.host import HOST as TENSORFLOW_HOST
from tflower_tf.host import variables
from tflower_tf.host.hash_functions import fingerprints
from tflower_tflite.format.tensors import string_bytes

_MOVES = """
    broadcast_to concatenation expand_dims fill gather gather_nd hashtable_lookup pack reshape
    reverse_v2 select select_v2 slice split split_v squeeze strided_slice tile transpose unpack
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


def _is_held_by_host(access: ir.Op) -> bool:
    return has_strings(access) or bool(access.get(ir.variables.RESIZES))


HOST.runs("tfl.read_variable", when=_is_held_by_host)(variables.read)
HOST.runs("tfl.assign_variable", when=_is_held_by_host)(variables.assign)


def _words(sentence: bytes) -> list[bytes]:
    """LiteRT drops what follows a leading space up to the next one, unless that is all there is."""
    if not sentence[:1].isspace():
        return sentence.split()
    _, *rest = re.split(rb"\s", sentence[1:], maxsplit=1)
    return rest[0].split() if rest else [sentence]


@HOST.runs("tfl.skip_gram")
def skip_gram(
    text: np.ndarray, *, ngram_size: int, max_skip_size: int, include_all_ngrams: bool
) -> np.ndarray:
    """Of the first string. Each n-gram follows the longer ones that start with it."""
    if text.dtype != ir.STRING or text.size == 0:
        raise InputError("it needs a string")
    words = _words(text.flat[0])

    def grams(places: list[int]) -> Iterator[bytes]:
        if len(places) < ngram_size:
            for place in range(places[-1] + 1, min(places[-1] + max_skip_size + 2, len(words))):
                yield from grams([*places, place])
        if include_all_ngrams or len(places) == ngram_size:
            yield b" ".join(words[place] for place in places)

    starts = range(len(words) if 0 < ngram_size <= len(words) else 0)
    return np.array([gram for start in starts for gram in grams([start])], ir.STRING)


@HOST.runs("tfl.lsh_projection")
def lsh_projection(
    seeds: np.ndarray, x: np.ndarray, weights: np.ndarray | None = None, *, op: ir.Op
) -> np.ndarray:
    """A bit for each seed: whether the weighted sum of the rows' hashes is positive.

    The rows of strings are equal parts of their stored form, offsets included, as in LiteRT.
    """
    if seeds.ndim != 2 or seeds.shape[1] > 32 or op["type"] not in ("DENSE", "SPARSE"):
        raise InvalidModelError("it needs a type, and a matrix of at most 32 seeds in each row")
    if x.ndim == 0 or len(x) == 0 or (weights is not None and weights.shape != x.shape[:1]):
        raise InputError("it needs at least one row, and no weights or one for each row")
    content = string_bytes(x) if x.dtype == ir.STRING else x.tobytes()
    width = len(content) // len(x)
    rows = [content[n * width : (n + 1) * width] for n in range(len(x))]
    keys = np.array([[seed.tobytes() + row for seed in seeds.flat] for row in rows], ir.STRING)
    terms = fingerprints(keys).reshape(keys.shape).astype(np.float64)
    bits = sum(terms if weights is None else terms * weights[:, None]) > 0
    if op["type"] == "DENSE":
        return np.asarray(bits, np.int32)
    count, length = seeds.shape
    codes = np.reshape(bits, seeds.shape) @ (1 << np.arange(length)[::-1])
    return np.asarray(codes + (np.arange(count) << length)).astype(np.int32)
