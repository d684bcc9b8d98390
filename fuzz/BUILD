load("//build_tools:python.bzl", "folder_contents", "python_library")

python_library(
    name = "fuzz",
    deps = [
        "//build_tools:pytest_support",
        "//compiler/tflower_compiler",
        "//compiler/tflower_compiler/cpu",
        "//compiler/tflower_compiler/vulkan",
        "//tflower",
        "//tflower/testing",
    ],
)

folder_contents()
