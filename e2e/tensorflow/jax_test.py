"""The `XlaCallModule` op, on StableHLO in the forms that jax2tf writes, and `ApproxTopK`.

JAX is no dependency of the tests, since TensorFlow would import it in every one of them.
"""

import subprocess
import sys
import tempfile
from unittest import mock

import numpy as np
import tensorflow as tf
from absl.testing import parameterized
from jaxlib.mlir import ir as mlir
from jaxlib.mlir.dialects import sdy
from jaxlib.mlir.dialects import stablehlo as jax_stablehlo
from tensorflow.compiler.mlir.stablehlo import stablehlo
from tensorflow.compiler.tf2xla.ops import gen_xla_ops
from tensorflow.compiler.tf2xla.python import xla

import tflower
from e2e.tensorflow import op_cases
from e2e.tensorflow.function_case import FunctionTestCase, with_xla
from tflower.testing import uniform
from tflower_compiler.pipeline import CpuBackend

PRELUDE = """
!rows = tensor<?x4xf32>
!row = tensor<4xf32>
!column = tensor<?xf32>
!real = tensor<f32>
!int = tensor<i32>
!one = tensor<1xi32>
!pair = tensor<2xi32>
!flag = tensor<i1>
module attributes {jax.uses_shape_polymorphism = true} {
func.func private @sum(%a: !real, %b: !real) -> !real {
  %c = stablehlo.add %a, %b : !real
  return %c : !real
}
"""

SIZES = """
  %zero = stablehlo.constant dense<0> : !int
  %one = stablehlo.constant dense<1> : !int
  %two = stablehlo.constant dense<2> : !int
  %nothing = stablehlo.constant dense<0.0> : !real
  %ones = stablehlo.constant dense<1> : !pair
  %n = stablehlo.get_dimension_size %x, dim = 0 : (!rows) -> !int
  %n1 = stablehlo.reshape %n : (!int) -> !one
  %c4 = stablehlo.constant dense<4> : !one
  %shape = stablehlo.concatenate %n1, %c4, dim = 0 : (!one, !one) -> !pair
"""

