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
    data = ["deploy.c"],
    deps = [
        ":examples",
        "//tools:everything",
    ],
)

folder_contents()
