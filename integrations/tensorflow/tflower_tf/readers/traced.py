"""Programs that are concrete functions: tf.function, tf.Module, Keras and SavedModel v2."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tflower_compiler import ir
from tflower_compiler.frontend import Port
from tflower_runtime.errors import InputError, InvalidModelError, UnsupportedError
from tflower_tf.lowerings.handles import RESOURCE, VARIANT
from tflower_tf.readers.importer import import_module
from tflower_tf.readers.nodes import Body, Node, Tensor, unique_name
from tflower_tf.readers.programs import Export, Program, by_name, require_all
from tflower_tf.readers.protos import GraphReader, as_array, as_tensor, tensor_type
from tflower_tf.readers.resources import ResourceUses


def _type_of(tensor: Any) -> ir.Type:
    return tensor_type(tensor.dtype.as_datatype_enum, tensor.shape.as_proto())


def _contents(tensor: Any) -> np.ndarray:
    return as_array(tensor.numpy(), _type_of(tensor))


def _variable_dtype(handle: Any) -> Any:
    """None for a handle that is not a variable's."""
    data = getattr(handle, "_handle_data", None)
    return data.shape_and_type[0].dtype if data and len(data.shape_and_type) == 1 else None


class EagerResources:
    """The variables and tables that functions capture, under names that tell them apart."""

    def __init__(self, owner: Any) -> None:
        # Functions hold their variables and tables weakly.
        self._owner = owner
        self._handles: dict[str, Any] = {}
        self._names: dict[int, str] = {}
        self._variables: dict[str, np.ndarray] = {}
        self._tables: dict[str, tuple[np.ndarray, np.ndarray]] = {}

    def name(self, handle: Any, suggestion: str) -> str:
        if id(handle) not in self._names:
            name = unique_name(suggestion, self._handles)
            self._names[id(handle)] = name
            self._handles[name] = handle
        return self._names[id(handle)]

    def _handle(self, name: str) -> Any:
        if name not in self._handles:
            raise UnsupportedError(f"{name!r} is created inside a function")
        return self._handles[name]

    def add_variable(self, variable: Any) -> str:
        return self.name(variable.handle, variable.name.removesuffix(":0"))

    def variable(self, name: str) -> np.ndarray:
        if name not in self._variables:
            handle = self._handle(name)
            try:
                value = tf.raw_ops.ReadVariableOp(resource=handle, dtype=_variable_dtype(handle))
            except tf.errors.OpError:
                raise InvalidModelError(f"the variable {name!r} has no value") from None
            self._variables[name] = _contents(value)
        return self._variables[name]

    def table(self, name: str, keys: np.dtype, values: np.dtype) -> tuple[np.ndarray, np.ndarray]:
        if name not in self._tables:
            try:
                exported = tf.raw_ops.LookupTableExportV2(
                    table_handle=self._handle(name), Tkeys=keys, Tvalues=values
                )
            except tf.errors.OpError:
                raise InvalidModelError(f"the table {name!r} is not initialized") from None
            self._tables[name] = (_contents(exported[0]), _contents(exported[1]))
        return self._tables[name]

    def restore(self) -> None:
        for name, value in self._variables.items():
            tf.raw_ops.AssignVariableOp(resource=self._handles[name], value=value)
        for name, (keys, values) in self._tables.items():
            tf.raw_ops.LookupTableImportV2(
                table_handle=self._handles[name], keys=keys, values=values
            )


def _is_tensor_spec(spec: Any) -> bool:
    return isinstance(spec, tf.TensorSpec)


def _specs(structure: Any) -> list[Any]:
    return list(filter(_is_tensor_spec, tf.nest.flatten(structure, expand_composites=True)))


def _children(structure: Any) -> dict[Any, Any] | None:
    """The members of a nested argument, in the order in which TensorFlow flattens them."""
    if isinstance(structure, Mapping):
        return {key: structure[key] for key in sorted(structure)}
    if isinstance(structure, list | tuple):
        return dict(enumerate(structure))
    if hasattr(structure, "__attrs_attrs__"):
        return {item.name: getattr(structure, item.name) for item in structure.__attrs_attrs__}
    return None


def _leaves(spec: Any, value: Any, path: str) -> Iterator[Any]:
    """The parts of `value` that stand where `spec` has tensors."""
    if _is_tensor_spec(spec):
        yield value
    elif isinstance(spec, tf.TypeSpec):
        if not isinstance(value, spec.value_type):
            raise InputError(f"{path} must be a {spec.value_type.__name__}")
        yield from tf.nest.flatten(value, expand_composites=True)
    elif (expected := _children(spec)) is not None:
        given = _children(value)
        if given is None or given.keys() != expected.keys():
            is_sequence = isinstance(spec, list | tuple)
            wanted = f"{len(expected)} items" if is_sequence else f"the keys {list(expected)}"
            raise InputError(f"{path} must be a structure with {wanted}")
        for key, child in expected.items():
            yield from _leaves(child, given[key], f"{path}[{key!r}]")
    elif isinstance(spec, bool | int | float | str) and not np.array_equal(spec, value):
        raise InputError(f"{path} must be {spec!r}, with which the function was traced")


