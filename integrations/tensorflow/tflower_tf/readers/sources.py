"""Tells the kinds of source apart, and finds what each one exports."""

from __future__ import annotations

import functools
import inspect
import os
import re
import tempfile
import uuid
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import tensorflow as tf
from google.protobuf import message, text_format
from tensorflow.python.saved_model import loader_impl

from tflower_runtime.errors import InvalidModelError
from tflower_tf.readers import keras_files, keras_models, sessions, traced
from tflower_tf.readers.file_access import FileAccess, verify_assets
from tflower_tf.readers.programs import Export, Overload, Source, SourceProgram
from tflower_tf.readers.protos import GraphReader
from tflower_tf.readers.verification import loader_errors, verify_graph

_T = TypeVar("_T")

_DEFAULT_SIGNATURE = "serving_default"
_KERAS_INTERNALS = ("_default_save_signature", "call_and_return_all_conditional_losses")


def open_source(
    source: Any,
    *,
    exported_names: Sequence[str] | None = None,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    tags: Iterable[str] | None = None,
) -> Source:
    """Opens a path or an object.

    `exported_names` narrows the functions and signatures. `inputs` and `outputs` name tensors of a
    GraphDef, and `tags` choose among the graphs of a SavedModel.
    """
    names = [exported_names] if isinstance(exported_names, str) else list(exported_names or ())
    folder = None
    if isinstance(source, str | os.PathLike):
        folder, source = Path(source).parent, _read_path(Path(source))
    if isinstance(source, tf.compat.v1.GraphDef):
        return sessions.open_graph_def(source, inputs, outputs, folder)
    if inputs or outputs:
        raise InvalidModelError("inputs and outputs can be chosen only in a GraphDef")
    if isinstance(source, Path):
        return _open_saved_model(source, names, tags)
    return _open_object(source, names)


def _read_path(path: Path) -> Any:
    """A Keras model, a GraphDef, or the folder of a SavedModel."""
    if not path.exists():
        raise InvalidModelError(f"{path}: no such file or folder")
    if not tf.saved_model.contains_saved_model(str(path)) and keras_files.is_keras_file(path):
        return keras_files.read(path)
    if path.is_dir():
        return path
    if path.name in ("saved_model.pb", "saved_model.pbtxt"):
        return path.parent
    graph_def = tf.compat.v1.GraphDef()
    try:
        if path.suffix.lower() == ".pbtxt":
            text_format.Parse(path.read_text("utf-8-sig"), graph_def)
        else:
            graph_def.ParseFromString(path.read_bytes())
    except (text_format.ParseError, UnicodeError) as error:
        raise InvalidModelError(f"{path}: not a GraphDef as UTF-8 text: {error}") from None
    except message.DecodeError:
        raise InvalidModelError(f"{path}: not a GraphDef, or a damaged one") from None
    except OSError as error:
        raise InvalidModelError(f"{path}: {error.strerror}") from None
    if not graph_def.node:
        raise InvalidModelError(f"{path}: not a GraphDef, or an empty one")
    return graph_def


def _selected(found: Mapping[str, _T], names: Sequence[str], what: str) -> dict[str, _T]:
    if not found:
        raise InvalidModelError(f"{what} has nothing to export: no signature and no tf.function")
    for name in names:
        if name not in found:
            raise InvalidModelError(f"{what} has no function {name!r}, only: {', '.join(found)}")
    return {name: found[name] for name in names or found}


def _is_function(member: Any) -> bool:
    kinds = tf.types.experimental
    return isinstance(member, kinds.PolymorphicFunction | kinds.ConcreteFunction)


def _member_functions(owner: Any) -> dict[str, Any]:
    """Looks at members without running properties."""
    names = [name for name in dir(owner) if _is_function(inspect.getattr_static(owner, name, None))]
    return {name: getattr(owner, name) for name in names}


def _is_keras(source: Any) -> bool:
    packages = {kind.__module__.partition(".")[0] for kind in type(source).__mro__}
    return callable(source) and bool(packages & {"keras", "tf_keras"})


def _open_object(source: Any, names: Sequence[str]) -> Source:
    resources = traced.EagerResources(source)
    if _is_function(source):
        export = traced.export_function(source, resources)
        return Source(resources, export, {getattr(source, "__name__", "main"): export})
    if _is_keras(source):
        members = _member_functions(source)
        for name in ("predict_function", "test_function", "train_function"):
            members.pop(name, None)
        members = _selected(members, names, "the model") if members or names else {}
        functions = {name: traced.export_function(members[name], resources) for name in members}
        opened = Source(resources, keras_models.export_keras(source, resources), functions)
        return _with_variables_read(opened, source, resources)
    if not isinstance(source, tf.__internal__.tracking.Trackable):
        raise InvalidModelError(f"a {type(source).__name__} is not a model that can be compiled")
    return _open_trackable(source, names, type(source).__name__)


def _signatures(owner: Any) -> dict[str, Any]:
    """A module that was not loaded may use the name for anything."""
    found = getattr(owner, "signatures", None)
    items = found.items() if isinstance(found, Mapping) else ()
    return {name: f for name, f in items if isinstance(f, tf.types.experimental.ConcreteFunction)}


