load("//build_tools:python.bzl", "filecheck_tests", "folder_contents", "python_library", "python_tests")

exports_files(
    ["__main__.py"],
    visibility = ["//bazel:__pkg__"],
)

python_library(
    name = "tflower_tools",
    srcs = glob(
        ["*.py"],
        exclude = [
            "*_test.py",
            "conftest.py",
        ],
    ),
    data = ["report.html"],
    visibility = ["//:tools_users"],
    deps = [
        "//compiler/tflower_compiler",
        "//compiler/tflower_compiler/c",
        "//compiler/tflower_compiler/core",
        "//compiler/tflower_compiler/cpu",
        "//compiler/tflower_compiler/ir",
        "//compiler/tflower_compiler/micro",
        "//compiler/tflower_compiler/profiling",
        "//compiler/tflower_compiler/stablehlo",
        "//compiler/tflower_compiler/stablehlo/hlo",
        "//compiler/tflower_compiler/tosa",
        "//compiler/tflower_compiler/vulkan",
        "//integrations/tensorflow/tflower_tf",
        "//integrations/tensorflow/tflower_tf/host",
        "//integrations/tflite/tflower_tflite",
        "//integrations/tflite/tflower_tflite/format",
        "//runtime/tflower_runtime",
        "//runtime/tflower_runtime/vulkan",
        "//tflower",
    ],
)

python_tests(
    data = ["conftest.py"],
    deps = [
        ":tflower_tools",
        "//compiler/tflower_compiler/expr",
        "//compiler/tflower_compiler/tosa/ops",
        "//integrations/tflite/tflower_tflite/format",
    ],
)

filecheck_tests()

folder_contents()
