"""`tflower inspect`."""

from __future__ import annotations

import dataclasses
import functools
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from tflower.internal import ModelCompiler, Source, host_steps, input_types, read_metadata
from tflower_compiler import ir, pipeline
from tflower_compiler.frontend import Entry, Graph, Model, Port, RefusedEntry, with_implied_shapes
from tflower_compiler.ir.weights import is_weight, name_of
from tflower_runtime.inputs import allows, describe
from tflower_tflite.format.metadata import Metadata
from tflower_tools import metadata_report, reports
from tflower_tools.numerics import describe_arithmetic, numerics_of
from tflower_tools.obstacles import Obstacles, find_obstacles
from tflower_tools.subject import Subject, named_shapes, read_model

_DEFAULT = "(default)"


def main(options: Namespace) -> int:
    source, model = read_model(options)
    entries = dict(model.functions)
    if model.default:
        entries = {_DEFAULT: model.default, **entries}
    with reports.progress(f"Checking {source.name}"), source.named_in_errors():
        checker = _Checker(source, model, options)
        functions = {name: checker.describe(entry) for name, entry in entries.items()}
    failures = checker.failures
    modules = list({id(graph.module): graph.module for graph in model.graphs()}.values())
    ops = [op for module in modules for op in ir.walk(module) if not _is_structure(op)]
    variables = [op for module in modules for op in ir.declarations(module)]
    metadata = read_metadata(model.metadata)
    report: dict[str, Any] = {
        "model": source.name,
        "level": model.level,
        "numerics": sorted({numerics_of(module).value for module in modules}),
        "arithmetic": sorted(set(map(describe_arithmetic, modules))),
        "metadata": metadata and metadata_report.as_json(metadata),
        "functions": functions,
        "ops": dict(Counter(_op_name(op) for op in ops if op.constant is None).most_common()),
        "constant_bytes": _constant_bytes(ops),
        "state": {op["sym_name"]: describe(op["type"]) for op in variables},
        "host_steps": dict(Counter(map(_op_name, _host_steps(model))).most_common()),
        "unsupported": [
            {"op": cause.name, "node": cause.node, "reason": cause.reason or "no lowering"}
            for failure in failures
            for cause in failure.causes()
            if not cause.is_blocked
        ],
    }
    if options.json:
        reports.print_json(report)
    else:
        _print(report, failures, metadata)
    return reports.SUCCESS


class _Checker:
    """Checks each function once, though a signature and the default are often the same one."""

    def __init__(self, source: Source, model: Model, options: Namespace) -> None:
        self._source, self._model = source, model
        ports = {port.name: port for graph in model.graphs() for port in graph.inputs}
        self._types = input_types(model, named_shapes(list(ports.values()), options))
        self._compiler = ModelCompiler(source.name, model, pipeline.InterpreterBackend())
        self._obstacles: dict[tuple[int, str], Obstacles] = {}
        self._outside = pipeline.outside_backends()
        self.failures: list[ir.Failure] = []

    def describe(self, entry: Entry) -> dict[str, Any]:
        if isinstance(entry, RefusedEntry):
            return {"refusal": entry.refusal.message}
        graph = entry.graph
        if graph is None:
            return {}
        key = id(graph.module), graph.function
        types = self._types[graph]
        if key not in self._obstacles:
            failures = self._compiler.failures(graph, types)
            self.failures += failures
            shapes = [(p.name, t.shape) for p, t in zip(graph.inputs, types) if t.is_static]
            alone = dataclasses.replace(self._model, default=entry)
            subject = Subject(Namespace(function=None, input_shape=shapes), (self._source, alone))
            self._obstacles[key] = find_obstacles(subject, failures)
        pairs = list(zip(graph.inputs, types, strict=True))
        return {
            "inputs": [
                _port(p) | {"type": describe(t), "declared": describe(p.type)} for p, t in pairs
            ],
            "outputs": list(map(_port, self._outputs(graph, types))),
            **self._obstacles[key],
            "outside_backends": self._outside,
        }

    def _outputs(self, graph: Graph, types: Sequence[ir.Type]) -> Sequence[Port]:
        """What a file says of their shapes holds only for the sizes that it gives its inputs."""
        outputs, pairs = graph.outputs, zip(graph.inputs, types, strict=True)
        if any(type_.is_ranked and not allows(port.type, type_.shape) for port, type_ in pairs):
            outputs = [dataclasses.replace(p, type=p.type.with_shape(None)) for p in outputs]
        infer = functools.partial(self._compiler.result_shapes, graph)
        return with_implied_shapes(outputs, types, infer)


