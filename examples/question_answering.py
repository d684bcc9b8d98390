"""Answers a question about a passage with DistilBERT, written in TensorFlow and compiled.

Needs `pip install huggingface_hub safetensors 'tokenizers>=1'`. The first run downloads 260 MB.
"""

import argparse
import json
import math
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file
from tokenizers import CompiledTokenizer, Tokenizer, Truncation

import tflower

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import tensorflow as tf

REPOSITORY = "distilbert/distilbert-base-cased-distilled-squad"
LONGEST_ANSWER = 30
"""In tokens."""

QUESTION = "What did the keeper repair?"
PASSAGE = (
    "The lighthouse on Skerry Point was built in 1874 by Margaret Olsen. After the storm of 1903, "
    "its keeper spent the whole winter repairing the fog bell, and ships passed safely again."
)


class DistilBert(tf.Module):
    """A transformer encoder, with a head that scores where an answer starts and ends."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        config = json.loads((folder / "config.json").read_text("utf-8"))
        self.depth, self.heads = config["n_layers"], config["n_heads"]
        self.weights = {
            name.removeprefix("distilbert."): tf.Variable(array)
            for name, array in load_file(folder / "model.safetensors").items()
        }

    @tf.function(input_signature=[tf.TensorSpec([None], tf.int32)])
    def __call__(self, tokens: tf.Tensor) -> dict[str, tf.Tensor]:
        words = tf.gather(self.weights["embeddings.word_embeddings.weight"], tokens)
        positions = self.weights["embeddings.position_embeddings.weight"][: tf.size(tokens)]
        x = self.normalize(words + positions, "embeddings.LayerNorm")
        for number in range(self.depth):
            layer = f"transformer.layer.{number}"
            x = self.normalize(x + self.attend(x, f"{layer}.attention"), f"{layer}.sa_layer_norm")
            hidden = tf.nn.gelu(self.dense(x, f"{layer}.ffn.lin1"))
            x = x + self.dense(hidden, f"{layer}.ffn.lin2")
            x = self.normalize(x, f"{layer}.output_layer_norm")
        start, end = tf.unstack(self.dense(x, "qa_outputs"), axis=1)
        return {"start": start, "end": end}

    def dense(self, x: tf.Tensor, name: str) -> tf.Tensor:
        product = tf.matmul(x, self.weights[f"{name}.weight"], transpose_b=True)
        return product + self.weights[f"{name}.bias"]

    def normalize(self, x: tf.Tensor, name: str) -> tf.Tensor:
        mean, variance = tf.nn.moments(x, axes=[-1], keepdims=True)
        scaled = (x - mean) * tf.math.rsqrt(variance + 1e-12) * self.weights[f"{name}.weight"]
        return scaled + self.weights[f"{name}.bias"]

    def attend(self, x: tf.Tensor, name: str) -> tf.Tensor:
        width = x.shape[-1] // self.heads
        queries, keys, values = (
            tf.reshape(self.dense(x, f"{name}.{part}_lin"), [-1, self.heads, width])
            for part in "qkv"
        )
        shares = tf.nn.softmax(tf.einsum("qhd,khd->hqk", queries, keys) / math.sqrt(width))
        mixed = tf.einsum("hqk,khd->qhd", shares, values)
        return self.dense(tf.reshape(mixed, [-1, x.shape[-1]]), f"{name}.out_lin")


def download(cache: str | None = None) -> Path:
    files = ["config.json", "model.safetensors", "tokenizer.json"]
    return Path(snapshot_download(REPOSITORY, allow_patterns=files, cache_dir=cache))


def load_tokenizer(folder: Path) -> CompiledTokenizer:
    """Cuts off the part of a passage that the model has no positions for."""
    config = json.loads((folder / "config.json").read_text("utf-8"))
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.truncation = Truncation(config["max_position_embeddings"], "only_second")
    return tokenizer.compile()


def best_span(logits: dict[str, np.ndarray], passage: list[int]) -> tuple[int, int]:
    """The first and the last token that score highest together, among the positions `passage`."""
    spans = [(first, last) for first in passage for last in passage]
    return max(
        ((first, last) for first, last in spans if 0 <= last - first < LONGEST_ANSWER),
        key=lambda span: logits["start"][span[0]] + logits["end"][span[1]],
    )


def answer(
    model: Callable[[np.ndarray], dict[str, np.ndarray]],
    tokenizer: CompiledTokenizer,
    question: str,
    passage: str,
) -> str:
    encoding = tokenizer.encode((question, passage))
    tokens = np.array(encoding.ids, np.int32)
    # The passage is the second text, which ends with a separator.
    positions = np.flatnonzero(encoding.type_ids)[:-1].tolist()
    first, last = best_span(model(tokens), positions)
    return tokenizer.decode(tokens[first : last + 1].tolist())


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--question", default=QUESTION)
    parser.add_argument("--passage", default=PASSAGE)
    options = parser.parse_args(arguments)
    if not options.passage.strip():
        parser.error("the passage is empty")
    folder = download()
    module = tflower.compile(DistilBert(folder))
    print(options.question)
    print(answer(module, load_tokenizer(folder), options.question, options.passage))


if __name__ == "__main__":
    main()
