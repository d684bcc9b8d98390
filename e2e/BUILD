load("//build_tools:e2e.bzl", "e2e_coverage", "e2e_matrix_suite", "e2e_test_suite")
load("//build_tools:python.bzl", "folder_contents", "python_library", "python_tests")
load(":export.bzl", "IREE", "QUICK_IREE", "iree_suites")
load(":manifest_models.bzl", "MANIFEST_MODELS")
load(":tosa.bzl", "tosa_suites")

# Each backend, with n: the default run takes every nth of its tests, and `--full` takes all.
BACKENDS = {
    "cpu": 1,
    "interpreter": 8,
    "vulkan": 12,
}

# Whole Keras models are slow, so the default run takes every other one, on cpu alone.
ONLY_CPU = {backend: 2 if backend == "cpu" else 0 for backend in list(BACKENDS) + ["iree"]}

# These also go through the TFLite converter, and run in LiteRT. The files of op families do not:
# they hold ops that the converter lacks.
CONVERTED_SRCS = [
    "tensorflow/convertible_test.py",
    "tensorflow/linspace_test.py",
    "tensorflow/variables_test.py",
]

# Known failures: for each backend, a sorted dict from a file to the reason why it fails.
TENSORFLOW_FAILURES = {
    "cpu": {},
    "interpreter": {},
    "tflite": {
        "tensorflow/variables_test.py": "TensorFlow cannot save a function with ResourceCountUpTo, so the converter never gets the module.",
    },
    "vulkan": {},
}

TFLITE_FAILURES = {
    "cpu": {},
    "interpreter": {},
    "vulkan": {},
}

MODEL_FAILURES = {
    "cpu": {},
    "interpreter": {},
    "vulkan": {},
}

# Sorted by model. Each is {"model": ..., "reason": ...}, with "target_backends" if only one fails.
MANIFEST_FAILURES = []

# Files under models/ that take too long, or download too much, for `tools/test --full`.
ENORMOUS = ["models/question_answering_test.py"]

# Models of keras.applications: those that the default run samples, and those of `--full` alone.
KERAS_APPLICATIONS = [
    "EfficientNetB0",
    "MobileNetV2",
    "MobileNetV3Small",
    "ResNet50",
]

MORE_KERAS_APPLICATIONS = [
    "ConvNeXtTiny",
    "DenseNet121",
    "EfficientNetB1",
    "EfficientNetV2B0",
    "InceptionResNetV2",
    "InceptionV3",
    "MobileNet",
    "MobileNetV3Large",
    "NASNetMobile",
    "ResNet101",
    "ResNet50V2",
    "VGG16",
    "VGG19",
    "Xception",
]

python_library(
    name = "support",
    testonly = True,
    srcs = glob(
        ["**/*.py"],
        exclude = [
            "**/*_test.py",
            "conformance/**",
        ],
    ),
    deps = [
        "//tflower",
        "//tflower/testing",
    ],
)

# For export/cases_test.py, which runs a choice of them, and for the check that each op has a case.
python_library(
    name = "tensorflow_cases",
    testonly = True,
    srcs = glob(["tensorflow/*_test.py"]),
    visibility = ["//build_tools:__pkg__"],
    deps = [":support"],
)

# What `tflower_conformance_test` runs in other workspaces.
python_library(
    name = "conformance",
    testonly = True,
    srcs = glob(
        [
            "conformance/*.py",
            "tensorflow/*_test.py",
            "tflite/*_test.py",
        ],
        exclude = ["conformance/*_test.py"],
    ),
    visibility = ["//visibility:public"],
    deps = [
        ":support",
        "//compiler/tflower_compiler",
        "//compiler/tflower_compiler/outside",
        "//runtime/tflower_runtime",
    ],
)

exports_files(["conformance/main.py"])

python_tests(
    name = "conformance_test",
    srcs = glob(["conformance/*_test.py"]),
    tags = ["extended"],
    deps = [":conformance"],
)

TENSORFLOW_SRCS = glob(
    ["tensorflow/*_test.py"],
    exclude = ["tensorflow/sizes_test.py"],
)

e2e_test_suite(
    name = "tensorflow_tests",
    size = "large",
    backends_to_srcs = {backend: TENSORFLOW_SRCS for backend in BACKENDS} | {"tflite": CONVERTED_SRCS},
    known_failures = TENSORFLOW_FAILURES,
    sampling = BACKENDS | {
        "interpreter": 10,
        "vulkan": 21,
    },
    shared_imports = ["tensorflow"],
    writes_artifacts = True,
    deps = [":support"],
)

