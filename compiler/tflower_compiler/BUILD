load("//build_tools:python.bzl", "filecheck_tests", "folder_contents", "python_library", "python_tests")

python_library(
    name = "tflower_compiler",
    visibility = ["//:compiler_users"],
    deps = [
        "//compiler/tflower_compiler/core",
        "//compiler/tflower_compiler/cpu",
        "//compiler/tflower_compiler/ir",
        "//compiler/tflower_compiler/layers",
        "//compiler/tflower_compiler/loops",
        "//compiler/tflower_compiler/outside",
        "//compiler/tflower_compiler/stablehlo",
        "//compiler/tflower_compiler/stablehlo/expand",
        "//compiler/tflower_compiler/stablehlo/from_tosa",
        "//compiler/tflower_compiler/stablehlo/refine",
        "//compiler/tflower_compiler/stablehlo/to_core",
        "//compiler/tflower_compiler/tosa",
        "//compiler/tflower_compiler/tosa/to_core",
        "//compiler/tflower_compiler/vulkan",
        "//runtime/tflower_runtime",
    ],
)

python_tests(
    deps = [
        ":tflower_compiler",
        "//compiler/tflower_compiler/expr",
        "//compiler/tflower_compiler/stablehlo/hlo",
    ],
)

filecheck_tests()

folder_contents()
