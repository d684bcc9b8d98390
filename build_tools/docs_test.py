"""Runs the examples of the manual, and follows its links. docs/development.md has the rules."""

import functools
import os
import re
import shlex
import shutil
import subprocess
import sys
import textwrap
import unittest
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import tflower
from build_tools import manual, repository
from build_tools.repository import ROOT
from tflower import testing
from tflower._staging import custom_ops
from tflower_compiler import ir, pipeline
from tflower_tflite.format.writer import ModelWriter, Spec
from tflower_tools import cli, opt  # noqa: F401 (it registers passes, which must outlast a page)

PAGES = manual.pages()
ONLY_SHOWN = ["c", "mlir", "starlark", "text"]
NOT_RUN = (
    # They install packages.
    "pip ",
    "python3 build_tools/",
    ".venv/",
    # They start test suites, benchmarks and fuzzers.
    "tools/bazel",
    "tools/python",
    "tools/test",
    # It needs a file that describes the inputs. //e2e:tosa_export_tests runs it.
    "tosa_reference_model",
)
MAY_BE_MISSING = [
    *("aarch64-linux-gnu-gcc", "arm-none-eabi-gcc", "cc", "qemu-aarch64", "qemu-system-arm"),
    *("tosa-opt", "tosa-translate"),
]
LABELS = ["red", "green", "blue"]


def classifier():
    model = ModelWriter()
    colour = model.op("MEAN", [model.input([-1, 224, 224, 3], name="images"), [1, 2]])
    scores = model.op("SOFTMAX", [colour], beta=1.0)
    scores.table.name = "scores"
    model.signature("serving_default", {"scores": scores})
    return model.finish()


def detector():
    model = ModelWriter()
    image = model.input([1, 224, 224, 3], name="images")
    reductions = ["MEAN", "REDUCE_MAX", "REDUCE_MIN", "SUM"]
    outputs = {name: model.op(name, [image, [1, 2]]) for name in reductions}
    model.signature("serving_default", outputs)
    return model.finish()


def ranker():
    model = ModelWriter()
    operands = [model.input([4, 2]), model.input([4])]
    results = [Spec(shape=[-1, 2]), Spec(np.int64, shape=[-1])]
    return model.finish(*model.op("CUSTOM:TopRows", operands, results, custom_options=b"\2"))


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    """The files that the examples take for granted."""
    folder = tmp_path_factory.mktemp("samples")
    for name, write in {"model": classifier, "detector": detector, "ranker": ranker}.items():
        (folder / f"{name}.tflite").write_bytes(write())
    module = tf.Module()
    module.call = tf.function(lambda x: tf.nn.softmax(x), [tf.TensorSpec([1, 3])], autograph=False)
    tf.saved_model.save(module, str(folder / "saved_model"), module.call)
    with tf.Graph().as_default() as graph:
        features = tf.compat.v1.placeholder(tf.float32, [1, 3], "Mfcc")
        tf.nn.softmax(features, name="labels_softmax")
    (folder / "speech.pb").write_bytes(graph.as_graph_def().SerializeToString())
    Image.new("RGB", (64, 48), "green").save(folder / "photo.jpg")
    (folder / "labels.txt").write_text("\n".join(LABELS))
    return folder


@pytest.fixture
def scratch(samples, tmp_path, monkeypatch):
    """A folder of the page's own. What its examples register is gone afterwards."""
    monkeypatch.chdir(shutil.copytree(samples, tmp_path / "work"))
    if tosa_tools := os.environ.get("TFLOWER_TOSA_TOOLS"):
        monkeypatch.setenv("PATH", os.environ["PATH"] + os.pathsep + tosa_tools)
    with (
        mock.patch.dict(custom_ops._FUNCTIONS),
        mock.patch.dict(pipeline.BACKENDS),
        mock.patch.dict(ir.PASSES),
    ):
        yield


