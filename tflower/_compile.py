"""`tflower.compile` and `tflower.load`."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tflower._module import Module

if TYPE_CHECKING:
    from tflower._loading.sources import Source

_Shape = Sequence[int | range | None]


def compile(
    source: Any,
    backend: str = "cpu",
    threads: int | None = None,
    input_shapes: Sequence[_Shape] | Mapping[str, _Shape] | None = None,
    *,
    device: int | str | None = None,
    exported_names: Collection[str] = (),
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    tags: Collection[str] | None = None,
) -> Module:
    """Compiles a model, and returns a module that is called as the model is.

    Args:
      source: A `tf.Module`, `tf.function` or Keras model; the bytes of a TFLite model; or the path
        of a SavedModel folder, of a `.tflite`, `.keras`, `.h5`, `.pb`, `.mlir` or `.tflower` file,
        or of an archive that holds one model.
      backend: `cpu`, `vulkan`, `interpreter`, or one that another package offers.
      threads: How many threads a call may use. By default, as many as the process may.
      input_shapes: Shapes to compile for at once, by position or by input name. A dimension is a
        size, a `range` of sizes, or None for any. Other shapes that the model allows compile when
        a call first brings them.
      device: For `vulkan`: a number or part of a name that `tflower devices` lists.
      exported_names: The functions or signatures to compile. By default, all.
      inputs: The tensors of a frozen GraphDef to feed.
      outputs: The tensors of a frozen GraphDef to return.
      tags: The tags that choose among the graphs of a SavedModel.

    Raises:
      InvalidModelError: The source cannot be read.
      UnsupportedError: It has ops that tflower lacks. The message lists them all.
      InputError: The other arguments do not fit the source.
      InternalError: tflower has a fault of its own.
    """
    # NumPy and the compiler are slow to import, which `import tflower` must not be.
    from tflower_runtime.locks import compiling
    from tflower_runtime.support import building_support

    options = {"exported_names": exported_names, "inputs": inputs, "outputs": outputs, "tags": tags}
    with compiling(), building_support():
        from tflower._loading.sources import Source

        return compile_source(Source.of(source, **options), backend, threads, input_shapes, device)


def compile_source(
    source: Source,
    backend: str,
    threads: int | None,
    input_shapes: Sequence[_Shape] | Mapping[str, _Shape] | None,
    device: int | str | None = None,
) -> Module:
    """Takes the module from the disk cache, if it may."""
    from tflower_runtime.locks import compiling

    with compiling():
        if (source.format, backend, device) == ("tflite", "cpu", None):
            from tflower._loading.model_cache import tflite_module

            return tflite_module(source, threads, input_shapes)

        from tflower._loading.building import build_module

        return build_module(source, backend, threads, input_shapes, device=device)


def load(path: str | os.PathLike[str], threads: int | None = None) -> Module:
    """Reads a file that `Module.save` or `tflower compile` wrote.

    Such a file is a program: load only those that you would also run.

    Args:
      path: The `.tflower` file. Nothing that is done to it later reaches the module.
      threads: How many threads a call may use. By default, as many as the process may.

    Raises:
      InvalidModelError: The file is missing, damaged, or of another kind.
      UnsupportedError: It has a newer format.
    """
    from tflower import _loading

    return Module(_loading.load(Path(path), threads))
