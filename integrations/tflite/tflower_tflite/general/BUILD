load("//build_tools:python.bzl", "folder_contents", "python_library")

python_library(
    name = "general",
    visibility = ["//:integration_users"],
    deps = [
        "//compiler/tflower_compiler/core",
        "//compiler/tflower_compiler/expr",
        "//compiler/tflower_compiler/ir",
        "//compiler/tflower_compiler/stablehlo/expand",
        "//compiler/tflower_compiler/stablehlo/hlo",
        "//compiler/tflower_compiler/tosa/ops",
        "//integrations/tensorflow/tflower_tf/lowerings",
        "//integrations/tflite/tflower_tflite/lowerings",
        "//runtime/tflower_runtime",
    ],
)

folder_contents()
