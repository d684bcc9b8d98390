"""The `tflower` command: its arguments, and how it ends."""

from __future__ import annotations

import argparse
import contextlib
import importlib
import io
import math
import os
import re
import signal
import sys
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path

import tflower
from tflower_runtime.errors import exhausted, faults_as_internal
from tflower_runtime.thread_pool import MOST_THREADS
from tflower_tools import reports

_SIGNAL_STATUS = 128
"""A shell reports a command that a signal ended as this plus the signal's number."""
_SIGPIPE = 13
"""Windows has no such signal."""
_MOST_ELEMENTS = 2**48
"""More bytes than a process can address."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns 0 for success, 1 for a mismatch, 2 for bad input and 3 for a fault of our own."""
    arguments = sys.argv[1:] if arguments is None else arguments
    # Without the first, TensorFlow's results depend on the CPU.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    if sys.stdout is None:  # The caller closed it.
        sys.stdout = io.StringIO()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with faults_as_internal():
            status = _dispatch(arguments)
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        # Python flushes once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _SIGNAL_STATUS + _SIGPIPE
    except KeyboardInterrupt:
        return _SIGNAL_STATUS + signal.SIGINT
    except tflower.InternalError as error:
        reports.note("".join(traceback.format_exception(error.__cause__)).rstrip())
        reports.error(str(error))
        return reports.INTERNAL_ERROR
    except tflower.Error as error:
        reports.error(str(error))
    except OSError as error:
        reports.error(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except MemoryError:
        reports.error("there is not enough memory for this model and these inputs")
    except RecursionError as error:
        reports.error(str(exhausted(error)))
    return reports.BAD_INPUT


def _dispatch(arguments: Sequence[str]) -> int:
    # A command is imported only when it runs, which keeps --help and usage errors quick.
    status: int
    if arguments and arguments[0] == "opt":
        status = importlib.import_module("tflower_tools.opt").main(arguments[1:])
    else:
        options = _parser().parse_args(arguments)
        _check_device(options)
        status = importlib.import_module(f"tflower_tools.{options.module}").main(options)
    return status


def _check_device(options: argparse.Namespace) -> None:
    if getattr(options, "device", None) is not None:
        backends = options.backends if "backends" in options else [options.backend]
        if "vulkan" not in backends:
            raise tflower.InputError(f"--device is for vulkan, not for {', '.join(backends)}")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="tflower", description=tflower.__doc__)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(
        name: str, module: str, summary: str, *groups: Callable[[argparse.ArgumentParser], None]
    ) -> Callable[..., argparse.Action]:
        subparser = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        subparser.set_defaults(module=module)
        for add_group in (_model_options, *groups):
            add_group(subparser)
        return subparser.add_argument

    running = (_call_options, _report_options)
    add = command("run", "run", "Compile a model and run it once.", _backend_option, *running)
    add("--labels", type=Path, metavar="FILE", help="class names (default: the model's own)")
    add("--locale", metavar="LANGUAGE", help="which translation of the model's own labels")
    add("--top", type=_positive, default=5, metavar="N", help="how many classes (default: 5)")
    add("--min-score", type=_finite, metavar="S", help="default: the model's threshold, or none")
    add("--output", type=Path, metavar="OUT.npz", help="where to save the outputs")

    add = command("compare", "compare", "Compare results with TensorFlow or LiteRT.", *running)
    add("--backends", type=_names, default=["cpu"], metavar="B,...", help="default: cpu")
    add(
        "--tolerance",
        type=_fraction,
        metavar="FRACTION",
        help="of each output's largest reference value (default: by the model's arithmetic)",
    )
    add("--report", type=Path, metavar="OUT.html", help="write a page of errors, times and memory")
    add("--reproducer", type=Path, metavar="DIR", help="where to write a small case of a mismatch")

    summary = "Time compiling and running a model."
    add = command("benchmark", "benchmark", summary, _backend_option, *running)
    add("--runs", type=_positive, metavar="N", help="default: as many as fit in 2 seconds")
    add("--profile", action="store_true", help="also time each kernel of the cpu backend")

    summary = "Compile a model to a .tflower file, or for C."
    add = command("compile", "compilation", summary, _backend_option)
    add("-o", "--output", type=Path, required=True, metavar="OUT", help="a file; for C, a folder")
    add("--emit", choices=["c"], help="write a header and an object file instead")
    add("--name", help="for C: names the files and the functions (default: model)")
    add(
        "--target",
        metavar="TRIPLE",
        help="such as aarch64-linux-gnu or thumbv7em-none-eabihf (default: this machine)",
    )
    add("--cpu", metavar="NAME", help="such as znver3, neoverse-n1, cortex-m4 or rv32imc")

    add = command("import", "export", "Write a model as MLIR text.")
    add("--to", required=True, choices=["tf", "tfl", "stablehlo", "tosa"])
    add(
        "--input",
        action="append",
        default=[],
        metavar="NAME=FILE",
        help="a .npy or .npz with values for inputs, which become constants",
    )
    add("-o", "--output", type=Path, metavar="OUT.mlir", help="default: standard output")

    summary = "Show a model's functions, ops and state, and what tflower lacks for it."
    command("inspect", "inspection", summary, _report_options)
    summary = "List the devices of the vulkan backend, and the backends of other packages."
    devices = commands.add_parser("devices", help=summary, description=summary)
    devices.set_defaults(module="devices")
    _report_options(devices)
    commands.add_parser("opt", help="Run compiler passes on MLIR text.")
    return parser


