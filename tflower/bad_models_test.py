"""Models that contradict themselves are refused, with the cause and the node, before any code."""

import numpy as np
import pytest

import tflower
from tflower import _loading
from tflower._loading.building import build_module
from tflower._loading.sources import Source
from tflower_compiler import ir
from tflower_runtime import archive
from tflower_runtime.encoding import Document
from tflower_tflite.format.writer import ModelWriter, Spec

FOUR = "tensor<4xf32>"
MAIN = f"func.func @main(%x: {FOUR}, %n: tensor<i32>) -> {FOUR}"


@pytest.fixture
def refused(tmp_path):
    def check(source, cause, backend="cpu"):
        if isinstance(source, str):
            (tmp_path / "model.mlir").write_text(source)
            source = tmp_path / "model.mlir"
        with pytest.raises(tflower.InvalidModelError, match=cause):
            tflower.compile(source, backend)

    return check


def main(body, result="%y"):
    return f"{MAIN} {{\n{body}\nreturn {result} : {FOUR}\n}}"


def core_map(expression):
    value = f"#core.expr<i0 = range(4); {expression}>"
    return f'%y = "core.map"(%x, %n) {{value = {value}}} : ({FOUR}, tensor<i32>) -> {FOUR} loc("m")'


@pytest.mark.parametrize(
    ("quantization", "cause"),
    [
        ({"scale": -1.0}, "scale that is zero, negative or not finite"),
        ({"scale": np.nan}, "scale that is zero, negative or not finite"),
        ({"scale": [0.5, np.inf], "axis": 1}, "scale that is zero, negative or not finite"),
        ({"scale": [0.5, 0.5, 0.5], "axis": 1}, r"of shape \[1, 2\] has 3 scales for dimension 1"),
        ({"scale": [0.5, 0.5], "axis": 2}, "2 scales for dimension 2"),
        ({"scale": 0.5, "zero_point": 128}, "zero point 128, which int8 cannot hold"),
    ],
)
def test_quantization_parameters(refused, quantization, cause):
    model = ModelWriter()
    x = model.input([1, 2], np.int8, "x", **quantization)
    refused(model.finish(model.op("DEQUANTIZE", [x], np.float32)), f"the tensor 'x' .*{cause}")


def test_a_scale_of_zero_is_no_scale():
    model = ModelWriter()
    quantized = model.op("QUANTIZE", [model.input([2])], Spec(np.int8, scale=0.0))
    with pytest.raises(tflower.Error, match=r"tfl\.quantize.*t1"):
        tflower.compile(model.finish(quantized), "interpreter")


def test_packed_weights_that_their_buffer_cannot_hold(refused):
    model = ModelWriter()
    weights = model.constant([1, 2, 3, 4], "INT4")
    weights.table.shape = [5]
    refused(model.finish(weights), "needs 3 bytes, but its buffer has 2")


@pytest.mark.parametrize(
    ("builtin", "shapes", "options"),
    [
        ("ADD", [[2, 3], [4]], {}),
        ("ADD", [[2]], {}),
        ("CONV_2D", [[3], [3], [3]], {"stride_w": 1, "stride_h": 1}),
        ("CONV_2D", [[1, 2, 2, 1], [1, 1, 1, 1], [1]], {"stride_w": 0, "stride_h": 0}),
        ("FULLY_CONNECTED", [[1, 3], [2, 4], [2]], {}),
        ("CONCATENATION", [[2], [2]], {"axis": 5}),
        ("HASHTABLE_SIZE", [], {}),
    ],
)
def test_operands_that_do_not_fit_an_operator(refused, builtin, shapes, options):
    model = ModelWriter()
    result = model.op(builtin, [model.input(shape) for shape in shapes], np.float32, **options)
    refused(model.finish(result), f"tfl.{builtin.lower()} at t{len(shapes)}")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            main(f'%y = "tf.Neg"(%y) : ({FOUR}) -> {FOUR} loc("n")'),
            "tf.Neg at n uses a value before",
        ),
        (main(f"%y = func.call @main(%x, %n) : ({FOUR}, tensor<i32>) -> {FOUR}"), "calls itself"),
        (main(f"%y = func.call @other(%x) : ({FOUR}) -> {FOUR}"), "'other' is not defined"),
        (main("", "%x") * 2, "'main' is defined twice"),
        (f'{MAIN} {{ %y = "tf.Neg"(%x) : ({FOUR}) -> {FOUR} }}', "must end with its only return"),
        (main('%y = "tf.Neg"(%x) : (tensor<4xf32>) -> f32', "%x"), "f32, which is no tensor's"),
        (
            main(f'%y = "tf.Const"() {{value = dense<1.0> : tensor<3xf32>}} : () -> {FOUR}'),
            "holds tensor<3xf32>, not tensor<4xf32>",
        ),
        (
            main(f'%y = "stablehlo.negate"(%n) : (tensor<i32>) -> {FOUR} loc("n")'),
            "stablehlo.negate at n gives tensor<i32>, not tensor<4xf32>",
        ),
        (main(f'%y = "tflower.divide"(%x) : ({FOUR}) -> {FOUR}'), "operand .y. is missing"),
        (main(f'%y = "stablehlo.xor"(%x, %x) : ({FOUR}, {FOUR}) -> {FOUR}'), "xor does not take"),
        (main(f'%y = "{"stablehlo.negate" * 9}'), "closing string"),
    ],
)
def test_malformed_mlir(refused, text, cause):
    refused(text, cause)


