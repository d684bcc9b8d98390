"""Compares compiled modules with the framework that they came from. See docs/testing.md."""

from absl.testing.absltest import main

from tflower.testing.case import TracedModuleTestCase
from tflower.testing.data import ndarange, set_random_seed, uniform
from tflower.testing.modules import (
    Modules,
    compile_model,
    compile_tf_module,
    compile_tf_signature_def_saved_model,
    compile_tflite_model,
)

__all__ = [
    "Modules",
    "TracedModuleTestCase",
    "compile_model",
    "compile_tf_module",
    "compile_tf_signature_def_saved_model",
    "compile_tflite_model",
    "main",
    "ndarange",
    "set_random_seed",
    "uniform",
]
