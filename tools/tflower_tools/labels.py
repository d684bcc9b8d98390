"""Label files, and the classes that a model's outputs name."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tflower import InputError
from tflower_compiler import ir
from tflower_compiler.frontend import Graph
from tflower_tools.numerics import real_values

_NUMBERED = re.compile(r"(\d+)(?:\s*[:,;]\s*|\s+)(\S.*)")
_PLACEHOLDERS = ("background", "dummy", "???")
"""First labels that stand for no class. Case and underscores around them do not count."""
_DETECTOR = "TFLite_Detection_PostProcess"


@dataclass(frozen=True)
class Labels:
    """The lines of a label file. `numbered` has its names by index, if every line gives one."""

    path: Path
    lines: Sequence[str]
    numbered: Mapping[int, str] | None

    @classmethod
    def read(cls, path: Path) -> Labels:
        """A name on each line, or an index and a name on each line."""
        try:
            text = path.read_text("utf-8-sig")
        except UnicodeDecodeError:
            raise InputError(f"{path}: labels must be text in UTF-8") from None
        lines = [" ".join(line.split()) for line in text.rstrip().split("\n")]
        if not any(lines):
            raise InputError(f"{path}: it has no labels")
        matches = [_NUMBERED.fullmatch(line) for line in lines if line]
        numbered = {int(match[1]): match[2] for match in matches if match}
        return cls(path, lines, numbered if len(numbered) == len(matches) else None)

    @property
    def names(self) -> Mapping[int, str]:
        return self.numbered or dict(enumerate(self.lines))

    @property
    def without_background(self) -> Mapping[int, str]:
        """The names for a model that has no class for a first label such as `background`."""
        if self.names.get(0, "").strip("_").lower() not in _PLACEHOLDERS:
            return self.names
        return {index - 1: name for index, name in self.names.items() if index}

    def for_classes(self, count: int) -> Mapping[int, str] | None:
        """The names for a model with `count` classes, if they fit it."""
        if max(self.names) == count and count not in self.without_background:
            return self.without_background
        if self.numbered and max(self.numbered) < count:
            return self.numbered
        # Numbers that do not fit as indices belong to the names, as in `30 km/h`.
        # Empty lines stand for classes without a name only if the count needs them.
        for names in (self.lines, list(filter(None, self.lines))):
            if len(names) == count:
                return dict(enumerate(names))
        return None


@dataclass(frozen=True)
class Prediction:
    index: int
    label: str
    score: float


def predictions(
    graph: Graph, outputs: Sequence[np.ndarray], labels: Labels, top: int
) -> list[Prediction]:
    """The best classes of a classifier, averaged over its batch or frames, or a detector's."""
    if detections := _detections(graph, outputs):
        indices, scores = detections
        # The op does not count the background among its classes.
        names = labels.without_background
    else:
        scores, names = _class_scores(graph, outputs, labels)
        indices = np.arange(len(scores))
    best = np.argsort(-scores, kind="stable")[:top]
    return [
        Prediction(int(index), names.get(int(index), ""), float(score))
        for index, score in zip(indices[best], scores[best], strict=True)
    ]


def _class_scores(
    graph: Graph, outputs: Sequence[np.ndarray], labels: Labels
) -> tuple[np.ndarray, Mapping[int, str]]:
    candidates = [
        (array.shape[-1], real_values(array, port.type))
        for port, array in zip(graph.outputs, outputs, strict=True)
        if array.ndim and array.size and array.dtype.kind not in "Oc"
    ]
    candidates.sort(key=lambda candidate: candidate[0])
    for count, values in candidates:
        if names := labels.for_classes(count):
            return values.reshape(-1, count).mean(axis=0, dtype=np.float64), names
    shapes = ", ".join(str(list(array.shape)) for array in outputs)
    raise InputError(
        f"{labels.path}: it names {max(labels.names) + 1} classes, but no output has a score for "
        f"each: their shapes are {shapes}"
    )


def _detections(
    graph: Graph, outputs: Sequence[np.ndarray]
) -> tuple[np.ndarray, np.ndarray] | None:
    """The class and score of each object, if the graph returns TFLite's detection op's results."""
    block = ir.functions(graph.module)[graph.function].body.block
    returned = dict(zip(ir.terminator(block).operands, outputs))
    for op in ir.body_ops(block):
        if op.get("custom_code") == _DETECTOR and all(part in returned for part in op.results):
            _, classes, scores, counts = (returned[part] for part in op.results)
            return classes[0, : int(counts[0])], scores[0, : int(counts[0])]
    return None
