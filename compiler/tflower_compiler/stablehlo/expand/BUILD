load("//build_tools:python.bzl", "folder_contents", "python_library", "python_tests")

python_library(
    name = "expand",
    visibility = ["//:compiler_users"],
    deps = [
        "//compiler/tflower_compiler/core",
        "//compiler/tflower_compiler/expr",
        "//compiler/tflower_compiler/ir",
        "//compiler/tflower_compiler/stablehlo/chlo",
        "//compiler/tflower_compiler/stablehlo/hlo",
        "//compiler/tflower_compiler/stablehlo/to_core",
        "//runtime/tflower_runtime",
    ],
)

python_tests(
    deps = [
        ":expand",
        "//compiler/tflower_compiler",
        "//compiler/tflower_compiler/stablehlo",
    ],
)

folder_contents()
