"""The suites that export TOSA and run it in Arm's tools. See docs/development.md."""

load("//build_tools:e2e.bzl", "e2e_matrix_suite", "e2e_test_suite")
load("//build_tools:python.bzl", "python_library")
load(":manifest_models.bzl", "MANIFEST_MODELS")

# The default run takes every fourth.
_SRCS = [
    "tflite/control_flow_test.py",
    "export/tosa_sizes_test.py",
    "tflite/attention_test.py",
    "tflite/binary_test.py",
    "tflite/products_test.py",
    "tflite/images_test.py",
    "tflite/moves_test.py",
    "tflite/reductions_test.py",
    "tflite/weights_test.py",
    "tflite/state_test.py",
    "tflite/unary_test.py",
]

# The default run takes the first of these.
_MODELS = [
    "mlperf-tiny/vww_96_int8.tflite",
    "ai-edge-quantizer/toy_model_with_kv_cache_multi_signature.tflite",
    "arm-kws/LSTM_S.pb",
    "coral/mobilenet_v2_1.0_224_quant.tflite",
    "mediapipe/selfie_segmentation.tflite",
    "mlperf-tiny/ad01_int8.tflite",
    "mlperf-tiny/kws_ref_model",
    "mlperf-tiny/kws_ref_model_float32.tflite",
    "serving/saved_model_counter",
    "tflite-micro/keyword_scrambled.tflite",
    "tflite-micro/trained_lstm_int8.tflite",
    "tflite-support/coco_ssd_mobilenet_v1_quant.tflite",
    "tflite-support/yamnet.tflite",
]

_BEYOND_TOSA = [
    {"model": "guesslang/model", "reason": "It adds int64 indices that host steps give it."},
    {"model": "mtcnn/mtcnn.pb", "reason": "Its tensors are empty where a scale has no face."},
]

def tosa_suites(name):
    """Makes the suites `<name>_export_tests`, `_case_tests`, `_model_tests` and their larger kin.

    Args:
      name: How the suites' names start.
    """
    deps = [":support", ":tensorflow_cases", "//tools/tflower_tools"]
    e2e_test_suite(
        name = name + "_export_tests",
        size = "large",
        backends_to_srcs = {"tosa": _SRCS},
        reference_backend = "tflite",
        sampling = {"tosa": 4},
        deps = deps,
    )
    python_library(
        name = name + "_case_loader",
        testonly = True,
        srcs = ["export/cases_test.py"],
        deps = deps,
    )
    e2e_matrix_suite(
        name = name + "_case_tests",
        size = "large",
        src = "export/tosa_cases_test.py",
        matrix = {"group": ["layers", "math"], "target_backends": ["tosa"]},
        shared_imports = ["tensorflow"],
        tags = ["extended"],
        deps = [name + "_case_loader"],
    )
    e2e_matrix_suite(
        name = name + "_model_tests",
        size = "large",
        src = "models/manifest_test.py",
        jobs_per_shard = len(_MODELS),
        matrix = {"model": _MODELS, "target_backends": ["tosa"]},
        reference_backend = None,
        sampling = {"tosa": len(_MODELS)},
        deps = deps,
    )
    e2e_matrix_suite(
        name = "more_" + name + "_model_tests",
        size = "enormous",
        src = "models/manifest_test.py",
        failing_configurations = _BEYOND_TOSA,
        matrix = {
            "model": [model for model in MANIFEST_MODELS if model not in _MODELS],
            "target_backends": ["tosa"],
        },
        reference_backend = None,
        shared_imports = ["tensorflow"],
        tags = ["enormous"],
        deps = deps,
    )
    e2e_matrix_suite(
        name = name + "_keras_tests",
        size = "enormous",
        src = "models/keras_applications_test.py",
        matrix = {
            "application": ["ConvNeXtTiny", "EfficientNetB0", "InceptionV3", "MobileNetV3Small"],
            "target_backends": ["tosa"],
        },
        shared_imports = ["tensorflow"],
        tags = ["enormous"],
        deps = deps,
    )
