load("//build_tools:python.bzl", "filecheck_tests", "folder_contents", "python_library", "python_tests")

python_library(
    name = "tflower_tools",
    visibility = ["//:tools_users"],
    deps = [
        "//compiler/tflower_compiler",
        "//compiler/tflower_compiler/ir",
        "//compiler/tflower_compiler/stablehlo",
        "//compiler/tflower_compiler/tosa",
        "//integrations/tensorflow/tflower_tf",
        "//integrations/tflite/tflower_tflite",
        "//tflower",
        "//tflower/testing",
    ],
)

python_tests(
    deps = [
        ":tflower_tools",
        "//integrations/tflite/tflower_tflite/format",
    ],
)

filecheck_tests()

folder_contents()
