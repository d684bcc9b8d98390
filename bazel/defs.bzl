"""The rules and macros for other workspaces. See docs/bazel.md."""

load("//build_tools:e2e.bzl", _e2e_matrix_suite = "e2e_matrix_suite", _e2e_test_suite = "e2e_test_suite")
load(":backends.bzl", _tflower_backend = "tflower_backend", _tflower_conformance_test = "tflower_conformance_test")
load(":compile.bzl", _tflower_cc_library = "tflower_cc_library", _tflower_file = "tflower_file")

e2e_matrix_suite = _e2e_matrix_suite
e2e_test_suite = _e2e_test_suite
tflower_backend = _tflower_backend
tflower_cc_library = _tflower_cc_library
tflower_conformance_test = _tflower_conformance_test
tflower_file = _tflower_file
