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
    srcs = glob(
        ["*_test.py"],
        exclude = ["microcontrollers_test.py"],
    ),
    data = glob(["cases/*.txt"]),
    deps = [
        ":fuzz",
        "//compiler/tflower_compiler/ir",
        "//compiler/tflower_compiler/loops",
        "//tools:everything",
    ],
)

python_tests(
    name = "microcontrollers_test",
    srcs = ["microcontrollers_test.py"],
    tags = ["extended"],
    deps = [
        ":fuzz",
        "//build_tools:boards",
        "//tools:everything",
    ],
)

folder_contents()