def _host_steps(model: Model) -> list[ir.Op]:
    graphs = {graph.identity: graph for graph in model.graphs()}.values()
    return list(dict.fromkeys(op for graph in graphs for op in host_steps(graph, model)))


def _constant_bytes(ops: list[ir.Op]) -> int:
    """A weight counts once, as it is kept once, however many ops and functions name it."""
    arrays = [op.constant for op in ops if op.constant is not None]
    sizes = {name_of(array) if is_weight(array) else id(array): array.nbytes for array in arrays}
    return sum(sizes.values())


def _is_structure(op: ir.Op) -> bool:
    is_terminator = op.parent is not None and op.parent.last_op is op
    return is_terminator or op.name in (ir.variables.DECLARE, "tfl.no_value", "tfl.unpack_bits")


def _op_name(op: ir.Op) -> str:
    return f"{op.name} {op['custom_code']}" if "custom_code" in op.attributes else op.name


def _port(port: Port) -> dict[str, Any]:
    given, fields = port.type.quantization, ("scales", "zero_points", "axis")
    quantization = given and {name: getattr(given, name) for name in fields}
    return {"name": port.name, "type": describe(port.type), "quantization": quantization}


def _type(port: dict[str, Any]) -> str:
    declared = port.get("declared", port["type"])
    return str(port["type"]) + f", declared {declared}" * (declared != port["type"])


def _quantization(parameters: dict[str, Any] | None) -> str:
    if parameters is None:
        return ""
    if parameters["axis"] is not None:
        return f"quantized along axis {parameters['axis']}"
    return f"scale {parameters['scales'][0]:.6g}, zero point {parameters['zero_points'][0]}"


def _obstacle_rows(function: dict[str, Any]) -> Iterator[tuple[str, str, str]]:
    for name, place in function.get("outside_backends", {}).items():
        yield "backend", name, f"from {place}: `tflower compare --backends {name}` tries it"
    for kind in ("backend", "export"):
        for name, obstacle in function.get(f"{kind}s", {}).items():
            first, *others = (obstacle or "supported").split("\n")
            yield kind, name, first
            yield from (("", "", line) for line in others)


def _print(report: dict[str, Any], failures: list[ir.Failure], metadata: Metadata | None) -> None:
    def section(title: str, rows: list[Any], if_empty: str = "none") -> None:
        print(f"\n{reports.printable(title)}")
        reports.print_table(rows or [(if_empty,)], "  ")

    reports.print_table(
        [
            ("model", report["model"]),
            ("level", report["level"]),
            ("arithmetic", "; ".join(report["arithmetic"])),
            ("constants", f"{report['constant_bytes']:,} bytes"),
        ]
    )
    if metadata:
        section("metadata", list(metadata_report.rows(metadata)))
    for name, function in report["functions"].items():
        rows: list[tuple[str, ...]] = [
            (
                side.removesuffix("s"),
                port["name"],
                _type(port),
                _quantization(port["quantization"]),
            )
            for side in ("inputs", "outputs")
            for port in function.get(side, ())
        ]
        rows += [(line,) for line in function.get("refusal", "").splitlines()]
        section(f"function {name}", rows, "traced when it is called" if not function else "none")
        reports.print_table(_obstacle_rows(function), "  ")
    section("state", list(report["state"].items()))
    section("ops", list(report["ops"].items()))
    section("host steps", list(report["host_steps"].items()))
    refused = [name for name, function in report["functions"].items() if "refusal" in function]
    verdicts = [str(ir.unsupported_error(failures))] if failures else []
    verdicts += [f"These functions cannot be read: {', '.join(refused)}"] if refused else []
    verdict = "\n".join(verdicts) or "Every op is supported."
    print("", *map(reports.printable, verdict.split("\n")), sep="\n")
