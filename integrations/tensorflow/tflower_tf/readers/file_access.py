"""Keeps what TensorFlow runs while it loads a model from reaching files outside the model's folder.

Loading runs the graphs that restore variables and fill tables, and those open files by name.
"""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from tflower_runtime.errors import InvalidModelError
from tflower_tf.readers.protos import GraphReader, called_functions, op_definition

Names = Sequence[bytes] | None
"""The file names that a tensor holds, apart from those that the loader gives. None if unknown."""

_FROM_THE_LOADER: Names = ()
_FILE_ARGUMENT = re.compile(r"file_?(names?|patterns?)$|_file$|(^|_)(path|prefix)$")
_NEVER_WHILE_LOADING = re.compile(
    r"Abort|Create\w*Writer|Debug(?!Gradient)|DecodeProto|(Eager)?PyFunc|ImmutableConst"
    r"|(Experimental)?(DataService|DatasetToTFRecord|MatchingFiles|Sql)|MergeV2|Reader|RecordInput"
    r"|Register|Save|Snapshot\w|Write"
)
"""Ops that write files, leave the process, or name what they open in a way that we cannot see."""
_FORWARDERS = ("Identity", "PlaceholderWithDefault", "Reshape", "Squeeze", "StopGradient")
_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_RUN_BY_THE_LOADER = ("_create_resource", "_destroy_resource", "_initialize")


def _is_inside(name: str | Path, folder: Path) -> bool:
    """TensorFlow reads `scheme://` as the name of another file system."""
    if "://" in str(name) or "\0" in str(name):
        return False
    return Path(os.path.realpath(name)).is_relative_to(os.path.realpath(folder))


def verify_assets(meta_graph: Any, folder: Path) -> list[str]:
    """Returns the nodes that the loader feeds with the assets' paths."""
    assets = list(meta_graph.asset_file_def)
    if not assets and tf.saved_model.ASSETS_KEY in meta_graph.collection_def:
        packed = meta_graph.collection_def[tf.saved_model.ASSETS_KEY].any_list.value
        for item in packed:
            assets.append(type(meta_graph)().asset_file_def.add())
            item.Unpack(assets[-1])
    for asset in assets:
        path = folder / tf.saved_model.ASSETS_DIRECTORY / asset.filename
        # Links inside an asset that is a folder count too.
        if "://" in asset.filename or not (
            _is_inside(path, folder) and all(_is_inside(one, folder) for one in path.rglob("*"))
        ):
            raise InvalidModelError(f"the asset {asset.filename!r} lies outside the model's folder")
    return [asset.tensor_info.name for asset in assets]


class FileAccess:
    """Follows each name that an op opens back to a constant, or to what the loader passes."""

    def __init__(self, reader: GraphReader, folder: Path) -> None:
        self._reader, self._folder = reader, folder
        self._functions = {f.signature.name: f for f in reader.graph_def.library.function}
        self._verified: set[tuple[str, tuple[Names, ...]]] = set()

    def verify_nodes(self, roots: Iterable[str], fed: Collection[str] = ()) -> None:
        """For nodes that a session is to run, while the loader feeds the tensors `fed`."""
        given = {name.removesuffix(":0"): _FROM_THE_LOADER for name in fed}
        needed = self._reader.needed(root.partition(":")[0] for root in roots)
        self._verify({proto.name: proto for proto in needed}, given)

    def verify_objects(self, object_graph: Any) -> None:
        """For the functions of a SavedModel that make its resources and restore its state."""
        objects = object_graph.nodes
        for number in _loader_functions(objects):
            saved = objects[number]
            bare = saved.bare_concrete_function.concrete_function_name
            for name in [bare] if bare else saved.function.concrete_functions:
                if name in self._functions and name in object_graph.concrete_functions:
                    bound = object_graph.concrete_functions[name].bound_inputs
                    count = len(self._functions[name].signature.input_arg) - len(bound)
                    captures = (self._captured(objects[capture]) for capture in bound)
                    self._verify_function(name, (*[None] * count, *captures))

    def _captured(self, saved: Any) -> Names:
        if saved.HasField("constant"):
            return _names(saved.constant.operation, self._reader.protos, {})
        return _FROM_THE_LOADER if saved.HasField("asset") else None

    def _verify_function(self, name: str, arguments: tuple[Names, ...]) -> None:
        if name in self._functions and (name, arguments) not in self._verified:
            self._verified.add((name, arguments))
            function = self._functions[name]
            parameters = (argument.name for argument in function.signature.input_arg)
            protos = {proto.name: proto for proto in function.node_def}
            self._verify(protos, dict(zip(parameters, arguments)))

    def _verify(self, protos: Mapping[str, Any], given: Mapping[str, Names]) -> None:
        for proto in protos.values():
            inputs = [name for name in proto.input if not name.startswith("^")]
            is_call = proto.op in _CALLS or proto.op in self._functions
            for callee in called_functions(proto):
                passed = (_names(name, protos, given) for name in inputs if is_call)
                self._verify_function(callee, tuple(passed))
            stream = proto.attr["output_stream"].s if "output_stream" in proto.attr else b""
            if not is_call and (_NEVER_WHILE_LOADING.match(proto.op) or b"://" in stream):
                raise InvalidModelError(f"loading it would run {proto.op}, at {proto.name!r}")
            for position, name in enumerate(inputs):
                if position in _file_inputs(proto.op):
                    self._verify_names(_names(name, protos, given), proto)

    def _verify_names(self, names: Names, proto: Any) -> None:
        place = f"{proto.op} at {proto.name!r}"
        if names is None:
            raise InvalidModelError(f"{place} would open a file whose name is computed")
        for name in map(os.fsdecode, names):
            if not _is_inside(name, self._folder):
                raise InvalidModelError(f"{place} would open {name!r}, outside the model's folder")


def _loader_functions(objects: Sequence[Any]) -> Iterator[int]:
    for saved in objects:
        for child in saved.children:
            if child.local_name in _RUN_BY_THE_LOADER:
                yield child.node_id
        for saveable in saved.saveable_objects.values():
            yield saveable.restore_function


@functools.cache
def _file_inputs(op: str) -> list[int]:
    """The positions of the inputs that name files."""
    definition = op_definition(op)
    return [
        position
        for position, argument in enumerate(definition.input_arg if definition else ())
        if argument.type == tf.string.as_datatype_enum and _FILE_ARGUMENT.search(argument.name)
    ]


def _names(tensor: str, protos: Mapping[str, Any], given: Mapping[str, Names]) -> Names:
    for _ in range(len(protos) + 1):
        node = tensor.partition(":")[0]
        if node in given or node not in protos:
            return given.get(node)
        proto = protos[node]
        if proto.op == "Const" and "value" in proto.attr:
            value = proto.attr["value"].tensor
            is_plain = value.dtype == tf.string.as_datatype_enum and not value.tensor_content
            return (tuple(value.string_val) or (b"",)) if is_plain else None
        if proto.op not in _FORWARDERS or not proto.input:
            break
        tensor = proto.input[0]
    return None
