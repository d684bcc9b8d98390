load("//build_tools:python.bzl", "folder_contents", "python_library")

python_library(
    name = "host",
    visibility = ["//:integration_users"],
    deps = [
        "//compiler/tflower_compiler",
        "//compiler/tflower_compiler/ir",
        "//compiler/tflower_compiler/stablehlo/hlo",
        "//integrations/tensorflow/tflower_tf/lowerings",
        "//runtime/tflower_runtime",
    ],
)

folder_contents()
