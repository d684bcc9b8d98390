load("//build_tools:python.bzl", "folder_contents", "python_library")

python_library(
    name = "_loading",
    visibility = ["//tflower:__subpackages__"],
    deps = [
        "//compiler/tflower_compiler",
        "//compiler/tflower_compiler/ir",
        "//compiler/tflower_compiler/stablehlo",
        "//compiler/tflower_compiler/stablehlo/refine",
        "//compiler/tflower_compiler/tosa",
        "//integrations/tensorflow/tflower_tf",
        "//integrations/tensorflow/tflower_tf/lowerings",
        "//integrations/tflite/tflower_tflite",
        "//integrations/tflite/tflower_tflite/format",
        "//integrations/tflite/tflower_tflite/rewrites",
        "//runtime/tflower_runtime",
        "//tflower/_module",
        "//tflower/_saved",
        "//tflower/_staging",
    ],
)

folder_contents()
