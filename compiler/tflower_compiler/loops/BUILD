load("//build_tools:python.bzl", "folder_contents", "python_library", "python_tests")

python_library(
    name = "loops",
    visibility = ["//:compiler_users"],
    deps = [
        "//compiler/tflower_compiler/core",
        "//compiler/tflower_compiler/expr",
        "//compiler/tflower_compiler/ir",
        "//runtime/tflower_runtime",
    ],
)

python_tests(deps = [":loops"])

folder_contents()
