load("//build_tools:python.bzl", "folder_contents", "python_library")

python_library(
    name = "micro",
    visibility = ["//:compiler_users"],
    deps = [
        "//compiler/tflower_compiler/core",
        "//compiler/tflower_compiler/cpu",
        "//compiler/tflower_compiler/expr",
        "//compiler/tflower_compiler/ir",
        "//compiler/tflower_compiler/loops",
        "//runtime/tflower_runtime",
    ],
)

folder_contents()
