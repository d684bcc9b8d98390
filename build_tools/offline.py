"""Lets Bazel build another workspace without the repositories that it would download.

Its built-in rules load them, although nothing of tflower's uses more than `cc_library`.
"""

import re
import shutil
import zipfile
from pathlib import Path

__all__ = ["module_options", "workspace_options"]

# Resolved, since to Bazel they are other repositories, and so not beside its link to this file.
_STAND_INS = Path(__file__).resolve().with_name("stand_ins")
_NO_DOWNLOADS = "--repository_disable_download"

# Bazel carries a copy of `platforms`, but not its description as a module.
_PLATFORMS = """
bazel_dep(name = "rules_license")
use_repo(use_extension("//host:extension.bzl", "host_platform"), "host_platform")
"""

# Bazel 9 has no rules for C of its own to forward to, so these only build the files that they name.
_GROUPS_FOR_C = """
def cc_library(name, srcs = [], hdrs = [], deps = [], **_):
    native.filegroup(name = name, srcs = srcs + hdrs + deps)

cc_test = cc_library
"""
_SHELL = """
def sh_binary(name, srcs):
    native.filegroup(name = name, srcs = srcs)
"""


def workspace_options(folder: Path) -> list[str]:
    """The options for a build from WORKSPACE. They refer to files that this writes to `folder`."""
    shutil.copytree(_STAND_INS, folder)
    names = ("bazel_skylib", "rules_cc", "rules_python")
    overrides = [f"--override_repository={name}={folder / name}" for name in names]
    return ["--noenable_bzlmod", _NO_DOWNLOADS, *overrides]


def module_options(folder: Path, bazel: Path) -> list[str]:
    """The same for MODULE.bazel. A module that has no stand-in is empty."""
    shutil.copytree(_STAND_INS, folder)
    with zipfile.ZipFile(bazel) as archive:
        built_in = archive.read("embedded_tools/MODULE.bazel").decode()
        archive.extractall(folder, [n for n in archive.namelist() if n.startswith("platforms/")])
    if "rules_shell" in built_in:
        (folder / "rules_cc/cc/defs.bzl").write_text(_GROUPS_FOR_C)
        (folder / "rules_shell/shell").mkdir(parents=True)
        (folder / "rules_shell/shell/BUILD").touch()
        (folder / "rules_shell/shell/sh_binary.bzl").write_text(_SHELL)
    (registry := folder / "registry").mkdir()
    options = [_NO_DOWNLOADS, f"--registry={registry.as_uri()}", "--lockfile_mode=off"]
    options.append("--noenable_workspace")
    # One with `repo_name = None` is only a bound on its version, should another module need it.
    for name in re.findall(r'bazel_dep\(name = "([^"]+)"(?!.*None)', built_in):
        (folder / name).mkdir(exist_ok=True)
        text = f'module(name = "{name}")\n' + (_PLATFORMS if name == "platforms" else "")
        (folder / name / "MODULE.bazel").write_text(text)
        options.append(f"--override_module={name}={folder / name}")
    return options
