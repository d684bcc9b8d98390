workspace(name = "tflower_repository")

load("//bazel:python.bzl", "tflower_python")

# Bazel's built-in rules load these three repositories, which it would otherwise download.
[
    local_repository(
        name = name,
        path = "build_tools/stand_ins/" + name,
    )
    for name in [
        "bazel_skylib",
        "rules_cc",
        "rules_python",
    ]
]

tflower_python(interpreter = ".venv/bin/python")
