"""Converts a language model of the Llama family, such as SmolLM2, to a `.tflite` file.

The graph is laid out as Google's own exports are: a signature `prefill` that stores the keys and
values of a run of tokens, and a signature `decode` that takes one token and scores the next.
Needs `pip install safetensors`.
"""

import argparse
import json
import os
import tempfile
from pathlib import Path

import ml_dtypes  # noqa: F401 (lets NumPy hold the bfloat16 of a checkpoint)
import numpy as np
from safetensors.numpy import load_file

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import tensorflow as tf
from tensorflow.compiler.tf2xla.python.xla import dynamic_update_slice

Tensors = dict[str, tf.Tensor]

PLAIN = {
    "model_type": "llama",
    "hidden_act": "silu",
    "attention_bias": False,
    "mlp_bias": False,
    "rope_scaling": None,
}
"""The settings of a checkpoint for which `Llama` knows no other value."""


@tf.function(experimental_implements="embedding_matmul")
def embed(table: tf.Tensor, tokens: tf.Tensor) -> tf.Tensor:
    """By this name, the converter writes EMBEDDING_LOOKUP, whose table can be quantized."""
    return tf.gather(table, tokens)


class Llama(tf.Module):
    """The checkpoint in `folder`, with a cache of `context` positions.

    `prefill` takes `chunk` tokens. The cache is in variables if `stateful`. Otherwise both
    signatures take it and return it, as `keys_0`, `values_0` and so on.
    """

    def __init__(self, folder: Path, context: int, chunk: int, stateful: bool = False) -> None:
        super().__init__()
        self.config = json.loads((folder / "config.json").read_text("utf-8"))
        for key, value in PLAIN.items():
            if self.config.get(key, value) != value:
                raise ValueError(f"{folder}: {key} is {self.config[key]!r}, and must be {value!r}")
        self.context = context
        self.groups = self.config["num_key_value_heads"]
        self.width = self.config["hidden_size"] // self.config["num_attention_heads"]
        self.weights = {
            name.removeprefix("model.").removesuffix(".weight"): tf.Variable(np.float32(array))
            for name, array in load_file(folder / "model.safetensors").items()
        }
        shapes = {}
        for number in range(self.config["num_hidden_layers"]):
            shapes[f"keys_{number}"] = [1, self.groups, context, self.width]
            shapes[f"values_{number}"] = [1, self.groups, self.width, context]
        self.cache = {
            name: tf.Variable(tf.zeros(shape), name=name)
            for name, shape in shapes.items()
            if stateful
        }
        passed = {name: tf.TensorSpec(shape) for name, shape in shapes.items() if not stateful}
        self.entries = {
            method.__name__: tf.function(method).get_concrete_function(
                tf.TensorSpec([1, length], tf.int32), tf.TensorSpec([length], tf.int32), **passed
            )
            for method, length in [(self.prefill, chunk), (self.decode, 1)]
        }

    def prefill(self, tokens: tf.Tensor, positions: tf.Tensor, **cache: tf.Tensor) -> Tensors:
        """Stores `tokens` at `positions`, which must be consecutive."""
        _, cache = self.transform(tokens, positions, cache)
        return {"end": positions[-1:] + 1, **cache}

    def decode(self, tokens: tf.Tensor, positions: tf.Tensor, **cache: tf.Tensor) -> Tensors:
        """Stores one token, and scores each that may follow it."""
        x, cache = self.transform(tokens, positions, cache)
        head = "embed_tokens" if self.config["tie_word_embeddings"] else "lm_head"
        return {"logits": self.dense(self.normalize(x, "norm"), head), **cache}

    def transform(
        self, tokens: tf.Tensor, positions: tf.Tensor, passed: Tensors
    ) -> tuple[tf.Tensor, Tensors]:
        cache = {name: variable.read_value() for name, variable in self.cache.items()} | passed
        rates = self.config["rope_theta"] ** -np.arange(0, 1, 2 / self.width, np.float32)
        angles = tf.cast(positions, tf.float32)[:, None, None] * rates
        turn = tf.cos(angles), tf.sin(angles)
        mask = tf.where(tf.range(self.context) <= positions[:, None], 0.0, -np.inf)
        table = self.weights["embed_tokens"].read_value()
        x = embed(table, tf.reshape(tokens, [-1]))
        for number in range(self.config["num_hidden_layers"]):
            layer = f"layers.{number}"
            y = self.normalize(x, f"{layer}.input_layernorm")
            x += self.attend(y, number, positions[0], turn, mask, cache)
            y = self.normalize(x, f"{layer}.post_attention_layernorm")
            gate = self.dense(y, f"{layer}.mlp.gate_proj")
            hidden = gate * tf.sigmoid(gate) * self.dense(y, f"{layer}.mlp.up_proj")
            x += self.dense(hidden, f"{layer}.mlp.down_proj")
        for name, variable in self.cache.items():
            variable.assign(cache.pop(name))
        return x, cache

    def attend(
        self,
        x: tf.Tensor,
        number: int,
        start: tf.Tensor,
        turn: tuple[tf.Tensor, tf.Tensor],
        mask: tf.Tensor,
        cache: Tensors,
    ) -> tf.Tensor:
        """Attention in layer `number`, which first puts the keys and values of `x` in `cache`."""
        name, length = f"layers.{number}.self_attn", x.shape[0]
        queries, keys, values = (
            tf.reshape(self.dense(x, f"{name}.{part}_proj"), [1, length, -1, self.width])
            for part in "qkv"
        )
        keys = tf.transpose(rotate(keys, *turn), [0, 2, 1, 3])
        values = tf.transpose(values, [0, 2, 3, 1])
        keys = dynamic_update_slice(cache[f"keys_{number}"], keys, [0, 0, start, 0])
        values = dynamic_update_slice(cache[f"values_{number}"], values, [0, 0, 0, start])
        cache[f"keys_{number}"], cache[f"values_{number}"] = keys, values

        # The heads that share a key become further rows of one product.
        queries = tf.transpose(rotate(queries, *turn), [0, 2, 1, 3]) * self.width**-0.5
        queries = tf.reshape(queries, [1, self.groups, -1, self.width])
        scores = tf.matmul(queries, keys, transpose_b=True)
        scores = tf.reshape(scores, [self.groups, -1, length, self.context]) + mask
        shares = tf.nn.softmax(tf.reshape(scores, [1, self.groups, -1, self.context]))
        mixed = tf.reshape(tf.matmul(shares, values, transpose_b=True), [1, -1, length, self.width])
        mixed = tf.reshape(tf.transpose(mixed, [0, 2, 1, 3]), [length, -1])
        return self.dense(mixed, f"{name}.o_proj")

    def dense(self, x: tf.Tensor, name: str) -> tf.Tensor:
        return tf.matmul(x, self.weights[name], transpose_b=True)

    def normalize(self, x: tf.Tensor, name: str) -> tf.Tensor:
        power = tf.reduce_mean(x * x, axis=-1, keepdims=True)
        # Were the gain last, the converter would multiply it into the next layer's weights, which
        # then quantize worse, and no longer share a buffer with the table of tokens.
        return x * self.weights[name] * tf.math.rsqrt(power + self.config["rms_norm_eps"])


