load("//build_tools:python.bzl", "folder_contents", "python_library", "python_tests")

python_library(
    name = "tflower_runtime",
    data = glob(["*.ll"]),
    visibility = ["//:runtime_users"],
)

python_tests(deps = ["//tools:everything"])

folder_contents()
