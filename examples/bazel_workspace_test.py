"""Builds the example workspace as its user would, in each way that docs/bazel.md claims."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tflower
from build_tools import bazel, offline, repository

NEWEST_BAZEL = "9.0.0"
OF_THE_OUTER_BAZEL = ("PYTHON", "RUNFILES_", "TEST_", "XML_")


class Workspace:
    """The example, inside a copy of the repository."""

    def __init__(self, scratch):
        self.scratch = scratch
        self.checkout = repository.copy_to(scratch / "tflower")
        self.folder = self.checkout / "examples" / "bazel_workspace"

    def edit(self, name, old, new):
        text = (self.folder / name).read_text()
        assert old in text
        (self.folder / name).write_text(text.replace(old, new))

    def test(self, version, has_modules, *targets, **variables):
        command, stand_ins = bazel.installed(version), self.scratch / "stand_ins"
        if has_modules:
            (self.folder / "WORKSPACE").unlink()
            options = offline.module_options(stand_ins, Path(command[0]))
        else:
            (self.folder / "MODULE.bazel").unlink()
            options = offline.workspace_options(stand_ins)
        command += [
            "--batch",
            "--nohome_rc",
            f"--output_base={self.scratch / 'output'}",
            # For a run this short, Java's optimizing compiler costs more than it saves.
            "--host_jvm_args=-XX:TieredStopAtLevel=1",
            "--host_jvm_args=-XX:+UseSerialGC",
        ]
        options += ["--jobs=1", "--nozip_undeclared_test_outputs", "--test_output=errors"]
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(OF_THE_OUTER_BAZEL)}
        subprocess.run(
            [*command, "test", *options, *targets],
            cwd=self.folder,
            env=inherited | variables,
            check=True,
        )

    def log(self, test):
        return (self.folder / "bazel-testlogs" / test / "test.log").read_text()

    def assert_has_a_conformance_table(self):
        outputs = self.folder / "bazel-testlogs/conformance/test.outputs"
        cases = json.loads((outputs / "conformance.json").read_text())
        assert {case["verdict"] for case in cases} == {"passed", "refused"}
        assert (
            "tfl.softmax: NotImplementedError: the NPU lacks"
            in (outputs / "conformance.md").read_text()
        )
        assert "| tflite/reductions " in self.log("conformance")


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path)


@pytest.mark.parametrize(
    ("version", "has_modules"), [(None, False), (NEWEST_BAZEL, True)], ids=["workspace", "module"]
)
def test_everything_in_the_users_environment(workspace, version, has_modules):
    workspace.edit(
        "MODULE.bazel" if has_modules else "WORKSPACE",
        'requirements = "//:requirements.txt"',
        f"interpreter = {json.dumps(sys.executable)}",
    )
    workspace.test(version or bazel.pinned_version(), has_modules, "//...")

    workspace.assert_has_a_conformance_table()
    log = workspace.log("e2e_tests")
    assert "dense_test.py --reference_backend=tf --target_backends=cpu,npu: passed" in log
    assert "--target_backends=npu: a known failure: The NPU cannot sort yet." in log
    built = workspace.folder / "bazel-bin"
    values = tflower.load(built / "brightness_file.tflower")(np.eye(3, dtype="f"))
    np.testing.assert_allclose(values, [0.299, 0.587, 0.114], rtol=1e-6)
    assert "brightness_run_sized" in (built / "brightness.h").read_text()
    # Without its registry, Bazel 9 has no rules for C.
    assert has_modules or workspace.log("brightness_test")


def test_an_environment_from_the_lock_file_and_tflower_from_git(workspace):
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init"], ["add", "."], [*author, "commit", "-mTest"], ["rev-parse", "HEAD"]):
        commit = subprocess.check_output(["git", *arguments], cwd=workspace.checkout, text=True)
    workspace.edit("MODULE.bazel", "local_path_override", "git_override")
    remote = f'remote = "{workspace.checkout.as_uri()}", commit = "{commit.strip()}"'
    workspace.edit("MODULE.bazel", 'path = "../.."', remote)
    # Installing TensorFlow would take three times as long as the rest.
    workspace.edit("MODULE.bazel", "python.environment(", "python.environment(extras = [], ")
    one_case = "--test_arg=tflite/reductions:*test_softmax0"
    workspace.test(bazel.pinned_version(), True, "//:conformance", one_case, PYTHON=sys.executable)

    assert "| tflite/reductions " in workspace.log("conformance")
    lock = (repository.ROOT / "build_tools/requirements.lock").read_text()
    (metadata,) = workspace.scratch.glob("output/external/*/environment/lib/*/*/numpy-*.dist-info")
    assert metadata.stem.replace("-", "==") in lock