def _model_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a SavedModel, or a .tflite, .keras, .pb, .mlir or .tflower")
    add("--function", metavar="NAME", help="a signature or function other than the default")
    add(
        "--input-shape",
        action="append",
        default=[],
        type=_shape,
        metavar="[NAME=]1x224x224x3",
        help="sizes for an input with unknown dimensions; each may be ? or a range such as 1..512",
    )
    add("--inputs", type=_names, metavar="TENSOR,...", help="where a frozen GraphDef is fed")
    add("--outputs", type=_names, metavar="TENSOR,...", help="what a frozen GraphDef returns")
    add("--tags", type=_names, metavar="TAG,...", help="which graph of a SavedModel")


def _backend_option(parser: argparse.ArgumentParser) -> None:
    choices = "cpu (the default), vulkan, interpreter, or one that another package offers"
    parser.add_argument("--backend", default="cpu", help=choices)


def _call_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--input",
        action="append",
        default=[],
        metavar="[NAME=]FILE",
        help="a .npy, .npz, image or WAV file, or any for a string input (default: random values)",
    )
    add(
        "--pixel-range",
        nargs=2,
        type=_finite,
        metavar=("BLACK", "WHITE"),
        help="the real values of pixels (default: the model's own, 0 1, or all of an 8-bit type)",
    )
    add(
        "--sample-rate",
        type=_positive,
        metavar="HZ",
        help="what a WAV file is resampled to (default: the model's own rate, or else the file's)",
    )
    add("--seed", type=_natural, default=0, help="for the random inputs (default: 0)")
    add("--threads", type=_threads, metavar="N", help="default: as many as the process may use")
    add("--device", help="for vulkan: a number or part of a name (default: the first)")


def _report_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the report as JSON")


def _names(text: str) -> list[str]:
    if not (names := [name.strip() for name in text.split(",") if name.strip()]):
        raise argparse.ArgumentTypeError("expected names with commas between them")
    return names


def _natural(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def _threads(text: str) -> int:
    if (count := _positive(text)) > MOST_THREADS:
        raise argparse.ArgumentTypeError(f"{count} is more than the limit of {MOST_THREADS}")
    return count


def _finite(text: str) -> float:
    with contextlib.suppress(ValueError):
        if math.isfinite(number := float(text)):
            return number
    raise argparse.ArgumentTypeError(f"{text!r} is not a number such as 0.001")


def _fraction(text: str) -> float:
    if (number := _finite(text)) < 0:
        raise argparse.ArgumentTypeError(f"{text!r} is negative")
    return number


def _shape(text: str) -> tuple[str | None, tuple[int | range | None, ...]]:
    name, _, sizes = text.rpartition("=")
    shape = tuple(_dimension(part, sizes) for part in re.split("[x,]", sizes) if sizes)
    largest = (size[-1] if isinstance(size, range) else size for size in shape)
    if math.prod(filter(None, largest)) > _MOST_ELEMENTS:
        raise argparse.ArgumentTypeError(f"{sizes!r} is too large for any memory")
    return name or None, shape


def _dimension(text: str, shape: str) -> int | range | None:
    if text == "?":
        return None
    if not (found := re.fullmatch(r"(\d+)(?:\.\.(\d+))?", text)):
        raise argparse.ArgumentTypeError(
            f"{shape!r} is not a shape such as 1x224x224x3, ?x224x224x3 or 1x1..512"
        )
    least, most = int(found[1]), int(found[2] or found[1])
    if least > most:
        raise argparse.ArgumentTypeError(f"the range {text} is empty")
    return least if least == most else range(least, most + 1)
