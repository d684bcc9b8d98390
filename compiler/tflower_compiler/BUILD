load("//build_tools:python.bzl", "folder_contents", "python_library")

python_library(
    name = "tflower_compiler",
    visibility = ["//:compiler_users"],
)

folder_contents()
