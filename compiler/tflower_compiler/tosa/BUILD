load("//build_tools:python.bzl", "filecheck_tests", "folder_contents", "python_library", "python_tests")

python_library(
    name = "tosa",
    visibility = ["//:compiler_users"],
    deps = [
        "//compiler/tflower_compiler/core",
        "//compiler/tflower_compiler/expr",
        "//compiler/tflower_compiler/ir",
        "//compiler/tflower_compiler/stablehlo",
        "//compiler/tflower_compiler/stablehlo/chlo",
        "//compiler/tflower_compiler/stablehlo/expand",
        "//compiler/tflower_compiler/stablehlo/hlo",
        "//compiler/tflower_compiler/tosa/from_stablehlo",
        "//compiler/tflower_compiler/tosa/ops",
        "//compiler/tflower_compiler/tosa/to_core",
        "//runtime/tflower_runtime",
    ],
)

python_tests(deps = ["//tools:everything"])

filecheck_tests()

folder_contents()
