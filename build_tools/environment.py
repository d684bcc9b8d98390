"""Sets up the virtual environments from the lock files.

This runs before anything is installed, so it imports only the standard library.
"""

import argparse
import hashlib
import os
import subprocess
import sys
import tempfile
import venv
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PYTHON_MINORS = range(11, 15)
"""The releases of Python 3 that the lock files have wheels for."""


@dataclass(frozen=True)
class Environment:
    """A virtual environment, and the lock file that pins whatever goes into it."""

    folder: Path
    lock: Path

    @property
    def python(self) -> Path:
        return self.folder / "bin" / "python"


MAIN = Environment(ROOT / ".venv", ROOT / "build_tools" / "requirements.lock")
TOSA = Environment(ROOT / ".venv-tosa", ROOT / "build_tools" / "tosa_requirements.lock")
QUANTIZER = Environment(
    ROOT / ".venv-quantizer", ROOT / "build_tools" / "quantizer_requirements.lock"
)

# What can be installed: the environment, and the arguments that select it from pyproject.toml.
PARTS = {
    "tflower": (MAIN, ["--requirements=pyproject.toml", "--all-extras"]),
    "development": (MAIN, ["--group=development"]),
    "conda": (MAIN, ["--group=conda"]),
    "benchmark": (MAIN, ["--group=benchmark"]),
    "language": (MAIN, ["--group=language"]),
    "quantizer": (QUANTIZER, ["--group=quantizer"]),
    "tosa": (TOSA, ["--group=tosa"]),
}

# uv locks a release by the metadata of one wheel, but TensorFlow's for Python 3.14 has its own.
_LOCK_OVERRIDES = """
h5py>=3.11,<3.15; python_version < '3.14'
h5py>=3.15.1,<3.16; python_version >= '3.14'
"""


def run_uv(*arguments: str, home: Environment = MAIN, folder: Path = ROOT) -> None:
    """Runs the locked version of uv in `folder`. It lives in the environment `home`."""
    uv = home.folder / "bin" / "uv"
    if not uv.exists():
        venv.create(home.folder, symlinks=True, with_pip=True)
        pin = next(line for line in MAIN.lock.read_text().splitlines() if line.startswith("uv=="))
        subprocess.run([home.python, "-m", "pip", "install", "--quiet", pin], check=True)
    # For the one package that is built from its source.
    cmake = {"SKBUILD_CMAKE_DEFINE": f"CMAKE_PROJECT_INCLUDE={ROOT}/build_tools/llama_cpp.cmake"}
    subprocess.run([uv, *arguments], cwd=folder, env=os.environ | cmake, check=True)


def _install_arguments(environment: Environment) -> list[str]:
    return [
        "pip",
        "install",
        "--quiet",
        # Bazel's sandbox cannot write bytecode, and TensorFlow imports five times slower without.
        "--compile-bytecode",
        f"--python={environment.python}",
        # A URL, because uv splits this option at spaces.
        f"--constraints={environment.lock.as_uri()}",
    ]


def install(part: str) -> None:
    """Adds one of PARTS to its environment, unless it is there and current."""
    environment, selection = PARTS[part]
    recipe = environment.lock.read_bytes() + (ROOT / "pyproject.toml").read_bytes()
    digest = hashlib.sha256(recipe).hexdigest()
    stamp = environment.folder / f".installed-{part}"
    if stamp.exists() and stamp.read_text() == digest:
        return
    print(f"Installing the {part} packages into {environment.folder.name}", file=sys.stderr)
    if not environment.python.exists():
        venv.create(environment.folder, symlinks=True)
    run_uv(*_install_arguments(environment), *selection)
    stamp.write_text(digest)


def create(folder: Path, extras: list[str], requirements: Path | None) -> None:
    """Makes an environment for another workspace, and writes nothing into this one."""
    environment = Environment(folder.absolute(), MAIN.lock)
    files = [ROOT / "pyproject.toml", *([requirements.absolute()] if requirements else [])]
    run_uv(
        *_install_arguments(environment),
        *(f"--requirements={file}" for file in files),
        *(f"--extra={extra}" for extra in extras),
        home=environment,
        # A path in the user's requirements is relative to their file.
        folder=files[-1].parent,
    )


def update_locks() -> None:
    """Brings the lock files in line with pyproject.toml, keeping the pins that still fit."""
    groups = ["--group=development", "--group=benchmark", "--group=language"]
    selections = {
        MAIN: ["pyproject.toml", "--all-extras", *groups],
        QUANTIZER: ["--group=quantizer"],
        TOSA: ["--group=tosa"],
    }
    options = ["--quiet", "--universal", "--python-version=3.11", "--no-header", "--no-annotate"]
    with tempfile.NamedTemporaryFile("w", suffix=".txt") as overrides:
        print(_LOCK_OVERRIDES, file=overrides, flush=True)
        options.append(f"--overrides={Path(overrides.name).as_uri()}")
        for environment, selection in selections.items():
            run_uv("pip", "compile", *options, *selection, f"--output-file={environment.lock}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Sets up the virtual environments.")
    commands = parser.add_subparsers(dest="command", required=True)
    installer = commands.add_parser("install", help="install packages from the lock files")
    installer.add_argument("parts", nargs="+", choices=PARTS)
    creator = commands.add_parser("create", help="make an environment for another workspace")
    creator.add_argument("folder", type=Path)
    creator.add_argument("--extra", action="append", default=[], help="one of tflower's extras")
    creator.add_argument("--requirements", type=Path, help="a file of further packages")
    commands.add_parser("lock", help="update the lock files after a change to pyproject.toml")
    arguments = parser.parse_args()
    if sys.version_info[1] not in PYTHON_MINORS:
        releases = f"3.{PYTHON_MINORS[0]} to 3.{PYTHON_MINORS[-1]}"
        sys.exit(f"The scripts need Python {releases}: set PYTHON to such an interpreter.")
    if sys.platform != "linux":
        sys.exit("The scripts need Linux. On other systems, install tflower with: pip install .")
    try:
        if arguments.command == "lock":
            update_locks()
        elif arguments.command == "create":
            create(arguments.folder, arguments.extra, arguments.requirements)
        else:
            for part in arguments.parts:
                install(part)
    except subprocess.CalledProcessError:
        sys.exit("The set-up failed: see the installer's message above.")


if __name__ == "__main__":
    main()
