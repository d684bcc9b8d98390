load("//build_tools:python.bzl", "folder_contents", "python_library")

python_library(
    name = "tosa",
    visibility = ["//:compiler_users"],
    deps = [
        "//compiler/tflower_compiler/core",
        "//compiler/tflower_compiler/ir",
        "//compiler/tflower_compiler/tosa/ops",
        "//compiler/tflower_compiler/tosa/to_core",
    ],
)

folder_contents()
