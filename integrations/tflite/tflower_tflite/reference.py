"""Runs a .tflite file on LiteRT, behind the interface of a compiled module."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from ai_edge_litert import pywrap_genai_ops
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import InterpreterWithCustomOps, OpResolverType

from tflower_runtime.errors import InputError, InvalidModelError, UnsupportedError
from tflower_tflite.format.flatbuffer import File, integers, open_file, serialize
from tflower_tflite.format.operators import builtin_of, text
from tflower_tflite.format.signatures import Signature, read_signatures
from tflower_tflite.format.storage import Source, describe
from tflower_tflite.real_weights import with_real_weights

__all__ = ["Reference", "load"]

Resolver = Literal["reference", "default"]

_RESOLVERS = {"reference": OpResolverType.BUILTIN_REF, "default": OpResolverType.AUTO}
_QUANTIZED_DIMENSION_SLOT = 16

_FAULTY = frozenset({"LOCAL_RESPONSE_NORMALIZATION", "odml.scaled_dot_product_attention"})
"""The reference kernel of the first leaves out the last channel of each window, unlike every other
kernel. That of the second has no logit cap, and is wrong for several heads of keys."""


class Reference:
    """A model on LiteRT. `resolver` tells which kernels it runs on."""

    def __init__(self, file: File, resolvers: list[Resolver], threads: int | None) -> None:
        if file.model.externalBuffers:
            # LiteRT's interpreter opens no other file.
            file = open_file(serialize(file, file.model))
        self._content = with_valid_bias_axes(file)
        self._resolvers = resolvers
        self._threads = threads
        self._interpreter: Any = None
        self._plain, *named = read_signatures(file)
        self.functions: dict[str, Callable[..., Any]] = {
            str(signature.key): functools.partial(self._call, signature) for signature in named
        }

    @property
    def resolver(self) -> Resolver:
        return self._resolvers[0]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(self._plain, *args, **kwargs)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in vars(self).get("functions", ()):
            raise AttributeError(name)
        return self.functions[name]

    def reset(self) -> None:
        """Restores the initial state."""
        self._interpreter = None

    def _call(self, signature: Signature, /, *args: Any, **kwargs: Any) -> Any:
        values = signature.flatten(args, kwargs)
        is_fresh = self._interpreter is None
        try:
            return self._run(signature, values)
        except (RuntimeError, ValueError) as error:
            if not is_fresh:
                raise InputError(f"LiteRT fails on these inputs: {error}") from None
            self.reset()
            if len(self._resolvers) == 1:
                raise UnsupportedError(f"LiteRT cannot run the model: {_why(error)}") from None
        refused = self._resolvers.pop(0)
        try:
            return self._call(signature, *values)
        except UnsupportedError:
            self._resolvers.insert(0, refused)
            raise

    def _run(self, signature: Signature, values: list[Any]) -> Any:
        if self._interpreter is None:
            self._interpreter = InterpreterWithCustomOps(
                [pywrap_genai_ops.GenAIOpsRegisterer],
                model_content=self._content,
                experimental_op_resolver_type=_RESOLVERS[self.resolver],
                num_threads=self._threads,
            )
        interpreter = self._interpreter
        if signature.key is not None:
            runner = interpreter.get_signature_runner(signature.key)
            named = dict(zip(signature.inputs, values))
            inputs = runner.get_input_details().items()
            return runner(**{name: _as_input(named[name], details) for name, details in inputs})
        inputs = interpreter.get_input_details()
        arrays = [_as_input(value, details) for value, details in zip(values, inputs)]
        for array, details in zip(arrays, inputs):
            if array.shape != tuple(details["shape"]):
                interpreter.resize_tensor_input(details["index"], array.shape)
        interpreter.allocate_tensors()
        for array, details in zip(arrays, inputs):
            interpreter.set_tensor(details["index"], array)
        interpreter.invoke()
        outputs = interpreter.get_output_details()
        return signature.pack([np.asarray(interpreter.get_tensor(o["index"])) for o in outputs])


def load(source: Source, resolver: Resolver | None = None, threads: int | None = None) -> Reference:
    """With a `resolver`, its kernels run the file as it is.

    Without one, this gives what the model means: dynamic-range weights become their real values,
    and the reference kernels run it, unless only the default ones can.
    """
    try:
        file = open_file(source)
        ops = {text(code.customCode) or builtin_of(code) for code in file.model.operatorCodes or ()}
        usual: list[Resolver] = ["default"] if ops & _FAULTY else ["reference", "default"]
        if resolver:
            return Reference(file, [resolver], threads)
        return Reference(with_real_weights(file), usual, threads)
    except InvalidModelError as error:
        raise InvalidModelError(f"{describe(source)}: {error}") from None


def _why(error: Exception) -> str:
    """For a custom op, LiteRT's own words point to a guide on writing its kernel."""
    if missing := re.search(r"unresolved custom op: (.+)\.\n", str(error)):
        return f"it has no kernel for the custom op {missing[1]}, so there is no reference"
    return str(error)


def _as_input(value: Any, details: dict[str, Any]) -> np.ndarray:
    if details["dtype"] != np.bytes_:
        return np.asarray(value, details["dtype"], order="C")
    strings = np.asarray(value, object, order="C")
    if strings.ndim:
        return strings
    # LiteRT takes the memory of a scalar for its characters.
    string = strings.item()
    content = string.encode() if isinstance(string, str) else string
    return np.ndarray((), f"S{len(content)}", content)


def with_valid_bias_axes(file: File) -> bytes:
    """LiteRT refuses the quantized dimension that old converters gave to biases."""
    stale = [
        (subgraph_index, tensor_index)
        for subgraph_index, subgraph in enumerate(file.model.subgraphs)
        for tensor_index, tensor in enumerate(subgraph.tensors or ())
        if tensor.quantization and tensor.quantization.quantizedDimension
        if len(integers(tensor.shape)) == 1
    ]
    if not stale:
        return bytes(file.content)
    content = bytearray(file.content)
    model = schema.Model.GetRootAs(file.content)
    for subgraph_index, tensor_index in stale:
        table = model.Subgraphs(subgraph_index).Tensors(tensor_index).Quantization()._tab
        start = table.Pos + table.Offset(_QUANTIZED_DIMENSION_SLOT)
        content[start : start + 4] = bytes(4)
    return bytes(content)
