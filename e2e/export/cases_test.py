"""Runs cases of the files in e2e/tensorflow on the `iree` target, a group to a process.

IREE takes about a second for a case, and those files have over 500. The cases here are chosen so
that each family of ops, each element type and each kind of whole model comes up.
"""

import importlib
import unittest

from absl import flags

from tflower import testing

flags.DEFINE_string("cases", "math", "A group, or one case as FILE.CASE: arithmetic.logic.")

# For each file of a group, its cases without their `test_`.
GROUPS = {
    "math": {
        "arithmetic": """
            integers_int8 integers_uint32 signed_integers_int64 floats_float32 floats_float16
            rounding_and_finiteness_bfloat16 rounding_and_finiteness_float32 other_float_ops
            next_after_moves_one_step broadcasting1 logic bitwise_int8 bitwise_uint32 cast_bool
            cast_uint64 cast_float32 cast_complex64 narrowing bitcast
        """,
        "functions": """
            elementary_float32 special_float32 quantiles_float64 two_operands
            incomplete_gamma_float32 zeta_and_polygamma_float32 gradients0 parts arithmetic0
            arithmetic1 branch_cuts_and_large_arguments
        """,
        "reductions": """
            types1 half_precision_bfloat16 axes2 nothing_and_nan booleans complex argmax_skips_nan
            every_mode0 long1 top_k_edges sort1 in_top_k searchsorted1 bucketize0 unsorted2
            bincount
        """,
        "linear_algebra": """
            matmul2 narrow_integers_widen einsum1 einsum4 cholesky0 triangular_solve0 elimination0
            qr1 eigenvalues0 any_length3 several_axes real_transforms_crop_and_pad3 audio_features
        """,
        "linspace": "ends_known_at_run_time",
        "random": "floats2 choices rejection generator",
    },
    "arrays": {
        "shapes": """
            reading_shapes rearranging_bool rearranging_complex64 empty_tensors filling_uint8
            one_hot1 splitting_and_joining rolling reversing constant_from_an_input mirrors0
        """,
        "indexing": """
            every_mask window_that_moves slice assigning_to_slices xla_slices_are_clamped
            types_bfloat16 gather1 gather_nd ignoring_bad_indices select combining0 stitching
            main_diagonals band_part
        """,
        "control_flow": """
            nested case_takes_the_last_branch_for_any_other_index gradient assertions collatz
            nested_with_a_limit values_trade_places gradient_with_and_without_a_limit mandelbrot
        """,
        "tensor_lists": """
            read_and_write pushing_in_a_loop_up_to_the_limit map_fn_nested scan_and_folds
        """,
        "variables": """
            program_order scatter_rows scatter_elements ring_buffer sliding_window
            written_in_a_branch_in_a_loop written_by_the_condition_of_a_loop
        """,
        "data_dependent_sizes": "unique_few combined0 to_dense",
        "sources": "loops_and_conditionals_inside_each_other reference_variables",
    },
    "layers": {
        "convolution": """
            two_dimensions1 dilated grouped channels_first one_dimension three_dimensions0
            depthwise1 transposed1 types_int32 argmax1 patches0 space_and_batch
        """,
        "layers": """
            values_and_gradients0 cross_entropy sparse_cross_entropy0 batch_norm4 batch_norm5
            local_response1 nudged_ranges1
        """,
        "images": """
            area0 types0 crop_and_resize0 projective_transform2 hsv0
        """,
        "parsing": "spectrogram_and_mfcc",
    },
    "models": {
        "sequence_models": """
            masked_with_unknown_batch_and_length_gru
            masked_with_unknown_batch_and_length_bidirectional stateful greedy_decoding lstm
        """,
        "training": """
            fused_steps weights_track_tensorflow_perceptron_adam
            weights_track_tensorflow_convolutional_sgd weights_track_tensorflow_recurrent_sgd
        """,
    },
}


def cases_named(file, name):
    """The classes of a file may each have a case of that name."""
    module = importlib.import_module(f"e2e.tensorflow.{file}_test")
    classes = [item for item in vars(module).values() if isinstance(item, type)]
    cases = [item(f"test_{name}") for item in classes if hasattr(item, f"test_{name}")]
    if not cases:
        raise LookupError(f"{file}_test.py has no case test_{name}")
    return cases


def load_tests(loader, tests, pattern):
    chosen = flags.FLAGS["cases"].value
    file, _, case = chosen.partition(".")
    files = {file: case} if case else GROUPS[chosen]
    return unittest.TestSuite(
        case
        for file, names in files.items()
        for name in names.split()
        for case in cases_named(file, name)
    )


if __name__ == "__main__":
    testing.main()
