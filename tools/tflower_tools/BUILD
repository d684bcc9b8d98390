load("//build_tools:python.bzl", "folder_contents", "python_library")

python_library(
    name = "tflower_tools",
    visibility = ["//:tools_users"],
    deps = [
        "//compiler/tflower_compiler",
        "//compiler/tflower_compiler/ir",
        "//integrations/tensorflow/tflower_tf",
        "//tflower",
        "//tflower/testing",
    ],
)

folder_contents()
