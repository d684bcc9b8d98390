load("//build_tools:python.bzl", "folder_contents", "python_library")

python_library(
    name = "outside",
    visibility = ["//:compiler_users"],
    deps = [
        "//compiler/tflower_compiler/core",
        "//compiler/tflower_compiler/expr",
        "//compiler/tflower_compiler/ir",
        "//compiler/tflower_compiler/stablehlo",
        "//compiler/tflower_compiler/stablehlo/hlo",
        "//compiler/tflower_compiler/tosa",
        "//runtime/tflower_runtime",
    ],
)

folder_contents()
