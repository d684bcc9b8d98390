"""The suites that export StableHLO and run it in IREE. See docs/development.md."""

load("//build_tools:e2e.bzl", "e2e_matrix_suite", "e2e_test_suite")
load(":manifest_models.bzl", "MANIFEST_MODELS")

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

# The models that a backend gets in stages. All but mtcnn, whose sizes depend on data, have host steps
# and so no export. That of mtcnn runs in export/counts_test.py.
_IN_STAGES = [
    "arm-kws/DS_CNN_S.pb",
    "guesslang/model",
    "mtcnn/mtcnn.pb",
    "serving/saved_model_half_plus_two_cpu",
    "serving/saved_model_half_plus_two_tf2_cpu",
]

# IREE takes seconds for each model, so the full run has some of each kind of arithmetic and state.
_MANIFEST_SAMPLE = [
    "ai-edge-quantizer/mnist_quantized.tflite",
    "arm-kws/LSTM_S.pb",
    "coral/mobilenet_v2_1.0_224_quant.tflite",
    "dtln/dtln_saved_model",
    "dtln/model_quant_1.tflite",
    "litert/multi_subgraphs_while.tflite",
    "litert/qwen_fc_blockwise_quantized.tflite",
    "micro-wake-word/vad.tflite",
    "mlperf-tiny/kws_ref_model",
    "mlperf-tiny/kws_ref_model.tflite",
    "mlperf-tiny/pretrainedResnet_quant.tflite",
    "serving/saved_model_counter",
    "tf2onnx/ae0.pb",
    "tflite-micro/keyword_scrambled.tflite",
    "tflite-micro/seanet_transpose_conv2.tflite",
    "tflite-micro/trained_lstm_int8.tflite",
    "tflite-support/yamnet.tflite",
]

def iree_suites(name):
    """Makes `<name>_command_tests`, four suites for `tools/test --full`, and an enormous one.

    Args:
      name: How the suites' names start. Those of the full run end in `_case_tests`, `_count_tests`,
        `_tflite_tests` and `_manifest_tests`, and the last in `_more_manifest_tests`.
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
    e2e_test_suite(
        name = name + "_count_tests",
        size = "large",
        backends_to_srcs = {"iree": ["export/counts_test.py"]},
        env = QUICK_IREE,
        tags = ["extended"],
        deps = deps + [IREE],
    )
    e2e_test_suite(
        name = name + "_tflite_tests",
        backends_to_srcs = {"iree": ["export/tflite_test.py"]},
        env = QUICK_IREE,
        reference_backend = "tflite",
        tags = ["extended"],
        deps = deps + [IREE],
    )
    others = [model for model in MANIFEST_MODELS if model not in _IN_STAGES + _MANIFEST_SAMPLE]
    for suffix, models, tag in [
        ("_manifest_tests", _MANIFEST_SAMPLE, "extended"),
        ("_more_manifest_tests", others, "enormous"),
    ]:
        e2e_matrix_suite(
            name = name + suffix,
            size = "large",
            src = "models/manifest_test.py",
            env = QUICK_IREE,
            jobs_per_shard = 9,
            matrix = {"model": models, "target_backends": ["iree"]},
            reference_backend = None,
            shared_imports = ["tensorflow"],
            tags = [tag],
            deps = deps + [IREE],
        )
