load("//build_tools:python.bzl", "folder_contents", "python_library")

python_library(
    name = "ops",
    visibility = ["//benchmarks:__pkg__"],
    deps = [
        "//benchmarks",
        "//integrations/tflite/tflower_tflite/format",
        "//tflower",
    ],
)

folder_contents()
