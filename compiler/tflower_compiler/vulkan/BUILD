load("//build_tools:python.bzl", "filecheck_tests", "folder_contents", "python_library", "python_tests")

python_library(
    name = "vulkan",
    srcs = glob(
        ["*.py"],
        exclude = [
            "*_test.py",
            "conftest.py",
        ],
    ),
    visibility = ["//:compiler_users"],
    deps = [
        "//compiler/tflower_compiler/core",
        "//compiler/tflower_compiler/expr",
        "//compiler/tflower_compiler/ir",
        "//compiler/tflower_compiler/loops",
        "//runtime/tflower_runtime",
        "//runtime/tflower_runtime/vulkan",
    ],
)

python_tests(
    data = ["conftest.py"],
    deps = [
        ":vulkan",
        "//compiler/tflower_compiler",
        "//compiler/tflower_compiler/stablehlo",
        "//compiler/tflower_compiler/stablehlo/hlo",
    ],
)

filecheck_tests()

folder_contents()
