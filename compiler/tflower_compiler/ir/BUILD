load("//build_tools:python.bzl", "folder_contents", "python_library", "python_tests")

python_library(
    name = "ir",
    data = ["definitions.txt"],
    visibility = ["//:compiler_users"],
    deps = [
        "//compiler/tflower_compiler/expr",
        "//runtime/tflower_runtime",
    ],
)

python_tests(
    deps = [
        ":ir",
        "//compiler/tflower_compiler/stablehlo/hlo",
    ],
)

folder_contents()
