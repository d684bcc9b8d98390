load("//build_tools:python.bzl", "filecheck_tests", "folder_contents", "python_library")

python_library(
    name = "core",
    visibility = ["//:compiler_users"],
    deps = [
        "//compiler/tflower_compiler/expr",
        "//compiler/tflower_compiler/ir",
        "//runtime/tflower_runtime",
    ],
)

filecheck_tests()

folder_contents()
