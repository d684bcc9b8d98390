"""What the project's own commands, suites and fuzzers need from behind the public API.

None of it is for users, and any of it may change. Importing this imports the compiler.
"""

from tflower._arrays import save_npz
from tflower._comparison import Tolerance, compare_arrays, leaves
from tflower._loading.building import build_module, compile_ahead, instance_of
from tflower._loading.shapes import InputShape, given_spans, input_types, shaped_types
from tflower._loading.sources import Source
from tflower._saved.metadata import read_metadata
from tflower._staging.compiler import ModelCompiler
from tflower._staging.counting import keeping_counts
from tflower._staging.spans import ANY_SIZE, Span, Spans, example_of, is_open
from tflower._staging.specialization import converted_with_counts, host_steps

__all__ = [
    "ANY_SIZE",
    "InputShape",
    "ModelCompiler",
    "Source",
    "Span",
    "Spans",
    "Tolerance",
    "build_module",
    "compare_arrays",
    "compile_ahead",
    "converted_with_counts",
    "example_of",
    "given_spans",
    "host_steps",
    "input_types",
    "instance_of",
    "is_open",
    "keeping_counts",
    "leaves",
    "read_metadata",
    "save_npz",
    "shaped_types",
]
