load("//build_tools:python.bzl", "folder_contents", "python_library")

python_library(
    name = "benchmarks",
    deps = [
        "//compiler/tflower_compiler/ir",
        "//integrations/tensorflow/tflower_tf",
        "//runtime/tflower_runtime/vulkan",
        "//tflower",
        "//tools/tflower_tools",
    ],
)

folder_contents()
