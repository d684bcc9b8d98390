"""Writes docs/ops.md from the frontends' tables of lowerings and host steps."""

import os
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any

from build_tools.repository import ROOT
from tflower_tf.host import HOST
from tflower_tf.lowerings import PATTERNS
from tflower_tf.lowerings.splices import SPLICE
from tflower_tflite import general
from tflower_tflite import lowerings as to_tosa
from tflower_tflite.format.operators import BUILTINS, PLACEHOLDERS, op_name
from tflower_tflite.host import HOST as TFLITE_HOST
from tflower_tflite.rewrites.resources import TABLE_OPS

__all__ = ["render", "tensorflow_ops"]

UPDATE_COMMAND = "tools/bazel run //build_tools:update_ops"

_HEADER = f"""\
# Ops

The ops that tflower takes. `{UPDATE_COMMAND}` writes this page from
the code. [numerics.md](numerics.md) says where results may differ from TensorFlow's.
"""


def tensorflow_ops() -> tuple[dict[str, Callable[..., Any]], dict[str, Callable[..., Any]]]:
    """The function behind each op that compiles, and behind each that only the host runs."""
    names = [name for name in PATTERNS.names if name.startswith("tf.") and name != SPLICE]
    compiled = {name: PATTERNS.ranked(name)[0].function for name in names}
    on_host = {name: step.function for name, step in HOST.steps.items() if name not in compiled}
    return compiled, on_host


def _families(functions: dict[str, Callable[..., Any]]) -> str:
    """A row for each module, which the first line of its docstring describes."""
    by_module = defaultdict(list)
    for name, function in functions.items():
        by_module[function.__module__].append(name)
    rows = [
        f"| {(sys.modules[module].__doc__ or module).splitlines()[0]} | {_listed(names)} |\n"
        for module, names in sorted(by_module.items())
    ]
    return "| family | ops |\n|---|---|\n" + "".join(rows)


def _listed(names: Iterable[str]) -> str:
    return ", ".join(f"`{name.partition('.')[2]}`" for name in sorted(names))


def _tensorflow_section() -> str:
    compiled, on_host = tensorflow_ops()
    return f"""\
## TensorFlow

{len(compiled) + len(on_host)} ops: {len(compiled)} compile, and {len(on_host)} are host steps.

### Compiled

{_families(compiled)}
### Host steps

{_families(on_host)}"""


def _tflite_section() -> str:
    """Each builtin stands in the first row that takes it."""
    left = set(BUILTINS.values()) - PLACEHOLDERS

    def take(names: Collection[str]) -> list[str]:
        taken = sorted(builtin for builtin in left if op_name(builtin) in names)
        left.difference_update(taken)
        return taken

    stablehlo = sorted(builtin for builtin in left if builtin.startswith("STABLEHLO_"))
    left.difference_update(stablehlo)
    total = len(left)
    rows = {
        "TOSA, and StableHLO for the forms that TOSA lacks": take(to_tosa.PATTERNS.names),
        "StableHLO": take([*general.PATTERNS.names, "tfl.call_once"]),
        "Host steps": take(["tfl.hashtable", *TABLE_OPS, *TFLITE_HOST.steps]),
        "Not supported": sorted(left),
        "`STABLEHLO_*` builtins, which are those that LiteRT runs": [
            builtin for builtin in stablehlo if op_name(builtin) in general.PATTERNS
        ],
        "Custom ops": [
            name.removeprefix("custom:")
            for name in general.PATTERNS.names
            if name.startswith("custom:")
        ],
    }
    table = "".join(
        f"| {way} | {', '.join(f'`{name}`' for name in names)} |\n" for way, names in rows.items()
    )
    return f"""\
## TFLite

{total - len(left)} of the {total} builtins that compute. A Flex op works if its TensorFlow op is
listed above. [tflite.md](tflite.md) has the details.

| by way of | ops |
|---|---|
{table}"""


def render() -> str:
    return "\n".join([_HEADER, _tensorflow_section(), _tflite_section()])


if __name__ == "__main__":
    root = Path(os.environ.get("BUILD_WORKSPACE_DIRECTORY", ROOT))
    (root / "docs" / "ops.md").write_text(render(), encoding="utf-8")
