"""GPT-2 and Whisper in TensorFlow. No kernel or schedule is tuned on them.

Their attention is deliberately not that of `examples/convert_llama.py`: the values are not
transposed, the mask is finite, and the scale comes after the product.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from examples.convert_llama import Tensors, dynamic_update_slice, embed, tf

_MASKED = np.finfo(np.float32).min


class _Transformer(tf.Module):
    """What the two share. A subclass sets `heads`, `size` and `entries`."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.config = json.loads((folder / "config.json").read_text("utf-8"))
        self.weights = {
            name.removeprefix("model."): tf.Variable(array)
            for name, array in load_file(folder / "model.safetensors").items()
            # GPT-2's checkpoint holds its causal mask.
            if not name.endswith(".attn.bias")
        }

    def cache_specs(self, prefix: str, layers: int, length: int) -> dict[str, tf.TensorSpec]:
        spec = tf.TensorSpec([1, self.heads, length, self.size // self.heads])
        return {f"{prefix}{part}_{n}": spec for part in ("keys", "values") for n in range(layers)}

    def look_up(self, name: str, rows: tf.Tensor) -> tf.Tensor:
        return embed(self.weights[f"{name}.weight"].read_value(), tf.reshape(rows, [-1]))

    def dense(self, x: tf.Tensor, name: str, transposed: bool = True) -> tf.Tensor:
        product = tf.matmul(x, self.weights[f"{name}.weight"], transpose_b=transposed)
        bias = self.weights.get(f"{name}.bias")
        return product if bias is None else product + bias

    def normalize(self, x: tf.Tensor, name: str) -> tf.Tensor:
        mean, variance = tf.nn.moments(x, axes=[-1], keepdims=True)
        scaled = (x - mean) * self.weights[f"{name}.weight"] * tf.math.rsqrt(variance + 1e-5)
        return scaled + self.weights[f"{name}.bias"]

    def split(self, x: tf.Tensor) -> tf.Tensor:
        return tf.transpose(tf.reshape(x, [1, x.shape[0], self.heads, -1]), [0, 2, 1, 3])

    def attend(
        self, queries: tf.Tensor, keys: tf.Tensor, values: tf.Tensor, mask: tf.Tensor | None = None
    ) -> tf.Tensor:
        scores = tf.matmul(queries, keys, transpose_b=True) * keys.shape[-1] ** -0.5
        shares = tf.nn.softmax(scores if mask is None else scores + mask)
        return tf.reshape(tf.transpose(shares @ values, [0, 2, 1, 3]), [-1, self.size])

    def attend_to_past(
        self, parts: list[tf.Tensor], number: int, positions: tf.Tensor, cache: Tensors
    ) -> tf.Tensor:
        """`parts` are the queries, and the keys and values that join those in `cache`."""
        queries, *new = map(self.split, parts)
        names = [f"keys_{number}", f"values_{number}"]
        for name, rows in zip(names, new):
            cache[name] = dynamic_update_slice(cache[name], rows, [0, 0, positions[0], 0])
        keys, values = (cache[name] for name in names)
        mask = tf.where(tf.range(keys.shape[2]) <= positions[:, None], 0.0, _MASKED)
        return self.attend(queries, keys, values, mask)


def _on_tokens(method: Callable[..., Tensors], length: int, **cache: tf.TensorSpec) -> object:
    specs = tf.TensorSpec([1, length], tf.int32), tf.TensorSpec([length], tf.int32)
    return tf.function(method).get_concrete_function(*specs, **cache)


class Gpt2(_Transformer):
    """`prefill` takes `chunk` tokens, and `decode` one."""

    def __init__(self, folder: Path, chunk: int) -> None:
        super().__init__(folder)
        self.heads, self.size = self.config["n_head"], self.config["n_embd"]
        cache = self.cache_specs("", self.config["n_layer"], self.config["n_positions"])
        self.entries = {
            "prefill": _on_tokens(self.prefill, chunk, **cache),
            "decode": _on_tokens(self.decode, 1, **cache),
        }

    def prefill(self, tokens: tf.Tensor, positions: tf.Tensor, **cache: tf.Tensor) -> Tensors:
        self.transform(tokens, positions, cache)
        return cache

    def decode(self, tokens: tf.Tensor, positions: tf.Tensor, **cache: tf.Tensor) -> Tensors:
        x = self.normalize(self.transform(tokens, positions, cache), "ln_f")
        return {"logits": self.dense(x, "wte"), **cache}

    def transform(self, tokens: tf.Tensor, positions: tf.Tensor, cache: Tensors) -> tf.Tensor:
        x = self.look_up("wte", tokens) + self.look_up("wpe", positions)
        for number in range(self.config["n_layer"]):
            layer = f"h.{number}"
            parts = self.dense(self.normalize(x, f"{layer}.ln_1"), f"{layer}.attn.c_attn", False)
            mixed = self.attend_to_past(tf.split(parts, 3, axis=1), number, positions, cache)
            x += self.dense(mixed, f"{layer}.attn.c_proj", False)
            hidden = self.dense(self.normalize(x, f"{layer}.ln_2"), f"{layer}.mlp.c_fc", False)
            x += self.dense(tf.nn.gelu(hidden, approximate=True), f"{layer}.mlp.c_proj", False)
        return x


class Whisper(_Transformer):
    """`encode` gives the keys and values of 30 seconds of sound, which `decode` then takes."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.heads, self.size = self.config["decoder_attention_heads"], self.config["d_model"]
        layers, frames = self.config["decoder_layers"], self.config["max_source_positions"]
        cache = self.cache_specs("", layers, self.config["max_target_positions"])
        sound = self.cache_specs("sound_", layers, frames)
        features = tf.TensorSpec([1, 2 * frames, self.config["num_mel_bins"]])
        self.entries = {
            "encode": tf.function(self.encode).get_concrete_function(features),
            "decode": _on_tokens(self.decode, 1, **cache, **sound),
        }

    def encode(self, features: tf.Tensor) -> Tensors:
        x = features
        for name, stride in ("encoder.conv1", 1), ("encoder.conv2", 2):
            filters = tf.transpose(self.weights[f"{name}.weight"])
            x = tf.nn.conv1d(tf.pad(x, [[0, 0], [1, 1], [0, 0]]), filters, stride, "VALID")
            x = tf.nn.gelu(x + self.weights[f"{name}.bias"])
        x = x[0] + self.weights["encoder.embed_positions.weight"]
        for layer in (f"encoder.layers.{n}" for n in range(self.config["encoder_layers"])):
            mixed = self.attend(*map(self.split, self.project(x, layer)))
            x = self.feed_forward(x + self.dense(mixed, f"{layer}.self_attn.out_proj"), layer)
        x = self.normalize(x, "encoder.layer_norm")
        return {
            f"sound_{part}_{n}": self.split(
                self.dense(x, f"decoder.layers.{n}.encoder_attn.{part[0]}_proj")
            )
            for part in ("keys", "values")
            for n in range(self.config["decoder_layers"])
        }

    def decode(self, tokens: tf.Tensor, positions: tf.Tensor, **cache: tf.Tensor) -> Tensors:
        x = self.look_up("decoder.embed_tokens", tokens)
        x += self.look_up("decoder.embed_positions", positions)
        for number in range(self.config["decoder_layers"]):
            layer = f"decoder.layers.{number}"
            mixed = self.attend_to_past(self.project(x, layer), number, positions, cache)
            x += self.dense(mixed, f"{layer}.self_attn.out_proj")
            y = self.normalize(x, f"{layer}.encoder_attn_layer_norm")
            queries = self.split(self.dense(y, f"{layer}.encoder_attn.q_proj"))
            sound = (cache.pop(f"sound_{part}_{number}") for part in ("keys", "values"))
            x += self.dense(self.attend(queries, *sound), f"{layer}.encoder_attn.out_proj")
            x = self.feed_forward(x, layer)
        logits = self.dense(self.normalize(x, "decoder.layer_norm"), "decoder.embed_tokens")
        return {"logits": logits, **cache}

    def project(self, x: tf.Tensor, layer: str) -> list[tf.Tensor]:
        x = self.normalize(x, f"{layer}.self_attn_layer_norm")
        return [self.dense(x, f"{layer}.self_attn.{part}_proj") for part in "qkv"]

    def feed_forward(self, x: tf.Tensor, layer: str) -> tf.Tensor:
        hidden = self.dense(self.normalize(x, f"{layer}.final_layer_norm"), f"{layer}.fc1")
        return x + self.dense(tf.nn.gelu(hidden), f"{layer}.fc2")
