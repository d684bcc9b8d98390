load("//build_tools:python.bzl", "folder_contents", "python_library")

python_library(
    name = "format",
    visibility = ["//:integration_users"],
    deps = [
        "//compiler/tflower_compiler",
        "//compiler/tflower_compiler/ir",
        "//runtime/tflower_runtime",
    ],
)

folder_contents()
