"""Writes a checkpoint of the Llama family in llama.cpp's format, without its tokenizer."""

from __future__ import annotations

import json
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401 (lets NumPy hold the bfloat16 of a checkpoint)
import numpy as np
from safetensors.numpy import load_file


def write(checkpoint: Path, encoding: str, destination: Path) -> None:
    """Every matrix gets `encoding`, such as Q4_0: the table of tokens too, as in our files."""
    config = json.loads((checkpoint / "config.json").read_text("utf-8"))
    width = config["hidden_size"] // config["num_attention_heads"]
    writer = gguf.GGUFWriter(destination, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_dimension_count(width)
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, stored in load_file(checkpoint / "model.safetensors").items():
        array = np.float32(stored)
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp turns neighbouring elements, where the checkpoint pairs a head's halves.
            array = array.reshape(-1, 2, width // 2, array.shape[1]).swapaxes(1, 2)
            array = array.reshape(stored.shape)
        kind = gguf.GGMLQuantizationType[encoding if array.ndim == 2 else "F32"]
        own_name = names.get_name(name, try_suffixes=[".weight"])
        writer.add_tensor(own_name, gguf.quantize(array, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
