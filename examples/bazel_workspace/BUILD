load("@rules_cc//cc:defs.bzl", "cc_test")
load(
    "@tflower//bazel:defs.bzl",
    "e2e_test_suite",
    "tflower_backend",
    "tflower_cc_library",
    "tflower_conformance_test",
    "tflower_file",
)

# Your backend.

tflower_backend(
    name = "npu",
    srcs = ["npu.py"],
    entry_point = "npu",
    deps = ["@tflower//examples/iree_backend"],
)

# tflower's suites on it. Without `families`, it runs them all.

tflower_conformance_test(
    name = "conformance",
    backend = "npu",
    families = ["tflite/reductions:*test_softmax*"],
    deps = [":npu"],
)

# Your own tests on it, and on tflower's cpu backend.

TESTS = [
    "dense_test.py",
    "sort_test.py",
]

e2e_test_suite(
    name = "e2e_tests",
    backends_to_srcs = {
        "cpu": TESTS,
        "npu": TESTS,
    },
    known_failures = {"npu": {"sort_test.py": "The NPU cannot sort yet."}},
    shared_imports = ["tensorflow"],
    deps = [":npu"],
)

# A model as a library and as a file. Yours would be `glob(["saved_model/**"])` or "model.tflite".

genrule(
    name = "model",
    srcs = ["save_model.py"],
    outs = [
        "saved_model/assets/save_model.py",
        "saved_model/saved_model.pb",
        "saved_model/variables/variables.data-00000-of-00001",
        "saved_model/variables/variables.index",
    ],
    cmd = "$(execpath @tflower//bazel:python) $< $(RULEDIR)/saved_model",
    tools = ["@tflower//bazel:python"],
)

tflower_cc_library(
    name = "brightness",
    input_shapes = ["1..64x3"],
    model = ":model",
)

cc_test(
    name = "brightness_test",
    srcs = ["brightness_test.c"],
    deps = [":brightness"],
)

tflower_file(
    name = "brightness_file",
    cpu = "native",
    input_shapes = ["?x3"],
    model = ":model",
)
