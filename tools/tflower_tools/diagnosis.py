"""Finds where a mismatch starts: at which source node, and at which level of the compiler.

Every question is put to a slice of the model, as a file that the reference and the backend both
run. The smallest slice that still differs is the reproducer.
"""

from __future__ import annotations

import bisect
import dataclasses
import functools
import importlib
import shlex
import tempfile
from argparse import Namespace
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

import tflower
from tflower.internal import save_npz
from tflower_compiler import ir, pipeline
from tflower_compiler.core.interpreter import Interpreter
from tflower_compiler.slicing import Cutter, Node, Slice, Slicer, Tensor
from tflower_runtime.executable import Executable
from tflower_tools.subject import Subject
from tflower_tools.trials import Difference, Trial

LEVELS = {
    "legalizing": "the result is wrong as soon as it is lowered to core",
    "optimizing": "core is right as it was lowered, and wrong after its passes",
    "generating code": "core is right after its passes, so the fault is in loops or below",
    "exporting": "the model is right on the interpreter, but not as the text that the backend gets",
    "backend": "its text is right on the interpreter, so the fault is the backend's own",
}


@dataclasses.dataclass(frozen=True)
class Layer:
    """A node, and how far off its result is when the whole model runs up to it."""

    node: str
    op: str
    difference: Difference


@dataclasses.dataclass(frozen=True)
class Diagnosis:
    """`node` is None if the model could not be cut, and then `note` says why."""

    backend: str
    level: str
    node: str | None
    op: str | None
    difference: Difference
    """That of the reproducer."""
    together_with: list[str]
    """The other layers of the reproducer, without which the fault does not show."""
    reproducer: str
    """The command that shows the mismatch again."""
    note: str = ""


class Investigator:
    """Cuts up the model of a trial."""

    def __init__(self, trial: Trial, options: Namespace) -> None:
        self._trial, self._options = trial, options
        self._scratch = tempfile.TemporaryDirectory(prefix="tflower-")
        self._differences: dict[str, dict[Tensor, Difference]] = {}

    def close(self) -> None:
        self._scratch.cleanup()

    def layers(self, backend: str) -> list[Layer]:
        """Raises a `tflower.Error` if the model cannot be cut."""
        differences = self._difference_of_each_array(backend)
        return [
            Layer(node.name, node.op, _worst([differences[tensor] for tensor in arrays]))
            for node, arrays in self._cutter.layers.items()
        ]

    def diagnose(self, backend: str, differences: Sequence[Difference], folder: Path) -> Diagnosis:
        """`differences` are those of the whole model. The reproducer goes into `folder`."""
        folder.mkdir(parents=True, exist_ok=True)
        try:
            node, part, difference = self._smallest_slice(backend)
            model = folder / f"{backend}{self._slicer.suffix}"
            trial = self._trial_of(part, self._values, model)
        except tflower.InternalError:
            raise
        except tflower.Error as error:
            level = _level(self._trial, backend)
            command = self._command(_model_arguments(self._options), self._trial, backend, folder)
            return Diagnosis(
                backend, level, None, None, _worst(differences), [], command, str(error)
            )
        layers = self._cutter.layers
        names = [other.name for other in part.nodes if other in layers and other is not node]
        command = self._command([str(model)], trial, backend, folder)
        level = _level(trial, backend)
        return Diagnosis(backend, level, node.name, node.op, difference, names, command)

    @functools.cached_property
    def _slicer(self) -> Slicer:
        subject = self._trial.subject
        source = subject.source
        if not self._trial.has_framework:
            raise tflower.UnsupportedError("only TensorFlow's and TFLite's formats can be cut")
        frontend = importlib.import_module(f"tflower_{source.format}.slicing")
        options = source.options if source.format == "tf" else {}
        slicer: Slicer = frontend.Slicer(source.value, subject.function, **options)
        return slicer

    @functools.cached_property
    def _cutter(self) -> Cutter:
        cutter = Cutter(self._slicer)
        if not cutter.layers:
            raise tflower.UnsupportedError("no node computes anything from the inputs")
        return cutter

    @functools.cached_property
    def _inputs(self) -> dict[Tensor, np.ndarray]:
        return dict(zip(self._slicer.whole.inputs, self._trial.arrays, strict=True))

    @functools.cached_property
    def _all_layers(self) -> Trial:
        return self._trial_of(self._cutter.all_layers(), self._inputs)

    @functools.cached_property
    def _values(self) -> dict[Tensor, np.ndarray]:
        """Every array of the model, as the reference computes it."""
        outputs = self._cutter.all_layers().outputs
        return self._inputs | dict(zip(outputs, self._all_layers.expected[-1], strict=True))

    def _difference_of_each_array(self, backend: str) -> dict[Tensor, Difference]:
        if backend not in self._differences:
            pairs = zip(self._cutter.all_layers().outputs, self._all_layers.differences(backend))
            self._differences[backend] = dict(pairs)
        return self._differences[backend]

    def _trial_of(
        self, part: Slice, values: Mapping[Tensor, np.ndarray], path: Path | None = None
    ) -> Trial:
        if path is None:
            path = Path(tempfile.mkdtemp(dir=self._scratch.name), f"slice{self._slicer.suffix}")
        path.write_bytes(self._slicer.write(part, values))
        unset = dict.fromkeys(["function", "inputs", "outputs", "tags"])
        changes: dict[str, object] = {**unset, "model": str(path), "input_shape": []}
        subject = Subject(Namespace(**vars(self._options) | changes))
        arrays = [values[tensor] for tensor in part.inputs]
        return Trial(subject, arrays, self._trial.given_tolerance, self._trial.threads)

    def _smallest_slice(self, backend: str) -> tuple[Node, Slice, Difference]:
        """The first layer that differs, a slice that shows it, and by how much it does there."""
        cutter, nodes = self._cutter, list(self._cutter.layers)

        @functools.cache
        def faults(first: int, outputs: tuple[Tensor, ...]) -> dict[Tensor, Difference]:
            part = cutter.between(first, outputs)
            if not part.outputs:
                return {}
            trial = self._trial_of(part, self._values)
            differences = zip(part.outputs, trial.differences(backend), strict=True)
            Path(trial.subject.source.value).unlink()
            return {tensor: difference for tensor, difference in differences if difference.problem}

        def reach_back(last: int, outputs: tuple[Tensor, ...]) -> int | None:
            """The latest layer from which a slice that ends at `last` differs."""
            span, too_short = 0, -1
            while not faults(last - span, outputs):
                if span == last:
                    return None
                span, too_short = min(2 * span + 1, last), span
            spans = range(too_short + 1, span)
            extra = bisect.bisect(spans, False, key=lambda n: bool(faults(last - n, outputs)))
            return last - spans.start - extra

        differences = self._difference_of_each_array(backend)
        first = None
        for last, arrays in enumerate(cutter.layers.values()):
            if outputs := tuple(tensor for tensor in arrays if differences[tensor].problem):
                first = reach_back(last, outputs)
                break
        if first is None:
            # Returning every layer keeps them from fusing, which hides a fault that fusion brings.
            def faults_up_to(layer: int) -> tuple[Tensor, ...]:
                return tuple(faults(0, tuple(cutter.needed_after(layer))))

            last = bisect.bisect(range(len(nodes)), False, key=lambda n: bool(faults_up_to(n)))
            if last == len(nodes):
                raise tflower.UnsupportedError("no part of the model differs on its own")
            outputs = tuple(cutter.needed_after(last))
            first = reach_back(last, outputs) or 0
        found = faults(first, outputs)
        if alone := faults(first, tuple(found)):
            outputs, found = tuple(found), alone
        return nodes[last], cutter.between(first, outputs), _worst(list(found.values()))

    def _command(self, model: Sequence[str], trial: Trial, backend: str, folder: Path) -> str:
        """Saves the inputs of `trial`, and returns the command that compares on them."""
        words = ["tflower", "compare", *model, "--backends", backend]
        if trial.arrays:
            inputs = folder / f"{backend}.npz"
            names = [port.name for port in trial.subject.inputs]
            save_npz(inputs, dict(zip(names, trial.arrays, strict=True)))
            words += ["--input", str(inputs)]
        for name in ["tolerance", "threads", *["device"] * (backend == "vulkan")]:
            if (value := getattr(self._options, name)) is not None:
                words += [f"--{name}", str(value)]
        return shlex.join(words)


