load("//build_tools:python.bzl", "folder_contents", "python_binary", "python_library")

# All that other workspaces may name, besides defs.bzl and python.bzl. See docs/bazel.md.
package(default_visibility = ["//visibility:public"])

# Python, for scripts that import tflower.
python_binary(
    name = "python",
    deps = [":testing"],
)

# The command.
python_binary(
    name = "tflower",
    main = "//tools/tflower_tools:__main__.py",
    deps = ["//tools/tflower_tools"],
)

# What the macros add to a test's `deps`.
python_library(
    name = "testing",
    srcs = [],
    deps = [
        "//tflower",
        "//tflower/litert",
        "//tflower/testing",
    ],
)

[
    config_setting(
        name = "linux_" + cpu,
        constraint_values = [
            "@platforms//cpu:" + cpu,
            "@platforms//os:linux",
        ],
    )
    for cpu in ("aarch64", "x86_64")
]

folder_contents()
