"""Runs cases of the files in e2e/tensorflow on the `tosa` target, a group to a process.

Many cases there have an empty tensor or a type that TOSA lacks. These are a sample of the others,
from each family of ops.
"""

import unittest

from absl import flags

from e2e.export.cases_test import cases_named
from tflower import testing

flags.DEFINE_string("group", "math", "Which cases to run.")

# For each file of a group, its cases without their `test_`.
GROUPS = {
    "math": {
        "arithmetic": """
            broadcasting2 floats_float32 floats_float16 integers_int8 integers_uint16
            rounding_and_finiteness_float32 other_float_ops next_after_moves_one_step bitwise_int32
            logic
        """,
        "functions": "elementary_float32 special_float32 two_operands parts",
        "reductions": """
            axes2 types1 booleans half_precision_float16 argmax_skips_nan every_mode0 long1 sort1
            argmax_takes_the_first_tie1 top_k_keeps_ties_in_order0 searchsorted1 unsorted2 bincount
            extremes_with_nan0
        """,
        "linear_algebra": """
            matmul0 half_precision_float16 narrow_integers_widen einsum1 einsum4 cholesky0
            any_length0 several_axes
        """,
        "shapes": """
            rearranging_bool rearranging_uint8 rearranging_int64 filling_float16 one_hot1
            splitting_and_joining rolling mirrors0 constant_from_an_input
        """,
        "indexing": """
            gather_nd ignoring_bad_indices xla_slices_are_clamped windows_in_a_loop combining0
            gradients_of_every_mask stitching types_bool
        """,
    },
    "layers": {
        "convolution": """
            two_dimensions1 dilated grouped channels_first one_dimension three_dimensions0
            depthwise1 transposed1 types_float16 types_int32 dilation0 patches0 space_and_depth
            the_maximum_leaves_nan_out
        """,
        "layers": "values_and_gradients0 cross_entropy batch_norm4 local_response1 nudged_ranges1",
        "images": """
            types0 values_and_gradients0 values_and_gradients3 positions_on_the_edges_of_pixels hsv0
            crop_and_resize2
        """,
        "control_flow": """
            nested case_takes_the_last_branch_for_any_other_index case_with_an_effect assertions
            nested_with_a_limit values_trade_places
        """,
        "tensor_lists": "read_and_write map_fn_nested scan_and_folds",
        "variables": "program_order scatter_rows ring_buffer written_in_a_branch_in_a_loop",
        "sequence_models": "masked_with_unknown_batch_and_length_gru stateful",
        "jax": "polymorphic_argmax polymorphic_windows",
    },
}


def load_tests(loader, tests, pattern):
    return unittest.TestSuite(
        case
        for file, names in GROUPS[flags.FLAGS["group"].value].items()
        for name in names.split()
        for case in cases_named(file, name)
    )


if __name__ == "__main__":
    testing.main()
