"""Makes a virtual environment Bazel's Python toolchain."""

_BUILD = """\
load("@bazel_tools//tools/python:toolchain.bzl", "py_runtime_pair")

py_runtime(
    name = "runtime",
    interpreter_path = {interpreter},
    python_version = "PY3",
    stub_shebang = {shebang},
)

py_runtime_pair(
    name = "runtimes",
    py3_runtime = ":runtime",
)

toolchain(
    name = "toolchain",
    toolchain = ":runtimes",
    toolchain_type = "@bazel_tools//tools/python:toolchain_type",
)
"""

def _python_environment(context):
    interpreter = "{}/{}/bin/python".format(context.workspace_root, context.attr.folder)

    # A plain shebang cannot hold a path with spaces.
    shebang = '#!/usr/bin/env -S "{}"'.format(interpreter)
    context.file("BUILD", _BUILD.format(interpreter = repr(interpreter), shebang = repr(shebang)))

python_environment = repository_rule(
    implementation = _python_environment,
    attrs = {"folder": attr.string(doc = "The environment, relative to the workspace.")},
    local = True,
)
