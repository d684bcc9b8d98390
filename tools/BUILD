load("//build_tools:python.bzl", "folder_contents", "python_library")

# Lets a test in any layer use the layers above it. Being testonly, it is closed to libraries.
python_library(
    name = "everything",
    testonly = True,
    srcs = [],
    visibility = ["//visibility:public"],
    deps = [
        "//tflower",
        "//tflower/litert",
        "//tflower/testing",
        "//tools/tflower_tools",
    ],
)

folder_contents()