@pytest.mark.parametrize(
    "op",
    [
        f'"tfl.if"(%flag) ({{ NOTHING }}, {{ NOTHING }}) : (tensor<i1>) -> {FOUR}',
        f""" "tfl.while"(%x) ({{ ^bb0(%a: {FOUR}): "tfl.yield"(%flag) : (tensor<i1>) -> () }},
            {{ ^bb0(%a: {FOUR}): NOTHING }}) : ({FOUR}) -> {FOUR}""",
    ],
    ids=["if", "while"],
)
def test_a_region_that_yields_no_tensor(refused, op):
    nothing = '%none = "tfl.no_value"() {value} : () -> none  "tfl.yield"(%none) : (none) -> ()'
    flag = '%flag = "tfl.cast"(%n) : (tensor<i32>) -> tensor<i1>'
    refused(main(f"{flag} %y = {op.replace('NOTHING', nothing)}"), "leaves out a result")


@pytest.mark.parametrize("values", ["dense<1> : tensor<2xi2>", "dense<1> : tensor<i64>"])
def test_a_table_whose_values_are_no_rows(tmp_path, values):
    (tmp_path / "model.mlir").write_text(f"""func.func @main() -> tensor<i64> {{
      %table = "tf.HashTableV2"() {{table_keys = dense<[1, 2]> : tensor<2xi64>,
        table_values = {values}}} : () -> tensor<!tf_type.resource>
      %size = "tf.LookupTableSizeV2"(%table) : (tensor<!tf_type.resource>) -> tensor<i64>
      return %size : tensor<i64>
    }}""")
    with pytest.raises(tflower.InvalidModelError, match="keys and values must be rows"):
        tflower.compile(tmp_path / "model.mlir", "interpreter")()


def test_a_variable_whose_name_is_no_string(refused):
    text = """func.func @main() -> tensor<f32> {
        %v = "tfl.var_handle"() {container = "", shared_name = dense<1.0> : tensor<2xf32>}
            : () -> tensor<!tf_type.resource>
        %y = "tfl.read_variable"(%v) : (tensor<!tf_type.resource>) -> tensor<f32>
        return %y : tensor<f32> }"""
    refused(text, "shared_name")


@pytest.mark.parametrize(
    ("op", "result"),
    [
        ('"tf.StringLower"(%x)', "!tf_type.string"),
        ('"tf.StaticRegexFullMatch"(%x) {pattern = "a"}', "i1"),
    ],
)
def test_numbers_for_an_op_on_strings(tmp_path, op, result):
    (path := tmp_path / "model.mlir").write_text(
        f"""func.func @main(%x: tensor<2xi64>) -> tensor<2x{result}> {{
        %y = {op} : (tensor<2xi64>) -> tensor<2x{result}>
        return %y : tensor<2x{result}> }}"""
    )
    with pytest.raises(tflower.InvalidModelError, match="takes strings"):
        tflower.compile(path)([1, 2])


