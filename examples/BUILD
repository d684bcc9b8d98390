load("//build_tools:python.bzl", "folder_contents", "python_library", "python_tests")

python_library(
    name = "examples",
    visibility = [
        "//benchmarks/language:__pkg__",
        "//e2e:__pkg__",
    ],
    deps = [
        "//tflower",
        "//tflower/testing",
    ],
)

python_tests(
    srcs = glob(
        ["*_test.py"],
        exclude = ["bazel_workspace_test.py"],
    ),
    data = ["deploy.c"],
    deps = [
        ":examples",
        "//tools:everything",
    ],
)

# It installs two versions of Bazel into the user's cache, which then start sandboxes of their own.
python_tests(
    name = "bazel_workspace_test",
    size = "large",
    srcs = ["bazel_workspace_test.py"],
    data = glob(["bazel_workspace/**"]) + [
        "//:.bazelversion",
        "//:contents",
        "@rules_cc//cc:defs.bzl",
    ],
    env_inherit = [
        "HOME",
        "XDG_CACHE_HOME",
    ],
    tags = [
        "extended",
        "no-sandbox",
    ],
    deps = [
        "//build_tools",
        "//tflower",
    ],
)

folder_contents()
