"""The suites that export StableHLO and run it in IREE. See docs/development.md."""

load("//build_tools:e2e.bzl", "e2e_matrix_suite", "e2e_test_suite")

IREE = "//examples/iree_backend"

# These only save time. IREE's parser verifies the text all the same.
QUICK_IREE = {
    "TFLOWER_IREE_OPTIONS": " ".join([
        "--iree-opt-level=O0",
        "--iree-opt-const-eval=false",
        "--iree-llvmcpu-debug-symbols=false",
        "--iree-llvmcpu-disable-distribution",
        "--iree-llvmcpu-enable-ukernels=none",
        "--iree-llvmcpu-link-ukernel-bitcode=false",
        "--mlir-disable-threading",
        "--verify=false",
    ]),
}

# The groups of export/cases_test.py.
_GROUPS = [
    "arrays",
    "layers",
    "math",
    "models",
]

# Cases of e2e/tensorflow, as FILE.CASE, whose exports are right and which IREE fails. Sorted.
_CASE_FAILURES = {}

# The manifest's SavedModels and GraphDefs with no host step, and no size that depends on data.
_MANIFEST_MODELS = [
    "arm-kws/LSTM_S.pb",
    "dtln/dtln_saved_model",
    "mlperf-tiny/kws_ref_model",
    "serving/saved_model_counter",
    "tf2onnx/ae0.pb",
]

def iree_suites(name):
    """Makes `<name>_command_tests`, and two suites that only `tools/test --full` runs.

    Args:
      name: How the suites' names start. The two end in `_case_tests` and `_manifest_tests`.
    """
    deps = [":support", "//tools/tflower_tools"]
    e2e_test_suite(
        name = name + "_command_tests",
        backends_to_srcs = {"iree": ["export/stablehlo_test.py"]},
        deps = deps,
    )
    e2e_matrix_suite(
        name = name + "_case_tests",
        size = "large",
        src = "export/cases_test.py",
        env = QUICK_IREE,
        failing_configurations = [
            {"cases": case, "reason": reason}
            for case, reason in _CASE_FAILURES.items()
        ],
        jobs_per_shard = 2,
        matrix = {"cases": _GROUPS + list(_CASE_FAILURES), "target_backends": ["iree"]},
        shared_imports = ["tensorflow"],
        tags = ["extended"],
        deps = [":tensorflow_cases", IREE],
    )
    e2e_matrix_suite(
        name = name + "_manifest_tests",
        src = "models/manifest_test.py",
        env = QUICK_IREE,
        matrix = {"model": _MANIFEST_MODELS, "target_backends": ["iree"]},
        shared_imports = ["tensorflow"],
        tags = ["extended"],
        deps = deps + [IREE],
    )