def test_a_shape_that_only_the_bounds_reveal(refused):
    """The indices have a batch of 2, and the values only one of 1."""
    types = "(tensor<1x4x1xf32>, tensor<2x4xi32>) -> tensor<2x4x1xf32>"
    text = f"""func.func @main(%x: tensor<1x4x1xf32>, %i: tensor<2x4xi32>) -> tensor<2x4x1xf32> {{
        %y = "tosa.gather"(%x, %i) : {types} loc("g")
        return %y : tensor<2x4x1xf32> }}"""
    refused(text, " at g: ")


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("in0.f32[i0 + 1]", "may read outside"),
        ("in0.f32[i0 + -1]", "may read outside"),
        ("in0.f32[i0 + 2, lt(i0, 3)]", "may read outside"),
        ("in0.f32[index(in1.s32[0])]", "may read outside"),
        ("in0.f32[index(min(in1.s32[0], s32(3)))]", "may read outside"),
        ("f32(in0.f64[i0])", "reads f64 from"),
        ("in2.f32[i0]", "no operand in2"),
        ("i1 = range(2); in0.f32[i1]", "an index that is not one of"),
        ("in1.s32[0]", "s32 values cannot go into"),
        ("f32(div(s32(1), in1.s32[0]))", "division may be by zero"),
    ],
)
def test_core_that_may_leave_its_tensors(refused, expression, cause):
    refused(main(core_map(expression)), f"core.map at m: .*{cause}", "interpreter")


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("select(lt(i0, 2), in0.f32[i0 + 2, lt(i0, 2)], f32(0.0))", [3, 4, 0, 0]),
        (
            "c = eq(mod(i0, 3), 0); select(c, f32(0.0), in0.f32[3*i0 + -3, xor(c, b1(1))])",
            [0, 1, 4, 0],
        ),
        ("in0.f32[index(max(min(in1.s32[0], s32(3)), s32(0)))]", [4, 4, 4, 4]),
    ],
)
def test_core_whose_conditions_keep_it_inside(tmp_path, expression, expected):
    (tmp_path / "model.mlir").write_text(main(core_map(expression)))
    assert tflower.compile(tmp_path / "model.mlir")([1, 2, 3, 4], 99).tolist() == expected


def test_a_scatter_that_may_leave_its_tensor(refused):
    formulas = {"value": "f32(0.0)", "position": "i0 = range(4); 2*i0", "valid": "b1(1)"}
    attributes = "".join(f"{name} = #core.expr<{text}>, " for name, text in formulas.items())
    attributes += 'extents = array<i64: 4>, combine = "set", unique = true'
    refused(main(f'%y = "core.scatter"(%x) {{{attributes}}} : ({FOUR}) -> {FOUR}'), "write outside")


LOOPS = """
"loops.kernel"() ({
  "loops.tasks"() ({
    "loops.for"() ({
      "loops.when"() ({
        "loops.store"() {buffer = "out", valid = #core.expr<b1(1)>,
          position = #core.expr<n = range(3); l = lanes(2); 2*n + l>,
          value = #core.expr<n = range(3); l = lanes(2); neg(in0.f32[l + 2*n])>} : () -> ()
        "loops.yield"() : () -> ()
      }) {condition = #core.expr<n = range(3); lt(n, 2)>} : () -> ()
      "loops.yield"() : () -> ()
    }) {variable = #core.expr<n = range(3); n>} : () -> ()
    "loops.yield"() : () -> ()
  }) {variables = []} : () -> ()
  "loops.yield"() : () -> ()
}) {sym_name = "negate", inputs = 1} : () -> ()
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> attributes {arena_bytes = 16} {
  %t = "loops.scratch"() {offset = 0} : () -> tensor<4xf32>
  %y = "loops.output"() {number = 0} : () -> tensor<4xf32>
  "loops.dispatch"(%t, %x) {kernel = @negate} : (tensor<4xf32>, tensor<4xf32>) -> ()
  "loops.dispatch"(%y, %t) {kernel = @negate} : (tensor<4xf32>, tensor<4xf32>) -> ()
  return %y : tensor<4xf32>
}
"""


def test_sound_loops(tmp_path):
    (tmp_path / "model.mlir").write_text(LOOPS)
    assert tflower.compile(tmp_path / "model.mlir")([1, 2, 3, 4]).tolist() == [1, 2, 3, 4]


