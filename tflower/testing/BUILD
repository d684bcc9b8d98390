load("//build_tools:python.bzl", "folder_contents", "python_library", "python_tests")

python_library(
    name = "testing",
    visibility = ["//:tflower_users"],
    deps = [
        "//compiler/tflower_compiler",
        "//compiler/tflower_compiler/ir",
        "//compiler/tflower_compiler/outside",
        "//compiler/tflower_compiler/tosa",
        "//runtime/tflower_runtime",
        "//tflower",
    ],
)

python_tests(deps = [":testing"])

folder_contents()
