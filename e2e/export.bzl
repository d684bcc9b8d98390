"""The suites that export StableHLO and run it in IREE. See docs/development.md."""

load("//build_tools:e2e.bzl", "e2e_matrix_suite")

def iree_suites(name, applications):
    """Makes the suites `<name>_case_tests`, `<name>_keras_tests` and `<name>_manifest_tests`."""
    e2e_matrix_suite(
        name = name + "_keras_tests",
        size = "large",
        src = "models/keras_applications_test.py",
        matrix = {"application": applications, "target_backends": ["iree"]},
        tags = ["extended"],
        deps = [":support"],
    )
