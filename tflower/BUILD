load("//build_tools:python.bzl", "folder_contents", "python_library", "python_tests")

python_library(
    name = "tflower",
    visibility = ["//:tflower_users"],
    deps = [
        "//compiler/tflower_compiler/ir",
        "//runtime/tflower_runtime",
        "//tflower/_loading",
        "//tflower/_module",
        "//tflower/_staging",
    ],
)

python_tests(
    data = glob(["testdata/*"]),
    deps = [
        ":tflower",
        "//integrations/tflite/tflower_tflite/format",
        "//runtime/tflower_runtime/vulkan",
        "//tflower/testing",
    ],
)

folder_contents()
