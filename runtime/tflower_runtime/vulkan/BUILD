load("//build_tools:python.bzl", "folder_contents", "python_library", "python_tests")

python_library(
    name = "vulkan",
    visibility = ["//:runtime_users"],
    deps = ["//runtime/tflower_runtime"],
)

python_tests(deps = [":vulkan"])

folder_contents()
