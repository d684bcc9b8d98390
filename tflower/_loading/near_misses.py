"""Files and folders that are taken for models, and what to tell the user about each."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import NamedTuple

HEAD_SIZE = 1024
"""The start of a file that tells what it is. A Git LFS pointer is smaller by its specification."""

_ORIGINAL = "pass the .tflite file that it was compiled from"
_CONVERT = "convert it to a .tflite file or a SavedModel"
_BUILD = "build the model in Python, load them into it, and pass the model"
_RESTORE = "pass the SavedModel or frozen graph of that model, or restore it in Python and pass it"


class _Row(NamedTuple):
    what: str
    advice: str
    content: bytes | None = None
    """A pattern for the start of the file."""
    name: str | None = None
    """A pattern for the end of its name, or of that of a member, if it is an archive."""


_TABLE = [
    _Row(
        "a Git LFS pointer, not the file that it stands for",
        "run `git lfs pull`, or download the file itself",
        rb"version https://(git-lfs|hawser)\.github\.com/spec/",
    ),
    _Row(
        "an HTML page",
        "download the raw file, not the page that shows it",
        rb"(?i)(\xef\xbb\xbf)?\s*(<!--.*?-->\s*|<\?xml[^>]*>\s*)*<(!doctype html|html|head)\b",
    ),
    _Row("a server's error message", "download the model again", rb"(<\?xml[^>]*>\s*)?<Error>"),
    _Row(
        "weights without a model (safetensors)",
        _BUILD,
        rb'...[\x00-\x05]\0{4}\{\s*"',
        r"\.safetensors",
    ),
    _Row("weights without a model (Keras HDF5)", _BUILD, rb"\x89HDF\r\n", r"\.weights\.(h5|json)"),
    _Row("NumPy arrays, such as weights without a model", _BUILD, rb"\x93NUMPY", r"\.np[yz]"),
    _Row(
        "weights without a model (Flax or Orbax)", _BUILD, None, r"\.msgpack|_CHECKPOINT_METADATA"
    ),
    _Row(
        "a TensorFlow checkpoint, which holds weights without a model",
        _RESTORE,
        rb"model_checkpoint_path:",
        r"\.index|\.data-\d{5}-of-\d{5}",
    ),
    _Row(
        "the MetaGraph of a TensorFlow checkpoint, without its weights",
        _RESTORE,
        rb"\n[\x80-\xff]{0,4}[\x00-\x7f]\x12",
        r"\.meta",
    ),
    _Row(
        "one part of a SavedModel",
        "pass the folder that has saved_model.pb, under that name, and `variables`",
        rb"\x08\x01\x12[\x80-\xff]{0,4}.\n",
    ),
    _Row(
        "a TensorFlow.js model",
        "pass the model that it was made from, or convert it back with tensorflowjs_converter",
        rb'\s*\{.*"(modelTopology|weightsManifest|(graph|layers)-model)"',
        r"shard\d+of\d+(\.bin)?",
    ),
    _Row(
        "a Keras architecture without its weights",
        "pass the whole .keras file or folder, or load both in Python and pass the model",
        rb'\s*\{\s*("module": *"[\w.]+",\s*)?"class_name"',
    ),
    _Row(
        "an ONNX model",
        _CONVERT,
        rb"\x08[\x03-\x1f](\x12(\0|[^\0][ -~])|[\x1a\x22\x28\x32\x3a])|....ORTM",
        r"\.onnx",
    ),
    _Row(
        "a Core ML model",
        _CONVERT,
        rb"\x08[\x02-\x0f]\x12[\x80-\xff]{0,3}.\n",
        r"\.ml(model|package|modelc)",
    ),
    _Row("an ExecuTorch program", _CONVERT, rb"....ET\d\d"),
    _Row(
        "a PyTorch model or its weights",
        _CONVERT,
        rb"\x80\x02\x8a\x0al\xfc\x9cF",
        r"data\.pkl|\.pt[h2l]?|pytorch_model\.bin",
    ),
    _Row(
        "a Python pickle",
        "unpickle it if you trust it, and pass the model",
        rb"\x80[\x02-\x05][^\0]",
    ),
    _Row("a GGUF model for llama.cpp", "pass a .tflite export of the model", rb"GGUF", r"\.gguf"),
    _Row("an OpenVINO model", _CONVERT, rb"(<\?xml[^>]*>\s*)?<net\s"),
    _Row(
        "a Caffe, ncnn or Paddle model",
        _CONVERT,
        rb"7767517\s",
        r"\.(caffemodel|pdmodel|pdiparams)",
    ),
    _Row(
        "a model compiled for an accelerator (TensorRT, Hailo, Rockchip or Qualcomm)",
        "pass the model that it was compiled from",
        rb"ftrt|\x01HEF|RKNN",
        r"\.(engine|plan|hef|rknn|dlc)",
    ),
    _Row("MLIR bytecode", "print it as text with `mlir-opt` or `stablehlo-opt`", rb"ML\xefR"),
    _Row(
        "a TFLite model as a C array",
        "pass the .tflite file that it was made from",
        rb".*0x54, *0x46, *0x4[cC], *0x33",
    ),
    _Row(
        "a damaged archive, or a compressed file of a kind that tflower does not open",
        "download it again or unpack it, and pass the model",
        rb"\0{0,4}PK\x03\x04|\x1f\x8b\x08|\xfd7zXZ|BZh\d1AY|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!",
    ),
    _Row("a checkpoint, which holds weights without a model", _RESTORE, None, r"\.ckpt(-\d+)?"),
]

_ACCELERATORS = {
    "edgetpu-custom-op": "a Coral Edge TPU",
    "ethos-u": "an Arm Ethos-U NPU, by Vela",
    "NeutronGraph": "an NXP Neutron NPU",
    "vsi-npu": "a VeriSilicon NPU",
    "DISPATCH_OP": "an NPU, by LiteRT's compiler",
}
"""The custom op that holds all of a model's machine code, after each vendor's compiler."""


def _sentence(row: _Row) -> str:
    return f"{row.what}: {row.advice}"


def by_content(head: bytes) -> str | None:
    """What a file that starts with `head` is, and what to do."""
    rows = (row for row in _TABLE if row.content and re.match(row.content, head, re.DOTALL))
    return next(map(_sentence, rows), None)


def as_pointer(head: bytes) -> str | None:
    """The same, but only for a Git LFS pointer."""
    found = by_content(head)
    return found if found == _sentence(_TABLE[0]) else None


def by_names(names: Collection[str]) -> str | None:
    """The same for a file's name, or for those of what a folder or an archive holds."""
    for row in _TABLE:
        if row.name and any(re.search(f"(?:{row.name})$", name, re.IGNORECASE) for name in names):
            return _sentence(row)
    return None


def by_custom_op(name: str) -> str | None:
    """The same for a TFLite model that has the custom op `name`."""
    if name not in _ACCELERATORS:
        return None
    return f"compiled for {_ACCELERATORS[name]}, which alone runs its {name} op: {_ORIGINAL}"
