load("//build_tools:python.bzl", "filecheck_tests", "folder_contents", "python_library", "python_tests")

python_library(
    name = "stablehlo",
    visibility = ["//:compiler_users"],
    deps = [
        "//compiler/tflower_compiler/core",
        "//compiler/tflower_compiler/expr",
        "//compiler/tflower_compiler/ir",
        "//compiler/tflower_compiler/stablehlo/chlo",
        "//compiler/tflower_compiler/stablehlo/expand",
        "//compiler/tflower_compiler/stablehlo/from_tosa",
        "//compiler/tflower_compiler/stablehlo/hlo",
        "//compiler/tflower_compiler/stablehlo/refine",
        "//compiler/tflower_compiler/stablehlo/to_core",
        "//runtime/tflower_runtime",
    ],
)

python_tests(
    deps = [
        ":stablehlo",
        "//compiler/tflower_compiler",
    ],
)

filecheck_tests()

folder_contents()
