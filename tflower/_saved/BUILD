load("//build_tools:python.bzl", "folder_contents", "python_library")

python_library(
    name = "_saved",
    visibility = ["//tflower:__subpackages__"],
    deps = [
        "//compiler/tflower_compiler",
        "//compiler/tflower_compiler/core",
        "//compiler/tflower_compiler/ir",
        "//compiler/tflower_compiler/loops",
        "//integrations/tensorflow/tflower_tf",
        "//integrations/tensorflow/tflower_tf/lowerings",
        "//integrations/tflite/tflower_tflite",
        "//integrations/tflite/tflower_tflite/format",
        "//runtime/tflower_runtime",
        "//tflower/_staging",
    ],
)

folder_contents()
