load(":python.bzl", "folder_contents", "python_binary", "python_library", "python_tests")

exports_files([
    "batch_main.py",
    "pytest_main.py",
])

filegroup(
    name = "lock_files",
    srcs = glob(["*.lock"]),
    visibility = ["//visibility:public"],
)

python_library(
    name = "build_tools",
    visibility = ["//examples:__pkg__"],
)

python_library(
    name = "boards",
    srcs = [
        "__init__.py",
        "boards.py",
        "micro_arenas.py",
    ],
    data = ["firmware.c"],
    visibility = [
        "//benchmarks:__pkg__",
        "//compiler/tflower_compiler/c:__pkg__",
        "//fuzz:__pkg__",
    ],
)

python_library(
    name = "environment",
    srcs = [
        "__init__.py",
        "environment.py",
    ],
    visibility = ["//benchmarks/language:__pkg__"],
)

python_library(
    name = "pytest_support",
    srcs = [
        "__init__.py",
        "conda.py",
        "filecheck_runner.py",
        "lavapipe.py",
    ],
    visibility = [
        "//:__pkg__",
        "//fuzz:__pkg__",
    ],
)

python_binary(
    name = "update_coverage",
    data = ["//e2e:coverage"],
    main = "coverage_table.py",
)

python_binary(
    name = "update_definitions",
    testonly = True,
    main = "op_definitions.py",
    deps = [
        ":build_tools",
        "//tools:everything",
    ],
)

python_binary(
    name = "update_ops",
    testonly = True,
    main = "op_tables.py",
    deps = [
        ":build_tools",
        "//tools:everything",
    ],
)

python_tests(
    srcs = [
        "batch_main_test.py",
        "filecheck_runner_test.py",
        "results_test.py",
    ],
    deps = [
        ":build_tools",
        "//tools:everything",
    ],
)

python_tests(
    name = "coverage_table_test",
    srcs = ["coverage_table_test.py"],
    data = [
        "//:docs/coverage.md",
        "//e2e:coverage",
    ],
    deps = [":build_tools"],
)

python_tests(
    name = "op_tables_test",
    srcs = ["op_tables_test.py"],
    data = ["//:docs/ops.md"],
    deps = [
        ":build_tools",
        "//e2e:tensorflow_cases",
        "//tools:everything",
    ],
)

python_tests(
    name = "docs_test",
    srcs = ["docs_test.py"],
    data = ["//:contents"],
    deps = [
        ":build_tools",
        "//tools:everything",
    ],
)

python_tests(
    name = "repository_tests",
    srcs = [
        "layout_test.py",
        "lint_test.py",
        "manifest_models_test.py",
    ],
    data = ["//:contents"],
    per_file = True,
    deps = [":build_tools"],
)

python_tests(
    name = "wheel_test",
    srcs = ["install_test.py"],
    args = ["-k=wheel"],
    data = ["//:contents"],
    deps = [":build_tools"],
)

# Downloads the base dependencies.
python_tests(
    name = "git_install_test",
    srcs = ["install_test.py"],
    args = ["-k=from_git"],
    data = ["//:contents"],
    tags = ["extended"],
    deps = [":build_tools"],
)

# Asks the package index.
python_tests(
    name = "wheels_test",
    srcs = ["wheels_test.py"],
    data = ["//:contents"],
    tags = ["extended"],
    deps = [":build_tools"],
)

folder_contents()
