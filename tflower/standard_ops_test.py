"""The ops of `arith`, `tensor` and `shape` in StableHLO files.

MLIR's parser judges each text and prints its generic syntax. The results are NumPy's.
"""

import operator

import iree.compiler.ir
import numpy as np
import pytest

import tflower
from tflower_compiler import ir

X, Y = np.int8([-128, -7, -7, 0, 6, 7, 7, 127]), np.int8([3, 2, -2, 5, -3, 2, 7, -128])
UX, UY = X.view(np.uint8), Y.view(np.uint8)
STEPS = np.int8([0, 1, 2, 3, 4, 5, 6, 7])
A = np.float32([-7.5, 0, 2, np.nan, 3, np.nan, 200.5, 1])
B = np.float32([2, 1, 2, 1, np.nan, np.nan, -3, 4])
P, Q = np.array([0, 0, 1, 1] * 2, bool), np.array([0, 1] * 4, bool)
HAS_NAN = np.isnan(A + B)
ARGUMENTS = {"x": X, "y": Y, "steps": STEPS, "a": A, "b": B, "p": P, "q": Q}

INTEGERS = {
    "addi %x, %y": X + Y,
    "subi %x, %y": X - Y,
    "muli %x, %y": X * Y,
    "addi %steps, %steps overflow<nsw, nuw>": STEPS * 2,
    "divsi %x, %y": np.trunc(X / Y),
    "floordivsi %x, %y": X // Y,
    "ceildivsi %x, %y": np.ceil(X / Y),
    "remsi %x, %y": np.fmod(X, Y),
    "divui %x, %y": UX // UY,
    "ceildivui %x, %y": np.ceil(UX / UY).astype(np.uint8),
    "remui %x, %y": UX % UY,
    "maxsi %x, %y": np.maximum(X, Y),
    "minsi %x, %y": np.minimum(X, Y),
    "maxui %x, %y": np.maximum(UX, UY),
    "minui %x, %y": np.minimum(UX, UY),
    "andi %x, %y": X & Y,
    "ori %x, %y": X | Y,
    "xori %x, %y": X ^ Y,
    "shli %x, %steps": X << STEPS,
    "shrsi %x, %steps": X >> STEPS,
    "shrui %x, %steps": UX >> STEPS,
}
FLOATS = {
    "addf %a, %b": A + B,
    "subf %a, %b": A - B,
    "mulf %a, %b fastmath<contract>": A * B,
    "divf %a, %b": A / B,
    "remf %a, %b": np.fmod(A, B),
    "negf %a": -A,
    "maximumf %a, %b": np.maximum(A, B),
    "minimumf %a, %b": np.minimum(A, B),
    "maxnumf %a, %b": np.fmax(A, B),
    "minnumf %a, %b": np.fmin(A, B),
}
ORDERS = {name: getattr(operator, name) for name in ("lt", "le", "gt", "ge")}
RELATIONS = ORDERS | {"eq": operator.eq, "ne": operator.ne}
CASES = {
    **{f"{text} : <i8>": result.astype(np.int8) for text, result in INTEGERS.items()},
    **{f"{text} : <f32>": result for text, result in FLOATS.items()},
    **{f"cmpi s{name}, %x, %y : <i8>": f(X, Y) for name, f in ORDERS.items()},
    **{f"cmpi u{name}, %x, %y : <i8>": f(UX, UY) for name, f in ORDERS.items()},
    **{f"cmpf o{name}, %a, %b : <f32>": f(A, B) & ~HAS_NAN for name, f in RELATIONS.items()},
    **{f"cmpf u{name}, %a, %b : <f32>": f(A, B) | HAS_NAN for name, f in RELATIONS.items()},
    "cmpi eq, %x, %y : <i8>": X == Y,
    "cmpi ne, %x, %y : <i8>": X != Y,
    "cmpf ord, %a, %b : <f32>": ~HAS_NAN,
    "cmpf uno, %a, %b : <f32>": HAS_NAN,
    "cmpf true, %a, %b : <f32>": np.ones(8, bool),
    "cmpf false, %a, %b : <f32>": np.zeros(8, bool),
    "select %p, %x, %y : <i1>, <i8>": np.where(P, X, Y),
    "addi %p, %q : <i1>": P ^ Q,
    "cmpi slt, %p, %q : <i1>": P & ~Q,
    "extsi %p : <i1> to <i32>": -P.astype(np.int32),
    "extui %p : <i1> to <i32>": P.astype(np.int32),
    "extsi %x : <i8> to <i32>": X.astype(np.int32),
    "extui %x : <i8> to <i32>": UX.astype(np.int32),
    "index_cast %x : <i8> to <index>": X.astype(np.int64),
    "index_castui %x : <i8> to <index>": UX.astype(np.int64),
    "trunci %x : <i8> to <i1>": X % 2 == 1,
    "sitofp %x : <i8> to <f32>": X.astype(np.float32),
    "uitofp %x : <i8> to <f32>": UX.astype(np.float32),
    "extf %a : <f32> to <f64>": A.astype(np.float64),
    "truncf %a : <f32> to <f16>": A.astype(np.float16),
    "bitcast %a : <f32> to <i32>": A.view(np.int32),
}


