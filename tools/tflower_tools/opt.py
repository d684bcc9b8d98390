"""`tflower opt`: runs passes on MLIR text."""

from __future__ import annotations

import argparse
import functools
import inspect
import re
import sys
import types
import typing
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import tflower
import tflower_compiler.canonicalize
import tflower_compiler.legalize_tosa
import tflower_compiler.pipeline
import tflower_compiler.vulkan.passes  # noqa: F401
import tflower_tf.legalize  # noqa: F401
import tflower_tflite.passes  # noqa: F401
from tflower_compiler import ir
from tflower_tools import outputs, reports

_SEPARATOR = "// -----"
_OPTION = re.compile(r"""\s*([\w-]+)(?:=(?:"([^"]*)"|'([^']*)'|\{([^{}]*)\}|(\S*)))?(?=\s|$)""")
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}

_Step = tuple[str, Callable[[ir.Module], ir.Module]]


def main(arguments: Sequence[str]) -> int:
    # Passes run in the order given, which argparse does not keep, and may repeat.
    steps: list[_Step] = []
    others = []
    for argument in arguments:
        name, _, settings = argument.lstrip("-").partition("=")
        if argument.startswith("-") and name in ir.PASSES:
            steps.append((name, functools.partial(ir.PASSES[name], **_settings(name, settings))))
        else:
            others.append(argument)
    options = _parser().parse_args(others)
    if options.o != "-":
        outputs.require_writable(Path(options.o))

    is_piped = options.file == "-"
    content = sys.stdin.buffer.read() if is_piped else Path(options.file).read_bytes()
    text = content.decode("utf-8-sig", errors="replace")
    status, results = reports.SUCCESS, []
    for first_line, chunk in _chunks(text) if options.split_input_file else [(1, text)]:
        try:
            module = ir.parse_module(chunk, "<stdin>" if is_piped else options.file, first_line)
            results.append(_run(module, steps, options))
        except tflower.Error as error:
            reports.error(str(error))
            status = reports.BAD_INPUT
    output = f"{_SEPARATOR}\n".join(results)
    if options.o == "-":
        sys.stdout.write(output)
    elif status == reports.SUCCESS:
        outputs.write_text(Path(options.o), output)
    return status


def _run(module: ir.Module, steps: Sequence[_Step], options: argparse.Namespace) -> str:
    show = functools.partial(
        ir.print_module, generic=options.print_op_generic, locations=options.print_debuginfo
    )
    if steps:
        ir.refuse_scalars(module)
    for name, step in steps:
        module = step(module)
        if options.print_ir_after_all:
            print(f"// -----// IR Dump After {name} //----- //\n{show(module)}", file=sys.stderr)
    return show(module)


def _chunks(text: str) -> Iterator[tuple[int, str]]:
    """The parts between separators, each with the number of its first line."""
    line = 1
    for chunk in re.split(rf"^[ \t]*{_SEPARATOR}[ \t\r]*$", text, flags=re.MULTILINE):
        yield line, chunk
        line += chunk.count("\n")


def _parameters(name: str) -> dict[str, inspect.Parameter]:
    signature = inspect.signature(ir.PASSES[name], eval_str=True)
    return {
        parameter.name.replace("_", "-"): parameter
        for parameter in signature.parameters.values()
        if parameter.kind is parameter.KEYWORD_ONLY
    }


def _settings(name: str, text: str) -> dict[str, Any]:
    """The keyword arguments that `option=value flag list=a,b` stands for."""
    parameters, settings = _parameters(name), {}
    while text.strip():
        match = _OPTION.match(text)
        parameter = parameters.get(match[1].replace("_", "-")) if match else None
        if match is None or parameter is None:
            known = ", ".join(parameters) or "none"
            problem = f"--{name} has no option {text.split()[0]!r}; its options are: {known}"
            raise tflower.InputError(problem)
        value = next((group for group in match.groups()[1:] if group is not None), None)
        try:
            settings[parameter.name] = _parsed(value, parameter.annotation)
        except (KeyError, ValueError):
            raise tflower.InputError(f"--{name}: {match[0].strip()!r} has a bad value") from None
        text = text[match.end() :]
    for option, parameter in parameters.items():
        if parameter.default is parameter.empty and parameter.name not in settings:
            raise tflower.InputError(f"--{name} needs the option {option}")
    return settings


def _parsed(text: str | None, kind: Any) -> Any:
    origin, members = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Union, types.UnionType):
        return _parsed(text, members[0])
    if kind is bool:
        return text is None or _BOOLEANS[text.lower()]
    if text is None or (origin is typing.Literal and text not in members):
        raise ValueError(text)
    if origin is typing.Literal:
        return text
    if origin is not None:
        return tuple(_parsed(item.strip(), members[0]) for item in text.split(",") if item)
    return kind(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tflower opt",
        usage='%(prog)s [FILE] [--PASS[="option=value ..."]]... [options]',
        description="Runs passes on MLIR text, in order. Long flags also work with one dash.",
        epilog=_pass_list(),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("file", nargs="?", default="-", metavar="FILE", help="default: stdin")
    parser.add_argument("-o", default="-", metavar="OUT.mlir", help="default: stdout")
    parser.add_argument("-help", action="help", help=argparse.SUPPRESS)
    switches = {
        "split-input-file": f"treat each part between `{_SEPARATOR}` lines as a module",
        "print-ir-after-all": "print the module to stderr after each pass",
        "print-op-generic": "print functions in the generic syntax too",
        "print-debuginfo": "print locations",
    }
    for switch, summary in switches.items():
        parser.add_argument(f"--{switch}", action="store_true", help=summary)
        # MLIR's own tools have a prefix on their flags for printing.
        spellings = [f"-{switch}"]
        spellings += [f"--mlir-{switch}", f"-mlir-{switch}"] if "print" in switch else []
        parser.add_argument(
            *spellings, action="store_true", dest=switch.replace("-", "_"), help=argparse.SUPPRESS
        )
    return parser


def _pass_list() -> str:
    lines = ["passes:"]
    for name, function in sorted(ir.PASSES.items()):
        summary = (inspect.getdoc(function) or "").partition("\n")[0]
        lines.append(f"  --{name:<28} {summary}")
        for option, parameter in _parameters(name).items():
            is_required = parameter.default is parameter.empty
            default = "required" if is_required else f"default: {parameter.default}"
            lines.append(f"      {option + '=':<26} ({default})")
    return "\n".join(lines).replace("%", "%%")
