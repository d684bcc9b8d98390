"""`tflower run`."""

from __future__ import annotations

import dataclasses
from argparse import Namespace

import numpy as np

from tflower.internal import save_npz
from tflower_compiler import ir
from tflower_runtime.inputs import describe
from tflower_tools import inputs, labels, outputs, reports
from tflower_tools.subject import Subject

_VALUES_SHOWN = 12
_CHARACTERS_SHOWN = 40


def main(options: Namespace) -> int:
    if options.output:
        sources = [options.model, options.labels, *inputs.possible_files(options)]
        outputs.require_writable(options.output, sources)
    names = options.labels and labels.Labels.read(options.labels)
    subject = Subject(options)
    arrays = inputs.gather(subject.inputs, options, subject.spans)
    args, kwargs = subject.arguments(arrays)
    module = subject.compile(options.backend, options.threads, arrays, may_cache=True)
    with reports.progress(f"Running {subject.source.name}"), subject.source.named_in_errors():
        results = subject.outputs(module(*args, **kwargs))
    named = dict(zip(subject.output_names, results, strict=True))
    if options.output:
        with outputs.replacing(options.output) as file:
            save_npz(file, named)
    top = labels.predictions(subject.graph, results, names, options.top) if names else []

    if options.json:
        described = [
            {"name": name, "type": describe(ir.Type.of(array)), "values": array}
            for name, array in named.items()
        ]
        best = {"top": [dataclasses.asdict(prediction) for prediction in top]} if names else {}
        reports.print_json({"outputs": described, **best})
    elif names:
        rows = [(entry.index, f"{entry.score:.4f}", entry.label) for entry in top]
        reports.print_table([("class", "score", "label"), *rows])
    else:
        reports.print_table(
            (name, describe(ir.Type.of(array)), _preview(array)) for name, array in named.items()
        )
    return reports.SUCCESS


def _preview(array: np.ndarray) -> str:
    shown = [_element(value) for value in array.flat[:_VALUES_SHOWN].tolist()]
    return " ".join(shown + ["..."] * (array.size > _VALUES_SHOWN))


def _element(value: object) -> str:
    if isinstance(value, bytes):
        return repr(value[:_CHARACTERS_SHOWN]) + "..." * (len(value) > _CHARACTERS_SHOWN)
    return f"{value:.6g}" if isinstance(value, float | complex) else str(value)
