load("//build_tools:python.bzl", "folder_contents", "python_library", "python_tests")

python_library(
    name = "benchmarks",
    visibility = ["//benchmarks:__subpackages__"],
    deps = [
        "//build_tools:boards",
        "//compiler/tflower_compiler",
        "//compiler/tflower_compiler/core",
        "//compiler/tflower_compiler/cpu",
        "//compiler/tflower_compiler/ir",
        "//compiler/tflower_compiler/loops",
        "//compiler/tflower_compiler/profiling",
        "//compiler/tflower_compiler/vulkan",
        "//integrations/tensorflow/tflower_tf",
        "//integrations/tflite/tflower_tflite",
        "//integrations/tflite/tflower_tflite/format",
        "//runtime/tflower_runtime",
        "//runtime/tflower_runtime/vulkan",
        "//tflower",
        "//tflower/litert",
        "//tools/tflower_tools",
    ],
)

python_tests(
    deps = [
        ":benchmarks",
        "//benchmarks/language",
        "//benchmarks/ops",
    ],
)

folder_contents()
