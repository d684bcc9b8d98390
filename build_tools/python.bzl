"""The macros that BUILD files are written in. See docs/development.md."""

load(":json_file.bzl", "json_file")
load(":python_rules.bzl", "venv_binary", "venv_library", "venv_test")

visibility("//...")

# The folders that hold top-level packages, besides the repository's root.
_IMPORT_ROOTS = ["compiler", "integrations/tensorflow", "integrations/tflite", "runtime", "tools"]

# A test with one of these tags is left out of `bazel test //...`.
_NOT_IN_DEFAULT_RUN = ["enormous", "extended", "failing"]

_TEST_VARIABLES = {
    # A test must compile what it runs.
    "MESA_SHADER_CACHE_DISABLE": "true",
    "TFLOWER_CACHE": "off",
    # Bazel already runs one test on each core.
    "OPENBLAS_NUM_THREADS": "1",
    "TF_CPP_MIN_LOG_LEVEL": "2",
    # oneDNN's results depend on the CPU, which a reference's must not.
    "TF_ENABLE_ONEDNN_OPTS": "0",
}

def _imports():
    """The path from the current folder up to its import root, if that is not the repository's."""
    package = native.package_name()
    return [
        "/".join([".."] * package.removeprefix(root).count("/")) or "."
        for root in _IMPORT_ROOTS
        if (package + "/").startswith(root + "/")
    ]

def file_stem(path):
    """A file's name without its folder and its `.py`."""
    return path.replace(":", "/").rpartition("/")[2].removesuffix(".py")

def python_library(name, srcs = None, imports = [], **attributes):
    """A library, by default of all the folder's Python files that are not tests."""
    if srcs == None:
        srcs = native.glob(["*.py"], exclude = ["*_test.py"])
    venv_library(name = name, srcs = srcs, imports = imports + _imports(), **attributes)

def python_binary(name, **attributes):
    """A program that runs `main`."""
    venv_binary(name = name, **attributes)

def python_test(name, data = [], env = {}, tags = [], **attributes):
    """A test that runs `main`, again when a lock file changes, and whose tags choose its runs."""
    in_default_run = not any([tag in _NOT_IN_DEFAULT_RUN for tag in tags])
    venv_test(
        name = name,
        data = data + [Label("//build_tools:lock_files")],
        env = _TEST_VARIABLES | env,
        tags = tags if in_default_run or "manual" in tags else tags + ["manual"],
        **attributes
    )

def _pytest(name, files, deps, args = [], data = [], size = "medium", **attributes):
    if not files:
        fail("{}: no test files in //{}".format(name, native.package_name()))
    python_files = [file for file in files if file.endswith(".py")]
    python_test(
        name = name,
        main = "//build_tools:pytest_main.py",
        srcs = python_files,
        args = args + ["$(rootpath {})".format(file) for file in files],
        data = data + [file for file in files if file not in python_files],
        deps = deps + ["//:conftest"],
        imports = _imports(),
        size = size,
        **attributes
    )

def python_tests(name = "tests", srcs = None, deps = [], per_file = False, **attributes):
    """Runs pytest, by default on all the folder's `*_test.py` files.

    Args:
      name: The target's name; with `per_file`, the name of the suite of them all.
      srcs: The test files.
      deps: The libraries that they import.
      per_file: Whether each file gets a target of its own, named after it.
      **attributes: Those of a test, such as `data`, `size` and `tags`.
    """
    if srcs == None:
        srcs = native.glob(["*_test.py"])
    if per_file:
        for src in srcs:
            _pytest(file_stem(src), [src], deps, **attributes)
        native.test_suite(name = name, tests = [file_stem(src) for src in srcs], tags = ["manual"])
    else:
        _pytest(name, srcs, deps, **attributes)

def filecheck_tests(name = "filecheck_tests", **attributes):
    """Runs the `// RUN:` lines of the `.mlir` files under `test/`."""
    _pytest(name, native.glob(["test/**/*.mlir"]), ["//tools:everything"], **attributes)

def folder_contents(name = "contents"):
    """Groups every file in and below this folder, with a list of those that its tests use.

    It sees only the targets above it, so it comes last in a BUILD file.
    """
    tested = {
        label.removeprefix(":"): None
        for target in native.existing_rules().values()
        if target["kind"] == "venv_test"
        for label in list(target["srcs"]) + list(target["data"])
    }
    json_file(name = "tested_files", value = list(tested))
    files = native.glob(["**"], exclude = [".*/**", "**/.*/**", "**/__pycache__/**", "dist/**"])
    prefix = "//{}/".format(native.package_name()) if native.package_name() else "//"
    below = native.subpackages(include = ["**"], allow_empty = True)
    native.filegroup(
        name = name,
        srcs = files + [":tested_files"] + ["{}{}:{}".format(prefix, path, name) for path in below],
        visibility = ["//visibility:public"],
    )
