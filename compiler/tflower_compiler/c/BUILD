load("//build_tools:python.bzl", "folder_contents", "python_library", "python_tests")

python_library(
    name = "c",
    srcs = glob(
        ["*.py"],
        exclude = [
            "*_test.py",
            "conftest.py",
        ],
    ),
    data = glob([
        "*.h.in",
        "*.ll",
    ]),
    visibility = ["//:compiler_users"],
    deps = [
        "//compiler/tflower_compiler",
        "//compiler/tflower_compiler/cpu",
        "//compiler/tflower_compiler/ir",
        "//compiler/tflower_compiler/loops",
        "//compiler/tflower_compiler/micro",
        "//runtime/tflower_runtime",
    ],
)

HARNESS = [
    "conftest.py",
    "test/driver.c",
]

python_tests(
    srcs = [
        "export_test.py",
        "firmware_test.py",
        "machines_test.py",
        "ranges_test.py",
    ],
    data = HARNESS,
    deps = [
        "//build_tools:boards",
        "//tools:everything",
    ],
)

python_tests(
    name = "models_test",
    size = "large",
    srcs = ["models_test.py"],
    data = HARNESS,
    tags = ["extended"],
    deps = [
        "//build_tools:boards",
        "//tools:everything",
    ],
)

folder_contents()