def test_loops_that_store_one_element_on_a_condition(tmp_path):
    text = LOOPS.replace("l = lanes(2); ", "").replace("2*n + l", "n").replace("l + 2*n", "n")
    text = text.replace("<b1(1)>", "<n = range(3); lt(n, 1)>").replace("(%y, %t)", "(%y, %x)")
    (tmp_path / "model.mlir").write_text(text)
    assert tflower.compile(tmp_path / "model.mlir")([1, 2, 3, 4])[0] == -1


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("lt(n, 2)", "lt(n, 3)", "negate: it may reach outside the 16 bytes"),
        ("2*n + l>", "2*n + l + 1>", "outside the 16 bytes of out"),
        ("in0.f32[l + 2*n]", "f32(in0.f64[l + 2*n])", "outside the 16 bytes of in0"),
        ("in0.f32", "in1.f32", "no buffer in1"),
        ("in0.f32[l + 2*n]", "a.f32", "has no value here"),
        ("n = range(3); n>", "n = range(9); n>", "has no value here"),
        ('buffer = "out"', 'buffer = "in0"', "stores to in0"),
        ("arena_bytes = 16", "arena_bytes = 15", "leaves the arena"),
        ("offset = 0", "offset = false", "'offset' is of the wrong kind"),
        ("number = 0", "number = 1", "not result 1"),
        ("(%t, %x)", "(%x, %t)", "writes to an input"),
        ("inputs = 1", "inputs = 2", "takes 3 buffers"),
        ("return %y", "return %t", "not result 0"),
        ("= 16}", '= 16, state_inputs = ["total"]}', "do not end the types"),
    ],
)
def test_loops_that_may_leave_their_buffers(refused, old, new, cause):
    assert old in LOOPS
    refused(LOOPS.replace(old, new), cause)


def counter():
    model = ModelWriter()
    handle = model.op("VAR_HANDLE", [], "RESOURCE", shared_name="total")
    old = model.op("READ_VARIABLE", [handle], Spec(shape=[2]))
    total = model.op("ADD", [model.input([2]), old], Spec(shape=[2]))
    model.op("ASSIGN_VARIABLE", [handle, total], [])
    return model.finish(total)


@pytest.fixture
def edited(tmp_path):
    """Loads a saved module once `edit` has changed its index, behind a checksum that matches."""

    def load(edit):
        index = archive.decode(
            _loading.to_bytes(build_module(Source.of(counter()), "cpu")._instance)
        )
        edit(index)
        archive.write(tmp_path / "model.tflower", archive.encode(index))
        return tflower.load(tmp_path / "model.tflower")

    return load


def test_saved_code_is_not_run_on_other_sizes_than_its_own(edited):
    def shrink_results(index):
        signature = index["programs"][0]["code"][0]["signature"]
        signature["results"] = [((1,), dtype) for _, dtype in signature["results"]]

    assert edited(shrink_results)([1, 2]).tolist() == [1, 2]


def _shrink_state(index):
    index["state"]["total"] = np.zeros(1, np.float32)


def _narrow_input(index):
    index["default"][0]["inputs"][0]["type"]["dtype"] = "float16"


def _drop_an_op(index):
    module = index["modules"][0].read()
    next(member for member in module["members"] if "body" in member)["body"]["ops"].pop(0)
    index["modules"][0] = Document(lambda: module)
    index["programs"][0]["code"] = []


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (_shrink_state, "the variable 'total' is no tensor<2xf32>"),
        (_narrow_input, "unlike its ports"),
        (_drop_an_op, "does not follow the format"),
    ],
)
def test_a_saved_module_that_contradicts_itself(edited, edit, cause):
    with pytest.raises(tflower.InvalidModelError, match=cause):
        edited(edit)([1, 2])


def test_a_saved_port_that_lacks_a_member(edited):
    module = edited(lambda index: index["default"][0]["inputs"][0].pop("recorded_shape"))
    with pytest.raises(tflower.InvalidModelError, match="does not follow the format"):
        _ = module.inputs


def test_a_rank_that_a_lowering_trips_over_keeps_its_traceback():
    patterns = ir.Patterns()

    @patterns.lowers("tf.Neg")
    def faulty(x: ir.Value) -> ir.Value:
        return x.shape[7]

    module = ir.parse_module(main(f'%y = "tf.Neg"(%x) : ({FOUR}) -> {FOUR} loc("n")'))
    with pytest.raises(tflower.InvalidModelError, match=r"tf.Neg at n: .*4xf32") as raised:
        ir.convert_module(module, ir.Rules(patterns, ()))
    assert isinstance(raised.value.__cause__, IndexError)
