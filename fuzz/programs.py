"""Random programs as plain data, and their text, which is a small part of Python's syntax.

def main():
    x = input(shape=[2, 3], dtype="float32", seed=7)
    def body(carried):
        doubled = add(carried, carried)
        return doubled
    y = loop(x, trips=2, body=body)
    return x, y

Names are unique in a program. What an op and its attributes mean is up to the program's kind.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Step:
    results: tuple[str, ...]
    op: str
    operands: tuple[str, ...] = ()
    attributes: Mapping[str, Any] = field(default_factory=dict)
    """Python literals: finite numbers, strings, None, and lists and dicts of them."""
    regions: Mapping[str, Block] = field(default_factory=dict)


@dataclass(frozen=True)
class Block:
    steps: tuple[Step, ...]
    results: tuple[str, ...]
    parameters: tuple[str, ...] = ()

    def walk(self) -> Iterator[Step]:
        """Its steps and those of their regions."""
        for step in self.steps:
            for region in step.regions.values():
                yield from region.walk()
            yield step


@dataclass(frozen=True)
class FuzzedProgram:
    """A block of one of `kinds.KINDS`, and how to compile it."""

    kind: str
    main: Block
    threads: int = 1
    unit: str = "avx2"
    """The vector unit that `cpu` schedules for."""
    processor: str = "gpu"
    """The kind of processor that `vulkan` schedules for."""
    counts_as_large: bool = False
    """Whether passes treat its tensors as they do large ones."""

    def __str__(self) -> str:
        settings = [f"{name} = {value!r}" for name, value in vars(self).items() if name != "main"]
        return "\n".join([*settings, "", *_lines("main", self.main), ""])

    @staticmethod
    def parse(text: str) -> FuzzedProgram:
        nodes: list[Any] = ast.parse(text).body
        *settings, main = nodes
        values = {node.targets[0].id: ast.literal_eval(node.value) for node in settings}
        return FuzzedProgram(main=_block(main), **values)


def _lines(name: str, block: Block) -> Iterator[str]:
    yield f"def {name}({', '.join(block.parameters)}):"
    for step in block.steps:
        for key, region in step.regions.items():
            yield from (f"    {line}" for line in _lines(key, region))
        arguments = [
            *step.operands,
            *(f"{key}={value!r}" for key, value in step.attributes.items()),
            *(f"{key}={key}" for key in step.regions),
        ]
        yield f"    {', '.join(step.results) or '()'} = {step.op}({', '.join(arguments)})"
    yield f"    return {', '.join(block.results) or '()'}"


def _block(function: Any) -> Block:
    *statements, last = function.body
    steps, regions = [], {}
    for node in statements:
        if isinstance(node, ast.FunctionDef):
            regions[node.name] = _block(node)
            continue
        call = node.value
        attributes = {
            keyword.arg: ast.literal_eval(keyword.value)
            for keyword in call.keywords
            if keyword.arg not in regions
        }
        operands = tuple(argument.id for argument in call.args)
        steps.append(Step(_names(node.targets[0]), call.func.id, operands, attributes, regions))
        regions = {}
    parameters = tuple(parameter.arg for parameter in function.args.args)
    return Block(tuple(steps), _names(last.value), parameters)


def _names(node: Any) -> tuple[str, ...]:
    names: Sequence[Any] = node.elts if isinstance(node, ast.Tuple) else [node]
    return tuple(name.id for name in names)
