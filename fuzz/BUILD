load("//build_tools:python.bzl", "folder_contents", "python_library", "python_tests")

python_library(
    name = "fuzz",
    deps = [
        "//build_tools:pytest_support",
        "//compiler/tflower_compiler",
        "//compiler/tflower_compiler/cpu",
        "//compiler/tflower_compiler/vulkan",
        "//integrations/tflite/tflower_tflite",
        "//integrations/tflite/tflower_tflite/format",
        "//runtime/tflower_runtime",
        "//tflower",
        "//tools/tflower_tools",
    ],
)

python_tests(
    data = glob(["cases/*.txt"]),
    deps = [
        ":fuzz",
        "//compiler/tflower_compiler/ir",
        "//compiler/tflower_compiler/loops",
        "//tools:everything",
    ],
)

folder_contents()
