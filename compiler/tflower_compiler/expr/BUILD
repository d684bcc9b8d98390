load("//build_tools:python.bzl", "folder_contents", "python_library")

python_library(
    name = "expr",
    visibility = ["//:compiler_users"],
)

folder_contents()