def _output_names(structure: Any, prefix: str = "") -> Iterator[str]:
    children = _children(structure)
    if children is None:
        count = sum(map(tf.is_tensor, tf.nest.flatten(structure, expand_composites=True)))
        name = prefix or "output"
        yield from [name] if count == 1 else (f"{name}_{part}" for part in range(count))
    for key, child in (children or {}).items():
        is_bare = not prefix and isinstance(key, str)
        yield from _output_names(child, key if is_bare else f"{prefix or 'output'}_{key}")


class TracedProgram(Program):
    """A concrete function. `defaults` are the values of the parameters that a call may omit."""

    resources: EagerResources

    def __init__(
        self, function: Any, resources: EagerResources, defaults: Mapping[str, Any] | None = None
    ) -> None:
        self.resources = resources
        self._function = function
        self._defaults = defaults or {}
        args, kwargs = function.structured_input_signature
        names = list(function.function_type.parameters)
        self._positional = names[: len(args)]
        specs = dict(zip(names, args)) | kwargs
        self._parameters = {name: specs[name] for name in names if name in specs}
        self._required = [name for name, spec in self._parameters.items() if _specs(spec)]
        self._is_flat = all(map(_is_tensor_spec, self._parameters.values()))
        self._placeholders = function.inputs[: len(function.inputs) - len(function.captured_inputs)]
        self.inputs = self._input_ports()
        self._result_leaves = tf.nest.flatten(function.structured_outputs, expand_composites=True)
        self._fetches = function.outputs[: sum(leaf is not None for leaf in self._result_leaves)]
        self.outputs = self._output_ports()
        for port in (*self.inputs, *self.outputs):
            if port.type in (RESOURCE, VARIANT):
                raise UnsupportedError(f"{port.name!r} of {function.graph.name} is not a tensor")

    def _input_ports(self) -> list[Port]:
        ports: dict[str, Port] = {}
        suggestions = [
            parameter if spec is structure and self._is_flat and not self._positional
            else spec.name or parameter
            for parameter, structure in self._parameters.items()
            for spec in _specs(structure)
        ]  # fmt: skip
        for suggestion, placeholder in zip(suggestions, self._placeholders, strict=True):
            name = unique_name(suggestion, ports)
            ports[name] = Port(name, _type_of(placeholder))
        return list(ports.values())

    def _output_ports(self) -> list[Port]:
        structure = self._function.structured_outputs
        names = list(_output_names(tf.nest.map_structure(_as_tensor_like, structure)))
        if len(names) != len(self._fetches):
            names = [f"output_{position}" for position in range(len(self._fetches))]
        return [Port(name, _type_of(fetch)) for name, fetch in zip(names, self._fetches)]

    def bodies(self) -> tuple[Body, dict[str, Body]]:
        graph = self._function.graph
        reader = GraphReader(graph.as_graph_def(add_shapes=True))
        feeds = {Tensor.parse(tensor.name): _type_of(tensor) for tensor in self._function.inputs}
        fetches = [Tensor.parse(tensor.name) for tensor in self._fetches]
        body = reader.body(feeds, fetches, [op.name for op in graph.control_outputs])
        captures = body.arguments[len(self.inputs) :]
        del body.arguments[len(self.inputs) :]
        for variable in self._function.variables:
            self.resources.add_variable(variable)
        for name, captured in zip(captures, self._function.captured_inputs, strict=True):
            body.add(self._capture(name, captured))
        return body, reader.library(body)

    def _capture(self, name: str, captured: Any) -> Node:
        if captured.dtype == tf.variant:
            raise UnsupportedError(f"{name!r} captures a dataset or another opaque value")
        if captured.dtype != tf.resource:
            return Node.constant(name, _contents(captured))
        is_variable = _variable_dtype(captured) is not None
        shared_name = self.resources.name(captured, "variable" if is_variable else "table")
        op = "VarHandleOp" if is_variable else "HashTableV2"
        return Node(name, op, [], [RESOURCE], {"shared_name": shared_name})

    def flatten(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        """Takes the source's own structure, or else a value for each flat input."""
        if self._is_flat and not kwargs and len(args) == len(self.inputs):
            return list(args)
        try:
            return self._flatten_structures(args, kwargs)
        except InputError:
            values = [*args, *kwargs.values()]
            is_nested = not self._is_flat and any(_children(value) for value in values)
            if is_nested or len(values) != len(self.inputs):
                raise
        return super().flatten(args, kwargs)

    def _flatten_structures(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        names = list(self._parameters)
        given = {**self._defaults, **by_name(self._positional or names, names, args, kwargs)}
        require_all(self._required, given)
        return [
            leaf
            for name, spec in self._parameters.items()
            if name in given
            for leaf in _leaves(spec, given[name], name)
        ]

    def pack(self, results: list[np.ndarray]) -> Any:
        structure = self._function.structured_outputs
        if len(results) == 1 and structure is self._result_leaves[0]:
            return results[0]
        remaining = iter(results)
        leaves = [None if leaf is None else next(remaining) for leaf in self._result_leaves]
        return tf.nest.pack_sequence_as(structure, leaves, expand_composites=True)

    _has_read_tables = False

    def remember_state(self) -> None:
        for variable in self._function.variables:
            self.resources.variable(self.resources.add_variable(variable))
        handles = sum(tensor.dtype == tf.resource for tensor in self._function.captured_inputs)
        if handles > len(self._function.variables) and not self._has_read_tables:
            self._has_read_tables = True
            ResourceUses(import_module(*self.bodies()), self.resources)

    def run(self, values: Sequence[Any]) -> list[np.ndarray]:
        tensors = iter(map(as_tensor, values, (tensor.dtype for tensor in self._placeholders)))
        given = {}
        for name, spec in self._parameters.items():
            leaves = tf.nest.flatten(spec, expand_composites=True)
            filled = [next(tensors) if _is_tensor_spec(leaf) else leaf for leaf in leaves]
            given[name] = tf.nest.pack_sequence_as(spec, filled, expand_composites=True)
        results = self._function(*[given.pop(name) for name in self._positional], **given)
        leaves = tf.nest.flatten(results, expand_composites=True)
        return [_contents(leaf) for leaf in leaves if leaf is not None]


def _as_tensor_like(leaf: Any) -> Any:
    """A restored function describes its results with specs rather than tensors."""
    return tf.constant(0) if _is_tensor_spec(leaf) else leaf


def _by_value(leaf: Any) -> Any:
    return tf.convert_to_tensor(leaf) if isinstance(leaf, tf.Variable | np.generic) else leaf


class Tracer:
    """Gives a tf.function a program for each kind of arguments that TensorFlow tells apart."""

    def __init__(self, function: Any, resources: EagerResources) -> None:
        self._function = function
        self._resources = resources
        self._programs: dict[Any, TracedProgram] = {}
        self._by_array_types: dict[tuple[Any, ...], TracedProgram] = {}

    def __call__(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Program, list[Any]]:
        if kwargs or not all(isinstance(arg, np.ndarray) for arg in args):
            return self._trace(args, kwargs)
        key = tuple((arg.shape, arg.dtype) for arg in args)
        if key in self._by_array_types:
            return self._by_array_types[key], list(args)
        program, values = self._trace(args, kwargs)
        if len(values) == len(args):
            self._by_array_types[key] = program
        return program, values

    def _trace(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[TracedProgram, list[Any]]:
        args, kwargs = tf.nest.map_structure(_by_value, (tuple(args), dict(kwargs)))
        try:
            concrete = self._function.get_concrete_function(*args, **kwargs)
        except Exception as error:  # Tracing runs the user's own code.
            raise InputError(f"cannot trace with these arguments: {error}") from error
        if concrete.graph not in self._programs:
            defaults = _defaults(self._function)
            self._programs[concrete.graph] = TracedProgram(concrete, self._resources, defaults)
        program = self._programs[concrete.graph]
        return program, program.flatten(args, kwargs)


def _defaults(function: Any) -> dict[str, Any]:
    return dict(function.function_spec.default_values)


def export_function(function: Any, resources: EagerResources) -> Export:
    """`function` is a tf.function, a restored one or a concrete one."""
    if isinstance(function, tf.types.experimental.ConcreteFunction):
        return Export(TracedProgram(function, resources))
    saved = getattr(function, "concrete_functions", [])
    if len(saved) == 1:
        return Export(TracedProgram(saved[0], resources, _defaults(function)))
    if function.input_signature is None and function.function_type.parameters:
        return Export(None, Tracer(function, resources))
    return Export(TracedProgram(_trace_declared(function), resources, _defaults(function)))


def _trace_declared(function: Any, *specs: Any) -> Any:
    try:
        return function.get_concrete_function(*specs)
    except Exception as error:  # Tracing runs the user's own code.
        raise InvalidModelError(f"TensorFlow cannot trace {function.__name__}: {error}") from error


def export_keras(model: Any, resources: EagerResources) -> Export:
    """A model that knows its inputs has a signature, for calls that give nothing but those."""

    def call(inputs: Any, *args: Any, **kwargs: Any) -> Any:
        return model(inputs, *args, **kwargs)

    def infer(inputs: Any) -> Any:
        return model(inputs)

    def spec(tensor: Any) -> Any:
        return tf.TensorSpec(tensor.shape, tensor.dtype, tensor.name)

    export = Export(None, Tracer(tf.function(call, autograph=True), resources))
    if not getattr(model, "inputs", None):
        return export
    structure = getattr(model, "input", model.inputs)
    if isinstance(structure, list) and len(structure) == 1:
        [structure] = structure
    concrete = _trace_declared(tf.function(infer), tf.nest.map_structure(spec, structure))
    program = TracedProgram(concrete, resources)

    def bind(args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Program, list[Any]]:
        if kwargs.keys() & {"training", "mask"}:
            return export.bind(args, kwargs)
        return program, program.flatten(args, kwargs)

    return dataclasses.replace(export, program=program, binder=bind)