@pytest.fixture(params=[False, True], ids=["custom", "generic"])
def compiled(request, tmp_path):
    def compile_(text, backend="interpreter"):
        parsed = iree.compiler.ir.Module.parse(text, iree.compiler.ir.Context())
        generic = parsed.operation.get_asm(print_generic_op_form=True)
        (tmp_path / "program.mlir").write_text(generic if request.param else text)
        return tflower.compile(tmp_path / "program.mlir", backend=backend)

    return compile_


def test_arithmetic_on_tensors(compiled):
    arguments = ", ".join(f"%{name}: {ir.Type.of(x)}" for name, x in ARGUMENTS.items())
    types = ", ".join(map(str, map(ir.Type.of, CASES.values()))).replace("i64", "index")
    ops = [f"%r{n} = arith.{text}".replace(" <", " tensor<8x") for n, text in enumerate(CASES)]
    names = ", ".join(f"%r{n}" for n in range(len(CASES)))
    body = "\n".join([*ops, f"return {names} : {types}"])
    results = compiled(f"func.func @main({arguments}) -> ({types}) {{{body}}}")(*ARGUMENTS.values())
    for (text, expected), result in zip(CASES.items(), results, strict=True):
        np.testing.assert_array_equal(result, expected, text, strict=True)


def test_numbers_are_tensors_without_axes(compiled):
    module = compiled("""
        func.func private @bits(%x: f32) -> (i8, i8) {
          %unsigned = arith.fptoui %x : f32 to i8
          %half = arith.constant -0.5 : f32
          %product = arith.mulf %x, %half : f32
          %signed = arith.fptosi %product : f32 to i8
          return %unsigned, %signed : i8, i8
        }
        func.func @main(%x: tensor<2x2xf32>, %row: index, %flag: i1) -> tensor<1x3xi8> {
          %zero = arith.constant 0 : index
          %all_ones = arith.constant 255 : i8
          %element = tensor.extract %x[%row, %zero] : tensor<2x2xf32>
          %r:2 = call @bits(%element) : (f32) -> (i8, i8)
          %chosen = arith.select %flag, %all_ones, %r#1 : i8
          %all = tensor.from_elements %r#0, %r#1, %chosen : tensor<1x3xi8>
          return %all : tensor<1x3xi8>
        }""")
    x = np.float32([[7.5, 0], [201, 0]])
    assert module(x, np.int64(0), np.bool_(False)).tolist() == [[7, -3, -3]]
    assert module(x, np.int64(1), np.bool_(True)).tolist() == [[201 - 256, -100, -1]]


def test_shapes_are_computed_as_indices(compiled):
    text = """
        func.func @main(%x: tensor<?x?xf32>) -> tensor<2x?xf32> {
          %axis = arith.constant 0 : index
          %one = arith.constant 1 : index
          %two = arith.constant 2 : index
          %rows = tensor.dim %x, %axis : tensor<?x?xf32>
          %shape = shape.shape_of %x : tensor<?x?xf32> -> tensor<2xindex>
          %columns = tensor.extract %shape[%one] : tensor<2xindex>
          %count = arith.muli %rows, %columns : index
          %half = arith.divsi %count, %two : index
          %new = tensor.from_elements %two, %half : tensor<2xindex>
          %y = stablehlo.dynamic_reshape %x, %new
              : (tensor<?x?xf32>, tensor<2xindex>) -> tensor<2x?xf32>
          return %y : tensor<2x?xf32>
        }"""
    module = compiled(text, "cpu")
    for shape in [(4, 3), (6, 5), (3, 8)]:
        x = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
        np.testing.assert_array_equal(module(x), x.reshape(2, -1), strict=True)


@pytest.mark.parametrize(
    ("op", "message"),
    [
        ("arith.cmpi less, %n, %n : index", "no predicate less"),
        ('"arith.cmpi"(%n, %n) {predicate = 10} : (index, index) -> i1', "no predicate 10"),
        ('"arith.truncf"(%f) {roundingmode = 2 : i32} : (f32) -> bf16', "round to the nearest"),
        ("arith.addi %n : index", "arith.addi"),
        ("tensor.dim %x, %n : tensor<2xf32>", "has no axis 1"),
        ("tensor.extract %x[] : tensor<2xf32>", "takes 1 indices, not 0"),
        ("tensor.from_elements %f : tensor<2xf32>", "do not make a tensor<2xf32>"),
    ],
)
def test_bad_ops_are_named(tmp_path, op, message):
    end = "%y : bf16" if "bf16" in op else "%f : f32"
    (path := tmp_path / "bad.mlir").write_text(f"""
        func.func @main(%x: tensor<2xf32>, %f: f32) -> {end.split()[-1]} {{
          %n = arith.constant 1 : index
          %y = {op}
          return {end}
        }}""")
    with pytest.raises(tflower.Error, match=message) as caught:
        tflower.compile(path, "interpreter")(np.zeros(2, np.float32), np.float32(1))
    assert not isinstance(caught.value, tflower.InternalError)
