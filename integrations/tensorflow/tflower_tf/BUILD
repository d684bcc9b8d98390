load("//build_tools:python.bzl", "filecheck_tests", "folder_contents", "python_library", "python_tests")

python_library(
    name = "tflower_tf",
    visibility = ["//:integration_users"],
    deps = [
        "//compiler/tflower_compiler",
        "//compiler/tflower_compiler/ir",
        "//compiler/tflower_compiler/stablehlo",
        "//compiler/tflower_compiler/stablehlo/chlo",
        "//compiler/tflower_compiler/stablehlo/expand",
        "//compiler/tflower_compiler/stablehlo/hlo",
        "//integrations/tensorflow/tflower_tf/host",
        "//integrations/tensorflow/tflower_tf/lowerings",
        "//integrations/tensorflow/tflower_tf/readers",
        "//runtime/tflower_runtime",
    ],
)

python_tests(
    deps = [
        ":tflower_tf",
        "//tools:everything",
    ],
)

filecheck_tests()

folder_contents()
