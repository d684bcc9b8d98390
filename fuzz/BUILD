load("//build_tools:python.bzl", "folder_contents", "python_library")

python_library(
    name = "fuzz",
    deps = ["//tflower/testing"],
)

folder_contents()