def _open_trackable(owner: Any, names: Sequence[str], what: str) -> Source:
    """A tf.Module, or what `tf.saved_model.load` returns."""
    resources = traced.EagerResources(owner)
    signatures = _signatures(owner)
    members = {
        name: function
        for name, function in _member_functions(owner).items()
        if name in names or _is_offered(name, function)
    }
    selected = _selected(members | signatures, names, what)
    wanted = names or ([] if signatures else ["__call__"] if len(selected) > 1 else selected)
    functions = {
        name: traced.export_function(function, resources, name in wanted)
        for name, function in selected.items()
    }
    default = _default(functions, signatures)
    for name in functions.keys() & members.keys() & signatures.keys():
        functions[name] = _either(functions[name], traced.export_function(members[name], resources))
    return _with_variables_read(Source(resources, default, functions), owner, resources)


def _either(signature: Export, function: Export) -> Export:
    """Of a signature and a function with one name, the function takes arguments by position."""
    if signature.refusal:
        return signature

    def bind(args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[SourceProgram, list[Any]]:
        return (function if args else signature).bind(args, kwargs)

    def overloads() -> list[Overload]:
        [(program, parameters)] = signature.overloads()
        return [(program, replace(parameters, is_keyword_only=True)), *function.overloads()]

    return replace(signature, binder=bind, binder_overloads=overloads)


def _is_offered(name: str, function: Any) -> bool:
    """A SavedModel also holds functions that were never traced, and some for Keras's own use."""
    if not hasattr(function, "concrete_functions"):
        return True
    return bool(function.concrete_functions) and name not in _KERAS_INTERNALS


def _with_variables_read(source: Source, owner: Any, resources: traced.EagerResources) -> Source:
    """A function that is traced later must still see the values that variables have now."""
    if any(export.binder for export in source.exports()):
        for member in tf.train.TrackableView(owner).descendants():
            if isinstance(member, tf.Variable) or _is_keras_variable(member):
                resources.variable(resources.add_variable(member))
    return source


def _is_keras_variable(member: Any) -> bool:
    return type(member).__name__ == "Variable" and hasattr(member, "handle")


def _default(functions: Mapping[str, Export], signatures: Iterable[str]) -> Export | None:
    names = [name for name in signatures if name in functions]
    if len(names) == 1 or _DEFAULT_SIGNATURE in names:
        chosen = functions[names[0] if len(names) == 1 else _DEFAULT_SIGNATURE]
        return replace(chosen, unwraps_single_result=True)
    if len(functions) == 1:
        return next(iter(functions.values()))
    return functions.get("__call__")


def _open_saved_model(folder: Path, names: Sequence[str], tags: Iterable[str] | None) -> Source:
    if not tf.saved_model.contains_saved_model(str(folder)):
        raise InvalidModelError(f"{folder}: not a SavedModel, since it holds no saved_model.pb")
    place = _without_wildcards(folder)
    with loader_errors(f"{folder}: TensorFlow cannot load it"):
        graphs = loader_impl.parse_saved_model(str(folder)).meta_graphs
        chosen = _meta_graph(graphs, tags, folder)
        verify_graph(chosen.graph_def)
        assets = verify_assets(chosen, folder)
        if not chosen.HasField("object_graph_def"):
            signatures = _selected(sessions.signatures_of(chosen), names, str(folder))
            session = sessions.load_saved_model(place, chosen, assets)
            functions = {name: session.export(signatures[name]) for name in signatures}
            return Source(session, _default(functions, signatures), functions)
        FileAccess(GraphReader(chosen.graph_def), folder).verify_objects(chosen.object_graph_def)
        loaded = _load_objects(place, chosen.object_graph_def.nodes)
    return _open_trackable(loaded, names, str(folder))


_links = functools.cache(tempfile.TemporaryDirectory)


def _without_wildcards(folder: Path) -> Path:
    """TensorFlow takes a checkpoint's path for a pattern, so it needs a link to `model [1]`."""
    if not re.search(r"[][*?\\]", folder.absolute().as_posix()):
        return folder
    link = Path(_links().name, uuid.uuid4().hex)
    link.symlink_to(folder.absolute())
    return link


def _load_objects(folder: Path, nodes: Sequence[Any]) -> Any:
    """`tf.saved_model.load`, which fails on the optimizers of Keras 2 unless it is given some."""
    paths, pending = {0: "root"}, [0]
    for parent in pending:
        for child in nodes[parent].children:
            if child.node_id not in paths and "." not in child.local_name:
                paths[child.node_id] = f"{paths[parent]}.{child.local_name}"
                pending.append(child.node_id)
    optimizers = [path for number, path in paths.items() if nodes[number].slot_variables]
    if not optimizers:
        return tf.saved_model.load(str(folder))
    from tensorflow.python.keras.optimizer_v2.optimizer_v2 import RestoredOptimizer

    given: dict[str, Any] = {"root": None}
    given |= {path: (RestoredOptimizer(), RestoredOptimizer._set_hyper) for path in optimizers}
    return tf.__internal__.saved_model.load_partial(str(folder), given)["root"]


def _meta_graph(graphs: Sequence[Any], tags: Iterable[str] | None, folder: Path) -> Any:
    if not graphs:
        raise InvalidModelError(f"{folder}: its saved_model.pb holds no graph")
    if not tags and len(graphs) == 1:
        return graphs[0]
    wanted = {tags} if isinstance(tags, str) else set(tags or [tf.saved_model.SERVING])
    for graph in graphs:
        if set(graph.meta_info_def.tags) == wanted:
            return graph
    available = [sorted(graph.meta_info_def.tags) for graph in graphs]
    raise InvalidModelError(f"{folder}: no graph has the tags {sorted(wanted)}, only {available}")
