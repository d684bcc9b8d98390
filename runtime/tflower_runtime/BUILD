load("//build_tools:python.bzl", "folder_contents", "python_library")

python_library(
    name = "tflower_runtime",
    data = ["thread_pool.ll"],
    visibility = ["//:runtime_users"],
)

folder_contents()