def run_python(page, block, variables):
    """Also runs the test cases that the block defines."""
    exec(compile("\n" * block.line + block.text, str(page.path), "exec"), variables)
    for name, value in list(variables.items()):
        if isinstance(value, type) and issubclass(value, unittest.TestCase):
            suite = unittest.defaultTestLoader.loadTestsFromTestCase(variables.pop(name))
            assert suite.countTestCases()
            suite.debug()


def run_command(command, missing):
    """Adds to `missing` the program that it cannot run without."""
    program, *arguments = shlex.split(command, comments=True)
    if program in MAY_BE_MISSING and not shutil.which(program):
        missing.append(program)
    elif program in ("tflower", "tools/run") and not set("|<>&$") & set(command):
        # In this process, since starting one takes longer than most commands. Without arguments,
        # tools/run is the quickstart example, which has a test of its own.
        assert not arguments or cli.main(arguments) == 0, command
    elif not missing:
        function = f'tflower() {{ {shlex.quote(sys.executable)} -m tflower_tools "$@"; }}'
        script = f"{function}; set -e -o pipefail; {command}"
        subprocess.run(["bash", "-c", script], stdin=subprocess.DEVNULL, check=True)


def assert_names_what_exists(command):
    words = shlex.split(command, comments=True)
    for before, word in zip(["", *words], words):
        if before == "-m":
            stem = ROOT / word.replace(".", "/")
            assert stem.with_suffix(".py").exists() or (stem / "__main__.py").exists(), command
        elif word.startswith("tools/") or word.endswith(".py"):
            assert (ROOT / word).exists(), command


@functools.cache
def source_texts():
    return [(ROOT / path).read_text("utf-8") for path in repository.files() if path.suffix == ".py"]


def is_in_the_source(excerpt):
    indented = [textwrap.indent(excerpt, "    " * depth) for depth in range(4)]
    return any(text in source for source in source_texts() for text in indented)


@pytest.mark.parametrize("page", [page for page in PAGES if page.blocks], ids=str)
def test_examples(page, scratch):
    image = np.random.default_rng(0).random((1, 224, 224, 3), np.float32)
    variables = {"__name__": "example", "tflower": tflower, "np": np, "image": image}
    missing = []
    for block in page.blocks:
        place = f"{page}:{block.line}"
        match block.kind.split():
            case ["python"]:
                run_python(page, block, variables)
            case ["python", "excerpt"]:
                assert is_in_the_source(block.text), f"{place}: no source file has these lines"
            case ["sh"]:
                for command in block.commands:
                    if command.startswith(NOT_RUN):
                        assert_names_what_exists(command)
                    else:
                        run_command(command, missing)
            case [_, option] if option.startswith("file="):
                Path(option.removeprefix("file=")).write_text(block.text, "utf-8")
            case _:
                assert block.kind in ONLY_SHOWN, f"{place}: no rule covers a {block.kind!r} block"
    if missing:
        pytest.skip(f"{' and '.join(missing)} must be installed")


@pytest.mark.parametrize("page", PAGES, ids=str)
def test_links(page):
    broken = []
    for link in page.links:
        if not link.startswith("https://"):
            file, _, anchor = link.partition("#")
            target = Path(os.path.normpath(page.path.parent / file)) if file else page.path
            if not target.exists() or (anchor and anchor not in manual.Page(target).anchors):
                broken.append(link)
    assert broken == []


def test_the_manual_has_every_public_name():
    module = tflower.compile(classifier(), "interpreter")
    function = module.functions["serving_default"]
    members = {name for name in dir(module) + dir(function) if not name.startswith("_")}
    public = {
        "api.md": {*tflower.__all__, *members} - module.functions.keys(),
        "testing.md": set(testing.__all__),
    }
    for page, names in public.items():
        code = re.findall(r"(?s)```.*?```|`.*?`", (ROOT / "docs" / page).read_text("utf-8"))
        assert names - set(re.findall(r"\w+", " ".join(code))) == set()
