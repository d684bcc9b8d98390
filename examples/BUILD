load("//build_tools:python.bzl", "folder_contents", "python_library", "python_tests")

python_library(
    name = "examples",
    visibility = ["//e2e:__pkg__"],
    deps = ["//tflower"],
)

python_tests(deps = [":examples"])

folder_contents()
