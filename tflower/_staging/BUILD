load("//build_tools:python.bzl", "folder_contents", "python_library", "python_tests")

python_library(
    name = "_staging",
    visibility = ["//tflower:__subpackages__"],
    deps = [
        "//compiler/tflower_compiler",
        "//compiler/tflower_compiler/core",
        "//compiler/tflower_compiler/cpu",
        "//compiler/tflower_compiler/expr",
        "//compiler/tflower_compiler/ir",
        "//compiler/tflower_compiler/loops",
        "//compiler/tflower_compiler/stablehlo/hlo",
        "//runtime/tflower_runtime",
    ],
)

python_tests(deps = ["//tflower"])

folder_contents()
