load("//build_tools:python.bzl", "folder_contents", "python_library")

python_library(
    name = "refine",
    visibility = ["//:compiler_users"],
    deps = [
        "//compiler/tflower_compiler/core",
        "//compiler/tflower_compiler/ir",
        "//compiler/tflower_compiler/stablehlo/chlo",
        "//compiler/tflower_compiler/stablehlo/expand",
        "//compiler/tflower_compiler/stablehlo/hlo",
        "//compiler/tflower_compiler/stablehlo/to_core",
        "//runtime/tflower_runtime",
    ],
)

folder_contents()
