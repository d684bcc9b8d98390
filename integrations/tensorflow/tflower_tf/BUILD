load("//build_tools:python.bzl", "folder_contents", "python_library")

python_library(
    name = "tflower_tf",
    visibility = ["//:integration_users"],
    deps = [
        "//compiler/tflower_compiler/ir",
        "//compiler/tflower_compiler/stablehlo",
        "//integrations/tensorflow/tflower_tf/lowerings",
    ],
)

folder_contents()