BODIES = {
    "dense_layer": """
      %is_enough = stablehlo.compare GE, %n, %two : (!int, !int) -> !flag
      stablehlo.custom_call @shape_assertion(%is_enough, %n)
        {error_message = "{0} rows are too few", has_side_effect = true} : (!flag, !int) -> ()
      %w = stablehlo.iota dim = 1 : tensor<4x4xf32>
      %product = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0]
        : (!rows, tensor<4x4xf32>) -> !rows
      %total = stablehlo.reduce(%x init: %nothing) applies stablehlo.add across dimensions = [1]
        : (!rows, !real) -> !column
      %spread = stablehlo.dynamic_broadcast_in_dim %total, %shape, dims = [0]
        : (!column, !pair) -> !rows
      %place = stablehlo.dynamic_iota %shape, dim = 0 : (!pair) -> !rows
      %is_less = stablehlo.compare LT, %place, %product : (!rows, !rows) -> tensor<?x4xi1>
      %chosen = stablehlo.select %is_less, %product, %spread : tensor<?x4xi1>, !rows
      %y = stablehlo.custom_call @mhlo.erf(%chosen) {mhlo.attributes = {}, mhlo.version = 1}
        : (!rows) -> !rows
    """,
    "moving": """
      %turned = stablehlo.transpose %x, dims = [1, 0] : (!rows) -> tensor<4x?xf32>
      %mixed = stablehlo.dynamic_reshape %turned, %shape : (tensor<4x?xf32>, !pair) -> !rows
      %back = stablehlo.reverse %x, dims = [0] : !rows
      %both = stablehlo.concatenate %mixed, %back, dim = 0 : (!rows, !rows) -> !rows
      %corner = stablehlo.slice %x [0:1, 0:2] : (!rows) -> tensor<1x2xf32>
      %whole = stablehlo.convert %corner : (tensor<1x2xf32>) -> tensor<1x2xi32>
      %start = stablehlo.reshape %whole : (tensor<1x2xi32>) -> !pair
      %end = stablehlo.add %start, %shape : !pair
      %moved = stablehlo.real_dynamic_slice %both, %start, %end, %ones
        : (!rows, !pair, !pair, !pair) -> !rows
      %zeros = stablehlo.constant dense<0> : !pair
      %steps = stablehlo.constant dense<[2, 1]> : !pair
      %some = stablehlo.real_dynamic_slice %moved, %zeros, %shape, %steps
        : (!rows, !pair, !pair, !pair) -> !rows
      %c0 = stablehlo.constant dense<0> : !one
      %before = stablehlo.concatenate %n1, %c0, dim = 0 : (!one, !one) -> !pair
      %y = stablehlo.dynamic_pad %some, %nothing, %before, %zeros, %before
        : (!rows, !real, !pair, !pair, !pair) -> !rows
    """,
    "lookup": """
      %ids = stablehlo.convert %x : (!rows) -> tensor<?x4xi32>
      %table = stablehlo.constant dense<[7.0, 5.0, 3.0, 2.0]> : !row
      %found = "stablehlo.gather"(%table, %ids) {slice_sizes = array<i64: 1>,
        dimension_numbers = #stablehlo.gather<collapsed_slice_dims = [0], start_index_map = [0],
        index_vector_dim = 2>} : (!row, tensor<?x4xi32>) -> !rows
      %order = stablehlo.constant dense<[3, 0, 0, 1]> : tensor<4xi32>
      %c1 = stablehlo.constant dense<1> : !one
      %sizes = stablehlo.concatenate %n1, %c1, dim = 0 : (!one, !one) -> !pair
      %columns = "stablehlo.dynamic_gather"(%found, %order, %sizes) {
        dimension_numbers = #stablehlo.gather<offset_dims = [0], collapsed_slice_dims = [1],
        start_index_map = [1], index_vector_dim = 1>} : (!rows, tensor<4xi32>, !pair) -> !rows
      %y = "stablehlo.sort"(%columns) ({
        ^bb0(%a: !real, %b: !real):
          %is_first = stablehlo.compare GT, %a, %b : (!real, !real) -> !flag
          stablehlo.return %is_first : !flag
      }) {dimension = 0} : (!rows) -> !rows
    """,
    "windows": """
      %c1 = stablehlo.constant dense<1> : !one
      %sizes = stablehlo.concatenate %n1, %c1, dim = 0 : (!one, !one) -> !pair
      %reach = stablehlo.subtract %n1, %c1 : !one
      %rest = stablehlo.constant dense<0> : tensor<3xi32>
      %flat = stablehlo.concatenate %reach, %rest, dim = 0 : (!one, tensor<3xi32>) -> tensor<4xi32>
      %padding = stablehlo.reshape %flat : (tensor<4xi32>) -> tensor<2x2xi32>
      %running = stablehlo.custom_call @stablehlo.dynamic_reduce_window(
        %x, %nothing, %sizes, %ones, %ones, %ones, %padding)
        {api_version = 2 : i32, called_computations = [@sum]}
        : (!rows, !real, !pair, !pair, !pair, !pair, tensor<2x2xi32>) -> !rows
      %volume = stablehlo.concatenate %c1, %shape, dim = 0 : (!one, !pair) -> tensor<3xi32>
      %image = stablehlo.dynamic_reshape %running, %volume
        : (!rows, tensor<3xi32>) -> tensor<1x?x4xf32>
      %kernel = stablehlo.iota dim = 0 : tensor<3x4x4xf32>
      %edges = stablehlo.slice %padding [0:1, 0:2] : (tensor<2x2xi32>) -> tensor<1x2xi32>
      %filtered = "stablehlo.dynamic_conv"(%image, %kernel, %edges) {
        dimension_numbers = #stablehlo.conv<[b, 0, f]x[0, i, o]->[b, 0, f]>,
        window_strides = array<i64: 2>, feature_group_count = 1, batch_group_count = 1}
        : (tensor<1x?x4xf32>, tensor<3x4x4xf32>, tensor<1x2xi32>) -> tensor<1x?x4xf32>
      %y = stablehlo.reduce(%filtered init: %nothing) applies stablehlo.add across dimensions = [0]
        : (tensor<1x?x4xf32>, !real) -> !rows
    """,
    "loop_and_branch": """
      %loop:3 = stablehlo.while(%i = %zero, %kept = %x, %state = %x) : !int, !rows, !rows
      cond {
        %goes_on = stablehlo.compare LT, %i, %n : (!int, !int) -> !flag
        stablehlo.return %goes_on : !flag
      } do {
        %next = "stablehlo.case"(%i) ({
          %squashed = stablehlo.tanh %state : !rows
          stablehlo.return %squashed : !rows
        }, {
          %row = stablehlo.dynamic_slice %kept, %i, %zero, sizes = [1, 4]
            : (!rows, !int, !int) -> tensor<1x4xf32>
          %changed = stablehlo.dynamic_update_slice %state, %row, %zero, %zero
            : (!rows, tensor<1x4xf32>, !int, !int) -> !rows
          %grown = stablehlo.add %changed, %state : !rows
          stablehlo.return %grown : !rows
        }) : (!int) -> !rows
        %j = stablehlo.add %i, %one : !int
        stablehlo.return %j, %kept, %next : !int, !rows, !rows
      }
      %y = stablehlo.add %loop#1, %loop#2 : !rows
    """,
    "argmax": """
      %places = stablehlo.dynamic_iota %shape, dim = 0 : (!pair) -> !rows
      %best:2 = stablehlo.reduce(%x init: %nothing), (%places init: %nothing)
        across dimensions = [0] : (!rows, !rows, !real, !real) -> (!row, !row)
        reducer(%a: !real, %b: !real) (%i: !real, %j: !real) {
          %stays = stablehlo.compare GE, %a, %b : (!real, !real) -> !flag
          %value = stablehlo.select %stays, %a, %b : !flag, !real
          %place = stablehlo.select %stays, %i, %j : !flag, !real
          stablehlo.return %value, %place : !real, !real
        }
      %y = stablehlo.dynamic_broadcast_in_dim %best#1, %shape, dims = [1] : (!row, !pair) -> !rows
    """,
}
"""Each computes `%y` from `%x` and the values in `SIZES`."""


