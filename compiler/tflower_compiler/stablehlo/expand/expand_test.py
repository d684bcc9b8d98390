"""StableHLO that only other producers write, as text, run on every backend against NumPy."""

import itertools

import ml_dtypes
import numpy as np
import pytest

from tflower_compiler import ir, pipeline
from tflower_compiler.stablehlo.canonicalize import FOLDER

RANDOM = np.random.default_rng(0)

F32, I32, I1 = "tensor<f32>", "tensor<i32>", "tensor<i1>"


def floats(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def listed(arrays):
    return ", ".join(str(ir.Type.of(np.asarray(array))) for array in arrays)


def binary(name, left, right, type_=F32):
    return f'"stablehlo.{name}"({left}, {right}) : ({type_}, {type_}) -> {type_}'


def comparison(direction, left, right, type_=F32):
    attribute = f"comparison_direction = #stablehlo<comparison_direction {direction}>"
    return f'"stablehlo.compare"({left}, {right}) {{{attribute}}} : ({type_}, {type_}) -> {I1}'


def region(types, results, **ops):
    """The arguments are %a, %b and so on. `results` maps the yielded values to their types."""
    arguments = ", ".join(f"%{name}: {type_}" for name, type_ in zip("abcd", types))
    body = "\n".join(f"%{name} = {op}" for name, op in ops.items())
    end = f'"stablehlo.return"({", ".join(results)}) : ({", ".join(results.values())}) -> ()'
    return f"{{^bb0({arguments}):\n{body}\n{end}}}"


# a + b + ab, which is associative with the identity 0, and is no single op.
GROWTH = region(
    [F32, F32],
    {"%z": F32},
    s=binary("add", "%a", "%b"),
    p=binary("multiply", "%a", "%b"),
    z=binary("add", "%s", "%p"),
)


def module_of(name, operands, results, attributes, regions, members=""):
    names = [f"%x{number}" for number in range(len(operands))]
    outputs = ", ".join(f"%y{number}" for number in range(len(results)))
    arguments = ", ".join(f"{name}: {listed([array])}" for name, array in zip(names, operands))
    blocks = f"({', '.join(regions)})" if regions else ""
    return ir.parse_module(f"""{members}
        func.func @main({arguments}) -> ({listed(results)}) {{
          {outputs} = "{name}"({", ".join(names)}) {blocks} {{{attributes}}}
              : ({listed(operands)}) -> ({listed(results)})
          return {outputs} : {listed(results)}
        }}""")


@pytest.fixture(params=sorted(pipeline.BACKENDS))
def expect(request):
    backend = pipeline.BACKENDS[request.param](1)

    def check(name, operands, expected, attributes="", regions=(), members="", tolerance=1e-5):
        operands = [np.array(operand, order="C") for operand in operands]
        name = name if "." in name else f"stablehlo.{name}"
        module = module_of(name, operands, expected, attributes, regions, members)
        for result, wanted in zip(backend.compile(module).run(operands, {}), expected, strict=True):
            np.testing.assert_allclose(result, wanted, tolerance, tolerance, strict=True)

    return check


@pytest.mark.parametrize("length", [0, 1, 13, 64])
def test_sort_by_two_keys(expect, length):
    major, minor = RANDOM.integers(0, 3, (length, 2), np.int32), floats(length, 2)
    comparator = region(
        [I32, I32, F32, F32],
        {"%z": I1},
        less=comparison("LT", "%a", "%b", I32),
        same=comparison("EQ", "%a", "%b", I32),
        more=comparison("GT", "%c", "%d"),
        tie=binary("and", "%same", "%more", I1),
        z=binary("or", "%less", "%tie", I1),
    )
    order = np.lexsort((-minor, major), axis=0)
    expected = [np.take_along_axis(x, order, 0) for x in (major, minor)]
    expect("sort", [major, minor], expected, "dimension = 0", [comparator])


@pytest.mark.parametrize("shape", [(3, 2, 50), (0, 2, 4), (1, 2, 1)])
def test_reduce_with_any_region(expect, shape):
    x = floats(*shape) / 10
    expected = np.prod(1 + x, (0, 2)) - 1
    expect("reduce", [x, np.float32(0)], [expected], "dimensions = array<i64: 2, 0>", [GROWTH])


def test_reduce_of_two_operands_keeps_their_order(expect):
    first_largest = region(
        [F32, I32, F32, I32],
        {"%value": F32, "%place": I32},
        keeps=comparison("GE", "%a", "%c"),
        value=binary("maximum", "%a", "%c"),
        place=f'"stablehlo.select"(%keeps, %b, %d) : ({I1}, {I32}, {I32}) -> {I32}',
    )
    x = floats(3, 300).round()
    operands = [x, np.indices(x.shape, np.int32)[1], np.float32(-np.inf), np.int32(0)]
    expected = [x.max(1), x.argmax(1).astype(np.int32)]
    expect("reduce", operands, expected, "dimensions = array<i64: 1>", [first_largest])


def test_reduce_window_with_any_region(expect):
    x = floats(5, 4) / 4
    spread = np.zeros((6, 9), np.float32)
    spread[1:, :7:2] = x
    windows = np.lib.stride_tricks.sliding_window_view(1 + spread, (3, 3))[::2, :, ::2]
    attributes = """window_dimensions = array<i64: 2, 3>, window_strides = array<i64: 2, 1>,
        window_dilations = array<i64: 2, 1>, base_dilations = array<i64: 1, 2>,
        padding = dense<[[1, 0], [0, 2]]> : tensor<2x2xi64>"""
    expect("reduce_window", [x, np.float32(0)], [windows.prod((2, 3)) - 1], attributes, [GROWTH])


def test_scatter_with_any_region_drops_what_is_outside(expect):
    x, starts, updates = floats(2, 6), np.int32([1, 2, -1, 5, 40]), floats(5, 2, 2)
    expected = 1 + x
    for (start, update), offset in itertools.product(zip(starts, updates), range(2)):
        if 0 <= start + offset < 6:
            expected[:, start + offset] *= 1 + update[:, offset]
    attributes = """scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [1, 2],
        scatter_dims_to_operand_dims = [1], index_vector_dim = 1>"""
    expect("scatter", [x, starts, updates], [expected - 1], attributes, [GROWTH])


def test_select_and_scatter(expect):
    x, source = np.float32([-3, -3, -1, -2, 5, 4, 4]), floats(4)
    expected = np.ones(7, np.float32)
    np.add.at(expected, [0, 2, 4, 5], source)
    regions = [
        region([F32, F32], {"%z": I1}, z=comparison("GE", "%a", "%b")),
        region([F32, F32], {"%z": F32}, z=binary("add", "%a", "%b")),
    ]
    attributes = """window_dimensions = array<i64: 3>, window_strides = array<i64: 2>,
        padding = dense<1> : tensor<1x2xi64>"""
    expect("select_and_scatter", [x, source, np.float32(1)], [expected], attributes, regions)


def test_map(expect):
    x, y = floats(2, 3), floats(2, 3)
    expect("map", [x, y], [x + y + x * y], "dimensions = array<i64: 0, 1>", [GROWTH])


def test_composite(expect):
    x, vector = floats(3), "tensor<3xf32>"
    twice = f"""func.func private @twice(%a: {vector}) -> {vector} {{
        %b = {binary("add", "%a", "%a", vector)}
        return %b : {vector} }}"""
    expect("composite", [x], [2 * x], 'name = "my.twice", decomposition = @twice', members=twice)


@pytest.mark.parametrize(("dtype", "bits"), [(np.float16, (5, 10)), (ml_dtypes.bfloat16, (8, 7))])
def test_reduce_precision(expect, dtype, bits):
    x = np.float32([*floats(20), 1 + 2**-8, 1 + 3 * 2**-11, -65520, 65519, 1e-30, np.nan, np.inf])
    with np.errstate(over="ignore"):
        expected = x.astype(dtype).astype(np.float32)
    attributes = "exponent_bits = {} : i32, mantissa_bits = {} : i32".format(*bits)
    expect("reduce_precision", [x], [expected], attributes, tolerance=0)


def test_upper_cholesky(expect):
    factor = np.triu(floats(4, 4)) / 4 + 2 * np.eye(4, dtype=np.float32)
    expect("cholesky", [np.triu(factor.T @ factor)], [factor], "lower = false")


@pytest.mark.parametrize("form", ["NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"])
def test_triangular_solve_from_the_right(expect, form):
    a, x = floats(3, 3) + 1j * floats(3, 3), floats(2, 3) + 1j * floats(2, 3)
    used = np.tril(a, -1) + np.eye(3, dtype=a.dtype)
    b = x @ {"NO_TRANSPOSE": used, "TRANSPOSE": used.T, "ADJOINT": used.T.conj()}[form]
    attributes = f"""left_side = false, lower = true, unit_diagonal = true,
        transpose_a = #stablehlo<transpose {form}>"""
    expect("triangular_solve", [a, b], [x], attributes)


@pytest.mark.parametrize(
    ("algorithm", "words"),
    [
        ("PHILOX", [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
        ("THREE_FRY", [0x6B200159, 0x99BA4EFE]),
    ],
)
def test_generators_give_their_published_answers_for_zero(expect, algorithm, words):
    attributes = f"rng_algorithm = #stablehlo<rng_algorithm {algorithm}>"
    expected = [np.uint64([0, 1]), np.uint32(words)]
    expect("rng_bit_generator", [np.uint64([0, 0])], expected, attributes, tolerance=0)


def test_batch_norm(expect):
    (x, gradient), (scale, offset) = floats(2, 4, 3).astype(float), floats(2, 3).astype(float)
    attributes = "epsilon = 0.25 : f32, feature_index = 1"

    def normalized(values):
        return (values - values.mean(0)) / np.sqrt(values.var(0) + 0.25)

    moments, result = [x.mean(0), x.var(0)], normalized(x) * scale + offset
    expect("batch_norm_training", [x, scale, offset], [result, *moments], attributes)
    expect("batch_norm_inference", [x, scale, offset, *moments], [result], attributes)
    steps = np.eye(x.size).reshape(-1, *x.shape) * 1e-6
    slopes = [((normalized(x + h) - normalized(x - h)) * scale * gradient).sum() for h in steps]
    expected = [np.reshape(slopes, x.shape) / 2e-6, (normalized(x) * gradient).sum(0)]
    operands = [x, scale, *moments, gradient]
    expect("batch_norm_grad", operands, [*expected, gradient.sum(0)], attributes)


def test_chlo_broadcasts_along_the_axes_given(expect):
    x, y = floats(3, 3), floats(3)
    expect("chlo.broadcast_add", [x, y], [x + y[:, None]], "broadcast_dimensions = array<i64: 0>")


def test_ops_that_need_expanding_fold():
    x = floats(2, 5)
    comparator = region([F32, F32], {"%z": I1}, z=comparison("LT", "%a", "%b"))
    module = module_of("stablehlo.sort", [x], [x], "dimension = 1", [comparator])
    [op] = ir.body_ops(ir.functions(module)["main"].body.block)
    np.testing.assert_array_equal(FOLDER.evaluate(op, [x]), [np.sort(x)])
