"""One model on the reference and on each target backend."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import os
import warnings
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tflower._loading.building import build_module
from tflower._loading.sources import Source
from tflower.testing import artifacts, flags
from tflower.testing.arm_reference import ArmBackend
from tflower.testing.data import set_random_seed
from tflower_compiler import pipeline
from tflower_compiler.outside import entries
from tflower_runtime.errors import UnsupportedError

# Otherwise TensorFlow's results depend on the CPU, and its softmax turns NaN into 0.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
# A test is of the compiler, and leaves nothing in its user's folders.
os.environ.setdefault("TFLOWER_CACHE", "off")

_FRAMEWORKS = ("tf", "tflite")
_BUNDLED = {"iree": ["tflower.testing.iree_entry"]}
"""The outside backends that tests can name even if no package offers them."""
_CACHE_SIZE = 64
_USED: weakref.WeakSet[BackendModule] = weakref.WeakSet()


def open_backend(
    backend: str,
    source: Source,
    observe: pipeline.Observer | None = None,
    threads: int | None = None,
    **litert_options: Any,
) -> Any:
    """`source` on one of tflower's backends, or on the reference `tf` or `tflite`."""
    if backend == source.format:
        return source.reference(**litert_options)
    if backend == "tflite" and source.format == "tf":
        # It imports TensorFlow.
        from tflower.testing.converted import ConvertedModule

        return ConvertedModule(source)
    if backend in _FRAMEWORKS:
        raise UnsupportedError(f"{source.name}: the reference {backend!r} cannot run this format")
    chosen = _outside(backend) or (ArmBackend() if backend == "tosa" else None)
    return build_module(source, chosen or backend, threads, observe=observe)


def takes_tosa(backend: str) -> bool:
    """Whether a target gets TOSA text, and so the approximations that an export states."""
    outside = None if backend in _FRAMEWORKS else _outside(backend)
    return (outside.entry.level if outside else backend) == "tosa"


def _outside(name: str) -> pipeline.OutsideBackend | None:
    places = None if name in pipeline.BACKENDS else (_BUNDLED | entries.offered()).get(name)
    return pipeline.OutsideBackend(name, entries.load(name, places)) if places else None


@dataclasses.dataclass(frozen=True)
class _Model:
    """What a test asked to compile. Equal models share their compiled modules."""

    name: str
    format: str
    source: Any
    """Anything that `tflower.compile` takes, or a class or function that makes a `tf.Module`."""
    is_factory: bool = False
    options: tuple[tuple[str, Any], ...] = ()
    litert_options: tuple[tuple[str, Any], ...] = ()
    input_names: tuple[str, ...] = ()
    output_names: tuple[str, ...] = ()


class BackendModule:
    """A model on one backend. It compiles on first use, and is called as a module is."""

    def __init__(self, model: _Model, backend: str, artifacts_dir: Path | None) -> None:
        self.backend = backend
        self._model, self._artifacts_dir = model, artifacts_dir
        self._opened: Any = None

    def open(self) -> Any:
        """The compiled module or the reference. One that failed to compile fails each time."""
        if self._opened is None:
            model, value = self._model, self._model.source
            folder = self._artifacts_dir
            observe = artifacts.ir_writer(folder, self.backend) if folder else None
            try:
                if model.is_factory:
                    set_random_seed()
                    value = value()
                source = Source.of(value, **dict(model.options))
                litert_options = dict(model.litert_options)
                self._opened = open_backend(self.backend, source, observe, **litert_options)
            except Exception as error:
                self._opened = error
        if isinstance(self._opened, Exception):
            raise self._opened
        return self._opened

    def call(self, function: str | None, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        module, model = self.open(), self._model
        _USED.add(self)
        if model.input_names and len(args) <= len(model.input_names):
            args, kwargs = (), dict(zip(model.input_names, args), **kwargs)
        result = (module if function is None else module.functions[function])(*args, **kwargs)
        if model.output_names and isinstance(result, Mapping):
            return {name: result[name] for name in model.output_names}
        return result

    def reinitialize(self) -> None:
        if self in _USED:
            _USED.discard(self)
            self.open().reset()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.call(None, args, kwargs)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_") or name not in self.open().functions:
            raise AttributeError(f"the module has no function {name!r}")
        return lambda *args, **kwargs: self.call(name, args, kwargs)


class Modules(NamedTuple):
    """What `compare_backends` takes."""

    ref_module: BackendModule
    tar_modules: list[BackendModule]
    artifacts_dir: Path | None


def reinitialize_all() -> None:
    """Gives every module that has been called its initial state."""
    for module in list(_USED):
        module.reinitialize()


def compile_tf_module(
    module_class: Callable[[], Any], exported_names: Collection[str] = ()
) -> Modules:
    """Each backend gets its own `module_class()`, built from the same seed."""
    name = getattr(module_class, "__name__", "module")
    options = _frozen({"exported_names": exported_names})
    return _modules(_Model(name, "tf", module_class, is_factory=True, options=options))


def compile_tf_signature_def_saved_model(
    saved_model_dir: str | os.PathLike[str],
    saved_model_tags: Collection[str],
    module_name: str,
    exported_name: str,
    input_names: Sequence[str],
    output_names: Sequence[str],
) -> Modules:
    """One signature, with `input_names` for arguments by position, and only `output_names`."""
    model = _Model(
        module_name,
        "tf",
        saved_model_dir,
        options=_frozen({"exported_names": [exported_name], "tags": saved_model_tags}),
        input_names=tuple(input_names),
        output_names=tuple(output_names),
    )
    return _modules(model)


def compile_tflite_model(
    path_or_bytes: str | os.PathLike[str] | bytes, **litert_options: Any
) -> Modules:
    """`litert_options` are those of `tflower_tflite.reference.load`."""
    source = Source.of(path_or_bytes)
    name = source.name
    if isinstance(source.value, bytes):
        name = f"model_{hashlib.sha256(source.value).hexdigest()[:8]}"
    return _modules(_Model(name, "tflite", source.value, litert_options=_frozen(litert_options)))


def compile_model(path: str | os.PathLike[str], **options: Any) -> Modules:
    """A model file or folder. `options` are `exported_names`, `inputs`, `outputs` and `tags`."""
    source = Source.of(path, **options)
    return _modules(_Model(source.name, source.format, source.value, options=_frozen(options)))


def _frozen(options: Mapping[str, Any]) -> tuple[tuple[str, Any], ...]:
    return tuple(
        (name, tuple(value) if isinstance(value, list | set) else value)
        for name, value in options.items()
    )


def _modules(model: _Model) -> Modules:
    # No framework runs an .mlir or a .tflower file.
    default = model.format if model.format in _FRAMEWORKS else "interpreter"
    reference = flags.value("reference_backend") or default
    targets = tuple(flags.value("target_backends") or _backends_that_run_here())
    return _cached_modules(model, reference, targets, artifacts.root())


@functools.cache
def _backends_that_run_here() -> list[str]:
    """A backend that a flag names must run. One that nobody named may lack its extra or driver."""
    names = []
    for name, open_ in pipeline.BACKENDS.items():
        try:
            open_(1)
        except UnsupportedError as error:
            warnings.warn(f"{name} is left out of the comparisons: {error}", stacklevel=1)
        else:
            names.append(name)
    return names


@functools.lru_cache(_CACHE_SIZE)
def _cached_modules(
    model: _Model, reference: str, targets: tuple[str, ...], root: Path | None
) -> Modules:
    folder = root and root / artifacts.file_name(model.name)
    return Modules(
        BackendModule(model, reference, folder),
        [BackendModule(model, target, folder) for target in targets],
        folder,
    )