def rotate(x: tf.Tensor, cosine: tf.Tensor, sine: tf.Tensor) -> tf.Tensor:
    """Turns each pair of an element and the one half a head later, to mark its position."""
    half = x.shape[-1] // 2
    first, second = x[..., :half], x[..., half:]
    return tf.concat([first * cosine - second * sine, second * cosine + first * sine], axis=-1)


def convert(model: tf.Module, quantize: bool) -> bytes:
    """The `.tflite` file of `model.entries`, with weights of 8 bits if `quantize`."""
    with tempfile.TemporaryDirectory() as folder:
        tf.saved_model.save(model, folder, signatures=model.entries)
        converter = tf.lite.TFLiteConverter.from_saved_model(folder)
        converter.optimizations = [tf.lite.Optimize.DEFAULT] if quantize else []
        return converter.convert()


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path, help="has config.json and model.safetensors")
    parser.add_argument("output", type=Path, help="gets 8-bit weights, and a cache in variables")
    parser.add_argument("--context", type=int, default=1024, help="the tokens that the cache holds")
    parser.add_argument("--chunk", type=int, default=128, help="the tokens that `prefill` takes")
    options = parser.parse_args(arguments)
    if not 0 < options.chunk <= options.context:
        parser.error("the chunk must be from 1 to the context")
    try:
        model = Llama(options.checkpoint, options.context, options.chunk, stateful=True)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    options.output.write_bytes(convert(model, quantize=True))


if __name__ == "__main__":
    main()