def _worst(differences: Sequence[Difference]) -> Difference:
    return max(differences, key=lambda difference: difference.severity)


def _model_arguments(options: Namespace) -> list[str]:
    words = [options.model] + ["--function", options.function] * bool(options.function)
    for name in ("inputs", "outputs", "tags"):
        if values := getattr(options, name):
            words += [f"--{name}", ",".join(values)]
    return words


class _AfterPasses(pipeline.PacksWeights):
    """A backend that interprets `core` as the passes of another leave it."""

    def __init__(self, backend: pipeline.Backend) -> None:
        self._backend = backend

    def compile(self, module: ir.Module, observe: pipeline.Observer | None = None) -> Executable:
        seen: list[ir.Module] = []

        def keep(level: str, module: ir.Module) -> None:
            if level == "core":
                seen.append(module.clone())

        self._backend.compile(module, keep)
        return Interpreter(pipeline.entry_function(seen[-1]))


@dataclasses.dataclass(frozen=True)
class _Rereader:
    """An outside backend's entry that runs the text on the interpreter."""

    level: str

    def compile(self, text: str) -> Callable[..., list[np.ndarray]]:
        module = ir.parse_module(text, is_generated=True)
        executable = pipeline.InterpreterBackend().compile(module)
        return lambda *arrays: executable.run(arrays, {})


def _level(trial: Trial, backend: str) -> str:
    """The first of `LEVELS` whose result the interpreter finds wrong, or else the backend."""
    legalizing, optimizing, generating, exporting, outside = LEVELS

    def differs(on: str | pipeline.Backend) -> bool:
        return any(difference.problem for difference in trial.differences(on))

    if backend == "interpreter" or differs("interpreter"):
        return legalizing
    opened = trial.subject.open_backend(backend)
    if isinstance(opened, pipeline.OutsideBackend):
        rereading = pipeline.OutsideBackend("interpreter", _Rereader(opened.entry.level))
        return exporting if differs(rereading) else outside
    return optimizing if differs(_AfterPasses(opened)) else generating
