load("//build_tools:python.bzl", "folder_contents", "python_library", "python_tests")

# Bazel installs no package, so this library brings the list of entry points that pip would write.
python_library(
    name = "iree_backend",
    srcs = ["tflower_iree.py"],
    data = glob(["*.dist-info/*"]),
    imports = ["."],
    visibility = ["//visibility:public"],
)

python_tests(
    data = ["pyproject.toml"],
    deps = [
        ":iree_backend",
        "//tools:everything",
    ],
)

folder_contents()
