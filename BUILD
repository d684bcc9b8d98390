load("//build_tools:python.bzl", "folder_contents", "python_library")

# Imports point one way: tools -> tflower -> integrations -> compiler -> runtime. A library is
# visible to its own layer's group, which holds that layer and those that may import it.

package_group(
    name = "tools_users",
    packages = [
        "//bazel",
        "//benchmarks/...",
        "//e2e/...",
        "//examples/...",
        "//fuzz/...",
        "//tools/...",
    ],
)

package_group(
    name = "tflower_users",
    includes = [":tools_users"],
    packages = ["//tflower/..."],
)

package_group(
    name = "integration_users",
    includes = [":tflower_users"],
    packages = ["//integrations/..."],
)

package_group(
    name = "compiler_users",
    includes = [":integration_users"],
    packages = ["//compiler/..."],
)

package_group(
    name = "runtime_users",
    includes = [":compiler_users"],
    packages = ["//runtime/..."],
)

exports_files([
    ".bazelversion",
    "docs/coverage.md",
    "docs/ops.md",
])

python_library(
    name = "conftest",
    testonly = True,
    data = ["pyproject.toml"],
    visibility = ["//visibility:public"],
    deps = ["//build_tools:pytest_support"],
)

folder_contents()
