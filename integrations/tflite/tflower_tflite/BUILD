load("//build_tools:python.bzl", "folder_contents", "python_library")

python_library(
    name = "tflower_tflite",
    visibility = ["//:integration_users"],
    deps = [
        "//compiler/tflower_compiler",
        "//compiler/tflower_compiler/ir",
        "//integrations/tflite/tflower_tflite/format",
        "//runtime/tflower_runtime",
    ],
)

folder_contents()