def module_of(functions):
    return stablehlo.serialize_portable_artifact_str(PRELUDE + functions + "}", "1.9.0")


def main_of(body):
    return module_of(f"func.func @main(%x: !rows) -> !rows {{ {SIZES} {body} return %y : !rows }}")


def calling(module, dtypes=(tf.float32,), platforms=("CPU",), **options):
    def function(*arguments):
        results = {"Tout": dtypes, "Sout": [None] * len(dtypes)}
        return xla.call_module(
            arguments, module=module, version=10, platforms=platforms, **results, **options
        )

    return function


def rows(count):
    return uniform([count, 4], low=0, high=4)


def for_any_matrix(module):
    return tf.function(calling(module), input_signature=[tf.TensorSpec([None, None])])


class CallModuleTest(FunctionTestCase):
    @parameterized.named_parameters(BODIES.items())
    def test_polymorphic(self, body):
        self.compare_calls(calling(main_of(body)), [[rows(2)], [rows(5)]])

    @parameterized.named_parameters(BODIES.items())
    def test_one_compile_serves_the_later_sizes(self, body):
        function = for_any_matrix(main_of(body))
        module = tflower.compile(function, backend="cpu")
        spy = mock.patch.object(
            CpuBackend, "compile", autospec=True, side_effect=CpuBackend.compile
        )
        with spy as compile_on_cpu:
            for x in map(rows, [3, 5, 2, 16, 41]):
                np.testing.assert_allclose(module(x), function(x), rtol=1e-5, atol=1e-5)
        self.assertEqual(compile_on_cpu.call_count, 2)

    def test_shapes_that_the_module_refuses(self):
        function = for_any_matrix(main_of(BODIES["dense_layer"]))
        module = tflower.compile(function, backend="interpreter")
        for x, words in (rows(1), "1 rows are too few"), (uniform([2, 3]), "not .tensor<2x3xf32>"):
            self.assertRaises(tf.errors.OpError, function, x)
            self.assertRaisesRegex(tflower.InputError, words, module, x)

    def test_disabled_assertions(self):
        module = main_of(BODIES["dense_layer"])
        self.compare(calling(module, disabled_checks=["shape_assertions"]), rows(1))

    def test_platforms_tokens_and_unused_arguments(self):
        module = module_of("""
          func.func @main(%platform: !int, %token: !stablehlo.token, %unused: !real, %x: !rows)
              -> (!stablehlo.token, !rows) {
            %y = "stablehlo.case"(%platform) ({
              %a = stablehlo.custom_call @OnlyOnATpu(%x) : (!rows) -> !rows
              stablehlo.return %a : !rows
            }, {
              %b = stablehlo.sine %x : !rows
              stablehlo.return %b : !rows
            }) : (!int) -> !rows
            %later = stablehlo.after_all %token : !stablehlo.token
            return %later, %y : !stablehlo.token, !rows
          }
        """)
        self.compare(calling(module, platforms=["TPU", "CPU"]), np.float32(1), rows(3))
        function = calling(module, platforms=["CPU", "TPU"])
        with self.assertRaisesRegex(tflower.UnsupportedError, "'OnlyOnATpu' has no lowering"):
            tflower.compile(tf.function(function))(np.float32(1), rows(3))

    def test_ranking_composites_and_annotations(self):
        module = module_of("""
          func.func private @is_less(%a: !real, %b: !real, %i: !int, %j: !int) -> !flag {
            %c = stablehlo.compare LT, %a, %b : (!real, !real) -> !flag
            return %c : !flag
          }
          func.func private @twice(%x: !row) -> !row {
            %y = stablehlo.add %x, %x : !row
            return %y : !row
          }
          func.func @main(%x: !row) -> (tensor<2xf32>, !pair, tensor<2xf32>, !pair) {
            %placed = stablehlo.custom_call @Sharding(%x) {mhlo.sharding = "{replicated}"}
              : (!row) -> !row
            %y = stablehlo.composite "my.twice" %placed {decomposition = @twice} : (!row) -> !row
            %top:2 = stablehlo.custom_call @mhlo.topk(%y)
              {mhlo.attributes = {k = 2, largest = true}, mhlo.version = 1}
              : (!row) -> (tensor<2xf32>, !pair)
            %places = stablehlo.iota dim = 0 : tensor<4xi32>
            %worst = stablehlo.constant dense<0x7F800000> : !real
            %nowhere = stablehlo.constant dense<-1> : !int
            %low:2 = stablehlo.custom_call @ApproxTopK(%y, %places, %worst, %nowhere) {
              called_computations = [@is_less], mhlo.backend_config = {aggregate_to_topk = true,
              is_fallback = true, recall_target = 0.95 : f32, reduction_dim = 0, top_k = 2,
              reduction_input_size_override = -1}}
              : (!row, tensor<4xi32>, !real, !int) -> (tensor<2xf32>, !pair)
            return %top#0, %top#1, %low#0, %low#1 : tensor<2xf32>, !pair, tensor<2xf32>, !pair
          }
        """)
        self.compare(calling(module, [tf.float32, tf.int32] * 2), uniform([4]))

    def test_sharding_around_the_call(self):
        self.compare(with_xla(lambda x: gen_xla_ops.xla_sharding(x + 1) * 2), rows(2))

    def test_sharding_in_the_module(self):
        """Only jaxlib writes Shardy's dialect, which TensorFlow runs and has no reader for."""
        text = """
          sdy.mesh @mesh = <["x"=1]>
          func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
            %y = sdy.sharding_constraint %x <@mesh, [{"x"}]> : tensor<4xf32>
            %z = stablehlo.cosine %y : tensor<4xf32>
            return %z : tensor<4xf32>
          }
        """
        with mlir.Context() as context:
            # Reading a module is the public way to load the `func` dialect.
            jax_stablehlo.deserialize_portable_artifact(context, module_of(""))
            for dialect in sdy, jax_stablehlo:
                dialect.register_dialect(context)
            module = jax_stablehlo.serialize_portable_artifact(
                mlir.Module.parse(text), "1.12.0", True
            )
        self.compare(calling(module, use_shardy_partitioner=True), uniform([4]))

    def test_calling_back_into_tensorflow(self):
        module = module_of("""
          func.func @main(%x: !row) -> !row {
            %y = stablehlo.custom_call @tf.call_tf_function(%x)
              {tf.backend_config = {called_index = 0}} : (!row) -> !row
            return %y : !row
          }
        """)
        callee = tf.function(lambda x: tf.cumsum(x)).get_concrete_function(tf.TensorSpec([4]))
        self.compare(calling(module, function_list=[callee]), uniform([4]))

    def test_damaged_bytecode(self):
        with self.assertRaisesRegex(tflower.InvalidModelError, "XlaCallModule.*is damaged"):
            tflower.compile(for_any_matrix(main_of(BODIES["lookup"])[:-40]))

    def test_a_saved_file_takes_new_shapes_without_tensorflow_or_jaxlib(self):
        holder, x = tf.Module(), rows(3)
        first, second = (calling(main_of(BODIES[name])) for name in ("loop_and_branch", "windows"))
        holder.f = tf.function(
            lambda x: second(*first(x)), input_signature=[tf.TensorSpec([None, 4])]
        )
        program = """if True:
            import os, sys
            sys.modules.update(tensorflow=None, jaxlib=None)
            import numpy as np, tflower
            os.chdir(sys.argv[1])
            np.save("y.npy", tflower.load("model.tflower").f(np.load("x.npy")))
        """
        with tempfile.TemporaryDirectory() as folder:
            tf.saved_model.save(holder, f"{folder}/model")
            tflower.compile(f"{folder}/model").save(f"{folder}/model.tflower")
            np.save(f"{folder}/x.npy", x)
            subprocess.run([sys.executable, "-c", program, folder], check=True)
            np.testing.assert_allclose(np.load(f"{folder}/y.npy"), holder.f(x), rtol=1e-5)


class ApproximateTopTest(FunctionTestCase):
    def test_aggregated(self):
        def function(x):
            return [*tf.math.approx_max_k(x, 3), *tf.math.approx_min_k(x, 2, reduction_dimension=0)]

        self.compare(with_xla(function), uniform([4, 30], low=-1))

    @parameterized.parameters(
        ([2, 100], 3, 0.95, -1),
        ([2, 700], 1, 0.95, -1),
        ([2, 700], 4, 0.95, -1),
        ([2, 700], 10, 0.98, -1),
        ([2, 700], 10, 0.95, 1400),
        ([2, 300], 4, 1.0, -1),
        ([2500], 5, 0.9, -1),
    )
    def test_all_candidates(self, shape, k, recall, whole_size):
        def function(x):
            return list(tf.math.approx_max_k(x, k, -1, recall, whole_size, aggregate_to_topk=False))

        x = uniform(shape).argsort().astype(np.float32)
        self.compare(with_xla(function), x)


OPS = """
    ApproxTopK XlaCallModule XlaSharding
"""

if __name__ == "__main__":
    op_cases.main(OPS)
