"""TOSA as other tools write it, in its own syntax and with their forms of constants."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

import tflower
from tflower_compiler import ir
from tflower_compiler.tosa.export import export_module

GENERIC = """
"tosa.variable"() {sym_name = "count", var_shape = dense<> : tensor<0xindex>, type = i32,
  initial_value = dense<2> : tensor<i32>} : () -> ()
"tosa.variable"() {sym_name = "last", var_shape = dense<[2, 3]> : tensor<2xindex>, type = f32}
  : () -> ()
func.func @main(%x: tensor<2x3xf32>, %flag: tensor<i1>) -> (tensor<3x2xf32>, tensor<2xi32>) {
  %zero = "tosa.const"() {values = dense<0> : tensor<i32>} : () -> tensor<i32>
  %one = "tosa.const"() {values = dense<1> : tensor<i32>} : () -> tensor<i32>
  %count = "tosa.variable_read"() {name = "count"} : () -> tensor<i32>
  %last = "tosa.variable_read"() {name = "last"} : () -> tensor<2x3xf32>
  %loop:2 = "tosa.while_loop"(%count, %x) ({
  ^bb0(%n: tensor<i32>, %y: tensor<2x3xf32>):
    %more = "tosa.greater"(%n, %zero) : (tensor<i32>, tensor<i32>) -> tensor<i1>
    "tosa.yield"(%more) : (tensor<i1>) -> ()
  }, {
  ^bb0(%n: tensor<i32>, %y: tensor<2x3xf32>):
    %less = "tosa.sub"(%n, %one) : (tensor<i32>, tensor<i32>) -> tensor<i32>
    %sum = "tosa.add"(%y, %last) : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3xf32>
    "tosa.yield"(%less, %sum) : (tensor<i32>, tensor<2x3xf32>) -> ()
  }) : (tensor<i32>, tensor<2x3xf32>) -> (tensor<i32>, tensor<2x3xf32>)
  %chosen = "tosa.cond_if"(%flag, %loop#1) ({
  ^bb0(%y: tensor<2x3xf32>):
    %clamped = "tosa.clamp"(%y) {min_val = -1.0 : f32, max_val = 9.0 : f32,
      nan_mode = #tosa.nan_mode<IGNORE>} : (tensor<2x3xf32>) -> tensor<2x3xf32>
    "tosa.yield"(%clamped) : (tensor<2x3xf32>) -> ()
  }, {
  ^bb0(%y: tensor<2x3xf32>):
    "tosa.yield"(%y) : (tensor<2x3xf32>) -> ()
  }) : (tensor<i1>, tensor<2x3xf32>) -> tensor<2x3xf32>
  "tosa.variable_write"(%chosen) {name = "last"} : (tensor<2x3xf32>) -> ()
  %turned = "tosa.transpose"(%chosen) {perms = array<i32: 1, 0>}
    : (tensor<2x3xf32>) -> tensor<3x2xf32>
  %best = "tosa.argmax"(%chosen) {axis = 1 : i32} : (tensor<2x3xf32>) -> tensor<2xi32>
  return %turned, %best : tensor<3x2xf32>, tensor<2xi32>
}
"""

X = np.float32([[1, np.nan, 4], [-3, 2, 0]])


def compiled(tmp_path, text):
    (path := tmp_path / "model.mlir").write_text(text, "utf-8")
    return tflower.compile(path, backend="interpreter")


def printed_by_tosa_opt(text, *options):
    if not (tools := os.environ.get("TFLOWER_TOSA_TOOLS")):
        pytest.skip("TFLOWER_TOSA_TOOLS is not set")
    command = [str(Path(tools, "tosa-opt")), *options]
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


@pytest.mark.parametrize("options", [[], ["--mlir-print-debuginfo"], ["--mlir-print-op-generic"]])
def test_what_tosa_opt_prints(tmp_path, options):
    module = compiled(tmp_path, printed_by_tosa_opt(GENERIC, *options))
    np.testing.assert_equal(module(X, True), ([[1, -1], [-1, 2], [4, 0]], [2, 1]))
    np.testing.assert_equal(module(X, False), ([[3, -5], [np.nan, 6], [12, 0]], [1, 1]))


@pytest.mark.parametrize("mode", ["IGNORE", '"IGNORE"', "#tosa.nan_mode<IGNORE>"])
def test_the_syntax_of_older_tools(tmp_path, mode):
    text = f"""
    func.func @main(%x: tensor<2x3xf32>, %flag: tensor<i1>) -> tensor<2x1xf32> {{
      %0 = tosa.cond_if %flag -> (tensor<2x1xf32>) {{
        %1 = tosa.reduce_max %x {{axis = 1 : i32, nan_mode = {mode}}}
          : (tensor<2x3xf32>) -> tensor<2x1xf32>
        tosa.yield %1 : tensor<2x1xf32>
      }} else {{
        %at = tosa.const_shape {{values = dense<[0, 2]> : tensor<2xindex>}} : () -> !tosa.shape<2>
        %rest = tosa.const_shape {{values = dense<-1> : tensor<2xindex>}} : () -> !tosa.shape<2>
        %1 = tosa.slice %x, %at, %rest
          : (tensor<2x3xf32>, !tosa.shape<2>, !tosa.shape<2>) -> tensor<2x1xf32>
        tosa.yield %1 : tensor<2x1xf32>
      }}
      return %0 : tensor<2x1xf32>
    }}"""
    module = compiled(tmp_path, text)
    assert [module(X, flag).tolist() for flag in (True, False)] == [[[4], [2]], [[4], [0]]]


@pytest.mark.parametrize(
    ("literal", "expected"),
    [
        ('dense<"0x070B0F"> : tensor<3xi4>', [7, -5, -1]),
        ('dense<"0x010000000001FBFFFFFFFFFF"> : tensor<2xi48>', [2**40 + 1, -5]),
        ('dense<"0x010001"> : tensor<3xi1>', [True, False, True]),
        ('dense<"0x0501"> : tensor<9xi1>', [True, False, True, *[False] * 5, True]),
        ("dense_resource<weights.0> : tensor<2xf32>", [1, 2]),
    ],
)
def test_raw_constants(literal, expected):
    text = f"""
    %0 = tosa.const values({literal}) : () -> {literal.partition(" : ")[2]}
    {{-# dialect_resources: {{builtin: {{weights.0: "0x040000000000803F00000040"}}}} #-}}"""
    [op] = ir.walk(ir.parse_module(text))
    assert op.constant.tolist() == expected


def test_a_location_that_is_defined_later_names_the_node():
    text = """
%0 = tosa.const values(dense<1> : tensor<i8>) : () -> tensor<i8> loc(#loc1)
#loc = loc("model.py":3:1)
#loc1 = loc("head/one"(#loc))"""
    assert [op.node for op in ir.walk(ir.parse_module(text))] == ["head/one"]


def test_an_import_exports_again():
    text = """
    func.func @main(%x: tensor<2x3xf32>) -> tensor<3x2xf32> {
      %0 = tosa.transpose %x perms([1, 0]) : (tensor<2x3xf32>) -> tensor<3x2xf32>
      %1 = tosa.reverse %0 axis(1) : (tensor<3x2xf32>) -> tensor<3x2xf32>
      return %1 : tensor<3x2xf32>
    }"""
    assert "perms([1, 0])" in printed_by_tosa_opt(export_module(ir.parse_module(text)))


@pytest.mark.parametrize(
    ("op", "message"),
    [
        ('tosa.custom %x operator_name("a") domain_name("b")', r"tosa.custom +1 node"),
        ("tosa.matmul_t %x", r"tosa.matmul_t +1 node"),
        ("tosa.reverse %x axis(0", r"model.mlir:3:\d+: "),
        ("tosa.const values(dense_resource<gone> : tensor<2xf32>)", "the resource 'gone'"),
        ("math.exp %x", "math.exp must be in the generic syntax"),
    ],
)
def test_refusals_name_their_cause(tmp_path, op, message):
    text = f"""
    func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {{
      %0 = {op} : (tensor<2xf32>) -> tensor<2xf32>
      return %0 : tensor<2xf32>
    }}"""
    with pytest.raises(tflower.Error, match=message):
        compiled(tmp_path, text)(np.float32([1, 2]))