e2e_matrix_suite(
    name = "tensorflow_size_tests",
    size = "large",
    src = "tensorflow/sizes_test.py",
    matrix = {
        "part": [str(number) for number in range(5)],
        "target_backends": [
            "cpu",
            "vulkan",
        ],
    },
    sampling = {
        "cpu": 5,
        "vulkan": 0,
    },
    shared_imports = ["tensorflow"],
    deps = [":support"],
)

TFLITE_SRCS = glob(
    ["tflite/*_test.py"],
    exclude = ["tflite/sizes_test.py"],
)

e2e_test_suite(
    name = "tflite_tests",
    size = "large",
    backends_to_srcs = {backend: TFLITE_SRCS for backend in BACKENDS},
    known_failures = TFLITE_FAILURES,
    reference_backend = "tflite",
    sampling = BACKENDS,
    writes_artifacts = True,
    deps = [":support"],
)

e2e_matrix_suite(
    name = "tflite_size_tests",
    src = "tflite/sizes_test.py",
    matrix = {
        "part": [str(number) for number in range(5)],
        "target_backends": [
            "cpu",
            "vulkan",
        ],
    },
    reference_backend = "tflite",
    sampling = {
        "cpu": 5,
        "vulkan": 0,
    },
    deps = [":support"],
)

MODEL_SRCS = glob(
    ["models/*_test.py"],
    exclude = [
        "models/keras_applications_test.py",
        "models/manifest_test.py",
    ] + ENORMOUS,
)

e2e_test_suite(
    name = "model_tests",
    size = "large",
    backends_to_srcs = {backend: MODEL_SRCS for backend in BACKENDS},
    known_failures = MODEL_FAILURES,
    reference_backend = None,
    tags = ["extended"],
    deps = [":support"],
)

e2e_test_suite(
    name = "enormous_tests",
    size = "enormous",
    backends_to_srcs = {backend: ENORMOUS for backend in ("cpu", "vulkan")},
    reference_backend = None,
    tags = ["enormous"],
    deps = [
        ":support",
        "//examples",
    ],
)

e2e_matrix_suite(
    name = "keras_tests",
    size = "large",
    src = "models/keras_applications_test.py",
    env = QUICK_IREE,
    matrix = {
        "application": KERAS_APPLICATIONS,
        "target_backends": list(BACKENDS) + ["iree"],
    },
    sampling = ONLY_CPU,
    shared_imports = ["tensorflow"],
    deps = [
        ":support",
        IREE,
    ],
)

e2e_matrix_suite(
    name = "more_keras_tests",
    size = "large",
    src = "models/keras_applications_test.py",
    env = QUICK_IREE,
    jobs_per_shard = 3,
    matrix = {
        "application": MORE_KERAS_APPLICATIONS,
        "target_backends": [
            "cpu",
            "vulkan",
            "iree",
        ],
    },
    shared_imports = ["tensorflow"],
    tags = ["extended"],
    deps = [
        ":support",
        IREE,
    ],
)

e2e_matrix_suite(
    name = "manifest_tests",
    size = "large",
    src = "models/manifest_test.py",
    failing_configurations = MANIFEST_FAILURES,
    jobs_per_shard = 12,
    matrix = {
        "model": MANIFEST_MODELS,
        "target_backends": list(BACKENDS),
    },
    reference_backend = None,
    sampling = BACKENDS | {"cpu": 4},
    shared_imports = ["tensorflow"],
    deps = [
        ":support",
        "//tools/tflower_tools",
    ],
)

# Quantized models of each kind, on a device that is made to lack 64-bit types, as many GPUs do.
e2e_matrix_suite(
    name = "narrow_device_tests",
    src = "models/manifest_test.py",
    env = {"TFLOWER_VULKAN_WITHOUT": "shader-int64,shader-f64"},
    matrix = {
        "model": [
            "mlperf-tiny/kws_ref_model.tflite",
            "tflite-micro/keyword_scrambled.tflite",
            "tflite-micro/seanet_leaky_relu0.tflite",
            "tflite-micro/seanet_transpose_conv2.tflite",
            "tflite-micro/trained_lstm_int8.tflite",
        ],
        "target_backends": ["vulkan"],
    },
    reference_backend = None,
    tags = ["extended"],
    deps = [
        ":support",
        "//tools/tflower_tools",
    ],
)

iree_suites(name = "iree")

tosa_suites(name = "tosa")

e2e_coverage(
    name = "coverage",
    visibility = ["//build_tools:__pkg__"],
)

folder_contents()
