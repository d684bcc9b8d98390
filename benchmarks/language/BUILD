load("//build_tools:python.bzl", "folder_contents", "python_library")

python_library(
    name = "language",
    visibility = ["//benchmarks:__pkg__"],
    deps = [
        "//benchmarks",
        "//build_tools:environment",
        "//examples",
        "//integrations/tflite/tflower_tflite/format",
        "//tflower",
    ],
)

folder_contents()
