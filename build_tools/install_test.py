"""Installs tflower as its users do, and runs a model away from the checkout."""

import subprocess
import sys
import venv
import zipfile

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from build_tools import repository

IMPORT_ROOTS = [
    "",
    "compiler",
    "integrations/tensorflow",
    "integrations/tflite",
    "runtime",
    "tools",
]


def run(*command, cwd, **variables):
    environment = repository.environment_without_project() | variables
    subprocess.run(command, cwd=cwd, env=environment, check=True)


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """With the symbolic link as git writes it on Windows."""
    root = repository.copy_to(tmp_path_factory.mktemp("checkout"))
    link = root / "tflower/testing/iree_entry.py"
    link.unlink()
    link.write_text("../../examples/iree_backend/tflower_iree.py")
    return root


@pytest.fixture(scope="module")
def wheel(checkout, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder, cwd=checkout)
    (path,) = folder.glob("*.whl")
    return path


@pytest.fixture
def model(models):
    return models / "mlperf-tiny" / "vww_96_int8.tflite"


def assert_runs_like_litert(command, model, folder, **variables):
    litert = Interpreter(str(model), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    litert.allocate_tensors()
    (image,), (scores,) = litert.get_input_details(), litert.get_output_details()
    pixels = np.random.default_rng(0).integers(-128, 128, image["shape"], np.int8)
    litert.set_tensor(image["index"], pixels)
    litert.invoke()

    np.save(folder / "in.npy", pixels)
    run(*command, "run", model, "--input=in.npy", "--output=out.npz", cwd=folder, **variables)
    with np.load(folder / "out.npz") as outputs:
        (actual,) = outputs.values()
    np.testing.assert_array_equal(actual, litert.get_tensor(scores["index"]), strict=True)


def test_wheel_holds_every_package_and_no_tests(wheel, checkout):
    expected = {
        path.relative_to(checkout / root).as_posix()
        for root in IMPORT_ROOTS
        for path in (checkout / root).glob("tflower*/**/*.py")
        if not path.name.endswith(("_test.py", "conftest.py"))
    }
    names = set(zipfile.ZipFile(wheel).namelist())
    assert "tflower_tools/cli.py" in expected
    assert {name for name in names if name.endswith((".py", ".mlir", "BUILD"))} == expected


def test_wheel_holds_the_file_behind_the_link(wheel, checkout):
    packed = zipfile.ZipFile(wheel).read("tflower/testing/iree_entry.py")
    assert packed == (checkout / "examples/iree_backend/tflower_iree.py").read_bytes()


def test_wheel_runs_a_model(wheel, model, tmp_path):
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    command = [sys.executable, "-m", "tflower_tools"]
    assert_runs_like_litert(command, model, tmp_path, PYTHONPATH=str(tmp_path / "site"))


def test_pip_installs_from_git(checkout, model, tmp_path):
    """Downloads the base dependencies alone, so the model runs with no TensorFlow."""
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init"], ["add", "."], [*author, "commit", "--message=Test"]):
        run("git", *arguments, cwd=checkout)
    scripts = tmp_path / "environment" / "bin"
    venv.create(scripts.parent, symlinks=True, with_pip=True)
    run(scripts / "pip", "install", "--no-compile", f"git+{checkout.as_uri()}", cwd=tmp_path)
    assert_runs_like_litert([scripts / "tflower"], model, tmp_path)
