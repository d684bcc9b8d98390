load("//build_tools:python.bzl", "folder_contents", "python_library", "python_tests")

python_library(
    name = "lowerings",
    visibility = ["//:integration_users"],
    deps = [
        "//compiler/tflower_compiler/core",
        "//compiler/tflower_compiler/expr",
        "//compiler/tflower_compiler/ir",
        "//compiler/tflower_compiler/stablehlo/hlo",
        "//compiler/tflower_compiler/tosa/ops",
        "//runtime/tflower_runtime",
    ],
)

python_tests(deps = ["//tools:everything"])

folder_contents()
