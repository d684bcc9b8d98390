"""`tflower run`."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Sequence
from typing import Any

import numpy as np

from tflower import InputError
from tflower.internal import save_npz
from tflower_compiler import ir
from tflower_runtime.inputs import describe
from tflower_tools import inputs, outputs, predictions, reports
from tflower_tools.labels import Labels
from tflower_tools.subject import Subject

_PROBLEMS_SHOWN = 5
_VALUES_SHOWN = 12
_CHARACTERS_SHOWN = 40


def main(options: Namespace) -> int:
    if options.output:
        sources = [options.model, options.labels, *inputs.possible_files(options)]
        outputs.require_writable(options.output, sources)
    names = options.labels and Labels.read(options.labels)
    subject = Subject(options)
    for problem in subject.metadata.problems[:_PROBLEMS_SHOWN]:
        reports.note(f"ignoring a part of the model's metadata: {problem}")
    described = predictions.in_locale(subject.metadata.outputs, None if names else options.locale)
    calls = inputs.gather_calls(subject.inputs, options, subject.spans)
    module = subject.compile(options.backend, options.threads, calls[0], may_cache=True)
    with reports.progress(f"Running {subject.source.name}"), subject.source.named_in_errors():
        arguments = map(subject.arguments, calls)
        results = [subject.outputs(module(*args, **kwargs)) for args, kwargs in arguments]
    columns = zip(subject.output_names, zip(*results), strict=True)
    named = {name: _joined(name, arrays) for name, arrays in columns}
    if options.output:
        with outputs.replacing(options.output) as file:
            save_npz(file, named)
    top = None
    # The classes of random values mean nothing.
    if names or options.input:
        top = predictions.best(
            subject.graph, results, described, names, options.top, options.min_score
        )

    if options.json:
        listed = [
            {"name": name, "type": describe(ir.Type.of(array)), "values": array}
            for name, array in named.items()
        ]
        best = {} if top is None else {"top": list(map(_fields, top))}
        reports.print_json({"outputs": listed, **best})
    elif top is not None:
        _print_predictions(top)
    else:
        reports.print_table(
            (name, describe(ir.Type.of(array)), _preview(array)) for name, array in named.items()
        )
    return reports.SUCCESS


def _joined(name: str, arrays: Sequence[np.ndarray]) -> np.ndarray:
    """The results of several calls, along a new first axis."""
    if len({array.shape for array in arrays}) > 1:
        raise InputError(f"the output {name!r} changes its shape within the sound: pass one window")
    return np.stack(arrays) if len(arrays) > 1 else arrays[0]


def _fields(prediction: predictions.Prediction) -> dict[str, Any]:
    return {key: value for key, value in vars(prediction).items() if value is not None}


def _print_predictions(top: Sequence[predictions.Prediction]) -> None:
    columns: dict[str, list[Any]] = {
        "output": [entry.output for entry in top if entry.output is not None],
        "class": [entry.index for entry in top],
        "score": [f"{entry.score:.4f}" for entry in top],
        "label": [entry.label for entry in top],
    }
    for side in predictions.SIDES:
        columns[side] = [f"{entry.box[side]:.3f}" for entry in top if entry.box]
    if top:
        reports.print_table(zip(*([title, *cells] for title, cells in columns.items() if cells)))
    else:
        print("nothing was found")


def _preview(array: np.ndarray) -> str:
    shown = [_element(value) for value in array.flat[:_VALUES_SHOWN].tolist()]
    return " ".join(shown + ["..."] * (array.size > _VALUES_SHOWN))


def _element(value: object) -> str:
    if isinstance(value, bytes):
        return repr(value[:_CHARACTERS_SHOWN]) + "..." * (len(value) > _CHARACTERS_SHOWN)
    return f"{value:.6g}" if isinstance(value, float | complex) else str(value)
