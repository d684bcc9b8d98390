"""Gives pytest the environment that Bazel gives its tests, and collects FileCheck files."""

import gc
import os
import sys
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace

import pytest

from build_tools import lavapipe
from build_tools.filecheck_runner import FileCheckFile


def pytest_configure(config):
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    os.environ["TFLOWER_CACHE"] = "off"
    tosa_tools = config.rootpath / ".venv-tosa" / "bin"
    if tosa_tools.is_dir():
        os.environ.setdefault("TFLOWER_TOSA_TOOLS", str(tosa_tools))
    lavapipe.prepare()
    # Processes that a test starts import the project from where the test does.
    os.environ["PYTHONPATH"] = os.pathsep.join(map(str, config.getini("pythonpath")))


def pytest_collection_modifyitems(config, items):
    """The default run takes the first, the middle and the last of each test's parameters."""
    if not os.environ.get("TFLOWER_TEST_SAMPLE"):
        return
    families = defaultdict(list)
    for item in items:
        families[item.nodeid.partition("[")[0]].append(item)
    kept = {cases[n] for cases in families.values() for n in (0, len(cases) // 2, -1)}
    config.hook.pytest_deselected(items=[item for item in items if item not in kept])
    items[:] = [item for item in items if item in kept]


def pytest_collection_finish():
    # The test files have made their imports, which no collection need walk through again.
    gc.freeze()


def pytest_collect_file(parent, file_path):
    if (
        file_path.suffix == ".mlir"
        and "test" in file_path.relative_to(parent.config.rootpath).parts
    ):
        return FileCheckFile.from_parent(parent, path=file_path)
    return None


@pytest.fixture
def models():
    """The folder of real models."""
    if not os.environ.get("TFLOWER_MODELS"):
        pytest.skip("TFLOWER_MODELS does not name the folder of models")
    return Path(os.environ["TFLOWER_MODELS"]).absolute()


@pytest.fixture
def offer_backend(tmp_path, monkeypatch):
    """Installs a package that offers a backend. It runs its text on the interpreter.

    `edit` sees the text first, and `wrap` stands between tflower and the compiled function.
    """
    from tflower_compiler import ir, pipeline

    def offer(name, level="stablehlo", edit=lambda text: text, wrap=lambda run: run):
        def compile_(text):
            executable = pipeline.InterpreterBackend().compile(ir.parse_module(edit(text)))
            return wrap(lambda *arrays: executable.run(arrays, {}))

        package = f"package_{len(list(tmp_path.glob('*.dist-info')))}"
        monkeypatch.setitem(sys.modules, package, SimpleNamespace(level=level, compile=compile_))
        (folder := tmp_path / f"{package}.dist-info").mkdir()
        (folder / "entry_points.txt").write_text(f"[tflower.backends]\n{name} = {package}\n")
        monkeypatch.syspath_prepend(tmp_path)
        return name

    return offer
