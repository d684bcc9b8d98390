"""Asks the package index whether each way to install needs nothing but wheels."""

import subprocess
import sys
from pathlib import Path

import pytest

from build_tools import environment, repository

LINUX = ["x86_64-manylinux_2_28", "aarch64-manylinux_2_28"]
OTHERS = ["aarch64-apple-darwin", "x86_64-pc-windows-msvc"]
PYTHONS = [f"3.{minor}" for minor in environment.PYTHON_MINORS]


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path_factory):
    """Under Bazel the user's is read-only."""
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "uv"))


def require_wheels(python, platform, *selection):
    uv = Path(sys.executable).with_name("uv")
    options = ["--only-binary=:all:", f"--python-version={python}", f"--python-platform={platform}"]
    command = [uv, "pip", "compile", "--quiet", f"--python={sys.executable}", *options, *selection]
    ended = subprocess.run(command, cwd=repository.ROOT, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    return ended.stdout


@pytest.mark.parametrize("python", PYTHONS)
@pytest.mark.parametrize("platform", LINUX + OTHERS)
def test_pip_install_with_every_extra(python, platform):
    assert "tensorflow==" in require_wheels(python, platform, "pyproject.toml", "--all-extras")


@pytest.mark.parametrize("python", PYTHONS)
@pytest.mark.parametrize("platform", LINUX)
@pytest.mark.parametrize("part", ["tflower", "development", "tosa"])
def test_the_locks_of_the_scripts(python, platform, part):
    home, selection = environment.PARTS[part]
    selection = [option.removeprefix("--requirements=") for option in selection]
    assert "==" in require_wheels(
        python, platform, f"--constraints={home.lock.as_uri()}", *selection
    )
