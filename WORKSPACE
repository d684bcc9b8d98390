workspace(name = "tflower_repository")

load("//build_tools:python_environment.bzl", "python_environment")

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

python_environment(
    name = "python_environment",
    folder = ".venv",
)

register_toolchains("@python_environment//:toolchain")
