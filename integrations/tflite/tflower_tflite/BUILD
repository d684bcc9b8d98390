load("//build_tools:python.bzl", "filecheck_tests", "folder_contents", "python_library", "python_tests")

python_library(
    name = "tflower_tflite",
    visibility = ["//:integration_users"],
    deps = [
        "//compiler/tflower_compiler",
        "//compiler/tflower_compiler/ir",
        "//compiler/tflower_compiler/stablehlo/hlo",
        "//compiler/tflower_compiler/tosa",
        "//compiler/tflower_compiler/tosa/ops",
        "//integrations/tensorflow/tflower_tf",
        "//integrations/tensorflow/tflower_tf/host",
        "//integrations/tensorflow/tflower_tf/lowerings",
        "//integrations/tflite/tflower_tflite/format",
        "//integrations/tflite/tflower_tflite/general",
        "//integrations/tflite/tflower_tflite/lowerings",
        "//integrations/tflite/tflower_tflite/rewrites",
        "//runtime/tflower_runtime",
    ],
)

python_tests(deps = ["//tools:everything"])

filecheck_tests()

folder_contents()
