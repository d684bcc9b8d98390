load("//build_tools:python.bzl", "folder_contents", "python_library", "python_tests")

python_library(
    name = "tflower",
    visibility = ["//:tflower_users"],
    deps = [
        "//compiler/tflower_compiler",
        "//compiler/tflower_compiler/core",
        "//compiler/tflower_compiler/cpu",
        "//compiler/tflower_compiler/ir",
        "//compiler/tflower_compiler/loops",
        "//compiler/tflower_compiler/stablehlo",
        "//compiler/tflower_compiler/stablehlo/hlo",
        "//compiler/tflower_compiler/tosa",
        "//integrations/tensorflow/tflower_tf",
        "//integrations/tensorflow/tflower_tf/lowerings",
        "//integrations/tflite/tflower_tflite",
        "//runtime/tflower_runtime",
    ],
)

python_tests(
    data = glob(["testdata/*"]),
    per_file = True,
    deps = [
        ":tflower",
        "//integrations/tflite/tflower_tflite/format",
        "//runtime/tflower_runtime/vulkan",
    ],
)

folder_contents()
