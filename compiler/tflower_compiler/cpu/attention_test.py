"""Attention in its many forms and awkward sizes, against NumPy in float64."""

import functools
import math
from dataclasses import dataclass, replace

import numpy as np
import pytest

from tflower_compiler import ir, pipeline
from tflower_compiler.cpu import targets
from tflower_compiler.expr.size_scopes import Scope
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.tracing import trace_module

LOWEST = float(np.finfo(np.float32).min)
UNITS = {unit.name: unit for unit in (targets.AVX512, targets.AVX2, targets.NEON)}


@dataclass(frozen=True)
class Form:
    """Queries are [rows, groups, heads, depth]. A layout orders groups, keys and entries."""

    rows: int
    keys: int
    groups: int = 2
    heads: int = 1
    depth: int = 16
    width: int = 16
    key_layout: str = "gke"
    value_layout: str = "gke"
    repeats: bool = False
    """Whether keys and values are repeated for each head. If not, the heads become rows."""
    mask: str = "add"
    is_safe: bool = False
    """Whether a row with every score at -inf gives zero, as in PyTorch."""
    cap: float = 0
    stored: type = np.float32
    unit: str = "avx512"
    general: tuple[str, ...] = ()
    """The fields that are symbols in the code."""


def traced(form, queries, keys, values, mask):
    def heads_of(x, layout):
        x = hlo.transpose(hlo.convert(x, np.float32), [layout.index(axis) for axis in "gke"])
        if not form.repeats:
            return x
        each = hlo.broadcast_to(hlo.expand_dims(x, 1), (form.groups, form.heads, *x.shape[1:]))
        return hlo.reshape(each, [form.groups * form.heads, *x.shape[1:]])

    keys, values = heads_of(keys, form.key_layout), heads_of(values, form.value_layout)
    batches, shape = keys.shape[0], (form.groups, form.heads, form.rows)
    queries = hlo.reshape(hlo.transpose(queries, [1, 2, 0, 3]), [batches, -1, form.depth])
    scores = hlo.reshape(hlo.matmul(queries, keys, transpose_rhs=True), [*shape, form.keys])
    scores = hlo.tanh(scores / form.cap) * form.cap if form.cap else scores
    if form.mask == "causal":
        mask = hlo.iota(scores.shape, 3, np.int32) <= hlo.iota(scores.shape, 2, np.int32)
    if form.mask == "add":
        scores += mask
    elif form.mask == "blend":
        scores = scores * mask - (1 - mask) * 1e10
    elif form.mask != "none":
        scores = hlo.select(hlo.broadcast_to(mask, scores.shape), scores, -1e9)
    powers = hlo.exponential(scores - hlo.reduce("maximum", scores, [3], keep_dims=True))
    weights = powers / hlo.reduce("add", powers, [3], keep_dims=True)
    if form.is_safe:
        is_used = hlo.reduce("or", ~hlo.equal(scores, -math.inf), [3], keep_dims=True)
        weights = hlo.select(hlo.broadcast_to(~is_used, weights.shape), 0, weights)
    if form.mask == "twice":
        weights *= hlo.convert(mask, np.float32)
    result = hlo.matmul(hlo.reshape(weights, [batches, -1, form.keys]), values)
    return hlo.transpose(hlo.reshape(result, [*shape, form.width]), [2, 0, 1, 3])


def expected(form, queries, keys, values, mask):
    with np.errstate(all="ignore"):
        scores = np.einsum("rghe,gke->ghrk", np.float64(queries), np.float64(keys))
        scores = np.tanh(scores / form.cap) * form.cap if form.cap else scores
        if form.mask == "add":
            # A large mask swallows the score, as it does in float32.
            scores = np.where(mask < -1e8, np.float32(scores + mask), scores + mask)
        elif form.mask != "none":
            is_open = np.tri(*scores.shape[2:]) if form.mask == "causal" else mask
            scores = np.where(is_open, scores, -1e9)
        powers = np.exp(scores - scores.max(-1, keepdims=True))
        weights = powers / powers.sum(-1, keepdims=True) * (mask if form.mask == "twice" else 1)
        if form.is_safe:
            weights = np.where(np.isneginf(scores).all(-1, keepdims=True), 0, weights)
        return np.einsum("ghrk,gke->rghe", weights, np.float64(values))


def operands(form):
    random = np.random.default_rng(0)
    queries = random.normal(0, form.depth**-0.5, (form.rows, form.groups, form.heads, form.depth))
    keys, values = (
        random.normal(0, 2, (form.groups, form.keys, size)).astype(form.stored)
        for size in (form.depth, form.width)
    )
    return np.float32(queries), keys, values


def window(form, end, length=math.inf, masked=LOWEST):
    """The mask of rows that end at the key `end`, each of which sees `length` keys."""
    distance = np.arange(end - form.rows, end)[:, None] - np.arange(form.keys)
    is_open = (distance >= 0) & (distance < length)
    if form.mask == "add":
        return np.float32(np.where(is_open, 0, masked))
    return np.float32(is_open) if form.mask == "blend" else is_open


def laid_out(form, queries, keys, values, mask):
    pairs = (keys, form.key_layout), (values, form.value_layout)
    return [queries, *(np.einsum(f"gke->{layout}", x).copy() for x, layout in pairs), mask]


@functools.cache
def compiled(form):
    """The executable, and the text of its `core` and `loops`."""
    arrays, scope = laid_out(form, *operands(form), window(form, form.keys)), Scope()
    symbols = {name: scope.symbol(getattr(form, name)) for name in form.general}
    sizes = {size.hint: size for size in symbols.values()}
    types = [ir.Type([sizes.get(size, size) for size in x.shape], x.dtype) for x in arrays]
    module, texts = trace_module(functools.partial(traced, replace(form, **symbols)), types), {}
    backend = pipeline.CpuBackend(2, replace(targets.host_target(), unit=UNITS[form.unit]))
    executable = backend.compile(module, lambda level, x: texts.update({level: ir.print_module(x)}))
    assert "@attention0" in texts["loops"]
    return executable, texts


def run(form, *arrays):
    executable, arrays = compiled(form)[0], laid_out(form, *arrays)
    if form.general:
        executable = executable.for_shapes([array.shape for array in arrays])
    return executable.run(arrays, {})[0]


def check(form, *arrays):
    np.testing.assert_allclose(run(form, *arrays), expected(form, *arrays), rtol=1e-5, atol=1e-5)


DECODE = Form(1, 512, heads=3)
PREFILL = Form(40, 256, heads=2, repeats=True, key_layout="kge", value_layout="gek")
FORMS = [
    DECODE,
    PREFILL,
    Form(1, 331, heads=5, depth=20, width=7, value_layout="gek", mask="select", unit="avx2"),
    Form(3, 257, groups=1, heads=3, depth=5, width=40, key_layout="gek", cap=5, unit="neon"),
    Form(2, 300, mask="none", stored=np.float16, key_layout="keg", repeats=True, heads=2),
    Form(37, 67, heads=2, depth=9, width=3, mask="twice", unit="neon"),
    Form(50, 131, width=1, mask="blend", stored=np.float16, unit="avx2"),
    Form(150, 150, groups=1, mask="causal"),
]


@pytest.mark.parametrize("form", FORMS)
def test_causal_masks_and_windows(form):
    for end in form.rows, form.keys // 2, form.keys:
        for length in 1, 70, math.inf:
            check(form, *operands(form), window(form, max(end, form.rows), length))


GENERAL = [
    replace(PREFILL, general=("rows", "keys")),
    replace(DECODE, general=("keys",), unit="avx2"),
    Form(37, 67, groups=5, depth=9, mask="twice", unit="neon", general=("rows", "keys", "groups")),
]


@pytest.mark.parametrize("general", GENERAL)
def test_one_code_for_any_size(general):
    for rows, keys in [(1, 1), (1, 300), (3, 15), (8, 64), (9, 17), (33, 65), (70, 127)]:
        sizes = {"rows": rows, "keys": keys, "groups": 1 + keys % 3}
        form = replace(general, **{name: sizes[name] for name in general.general})
        for end, length in (keys, math.inf), (keys // 2, 70), (keys, 1):
            arrays = *operands(form), window(form, max(end, form.rows), length)
            np.testing.assert_allclose(run(general, *arrays), expected(form, *arrays), 1e-5, 1e-5)
    # The key that fills up the last block counts once.
    queries, keys, values = operands(form)
    values[:, -1] = math.inf
    assert np.isposinf(run(general, queries, keys, values, window(form, 999))).all()


@pytest.mark.parametrize("form", [DECODE, PREFILL, *(Form(n, 256, is_safe=True) for n in (2, 16))])
@pytest.mark.parametrize("masked", [-math.inf, LOWEST, -1e9])
def test_a_row_that_is_wholly_masked(form, masked):
    mask = window(form, 100, masked=masked)
    mask[-1] = masked
    check(form, *operands(form), mask)


@pytest.mark.parametrize("form", [DECODE, PREFILL])
@pytest.mark.parametrize(("masked", "score"), [(-1e4, 2e4), (-1e9, 2e9), (-1e38, 2e38)])
def test_a_large_score_gets_through_a_finite_mask(form, masked, score):
    queries, keys, values = operands(form)
    queries[..., 0], keys[:, -9, 0] = 1, score
    result = run(form, queries, keys, values, window(form, 50, masked=masked))
    np.testing.assert_allclose(result, np.broadcast_to(values[:, None, -9], result.shape), 1e-6)


@pytest.mark.parametrize("form", [DECODE, PREFILL])
@pytest.mark.parametrize("masked", [-math.inf, LOWEST, -1e4])
def test_masked_blocks_are_not_read(form, masked):
    queries, keys, values = operands(form)
    mask = window(form, 190, 20, masked)
    truth = expected(form, queries, keys, values, mask)
    # A finite mask hides only small scores, so those keys are read.
    for cache in [values] if masked == -1e4 else [keys, values]:
        cache[:, :128] = cache[:, 192:] = np.nan
    np.testing.assert_allclose(run(form, queries, keys, values, mask), truth, atol=1e-5)


@pytest.mark.parametrize("form", [DECODE, PREFILL])
@pytest.mark.parametrize("operand", range(4))
@pytest.mark.parametrize("special", [math.nan, math.inf])
def test_what_is_not_finite_in_an_open_place_reaches_the_result(form, operand, special):
    arrays = [*operands(form), window(form, 129, masked=-math.inf)]
    arrays[operand][[(0, 0, 0, 0), (0, 128, 3), (0, 64, 3), (-1, 200)][operand]] = special
    # Rows that the mask keeps from that key may be spared.
    rows = slice(-1, None) if operand == 1 else slice(None)
    result, truth = run(form, *arrays)[rows], expected(form, *arrays)[rows]
    np.testing.assert_allclose(result, truth, atol=1e-5)


def test_the_largest_values_do_not_overflow():
    queries, keys, values = operands(DECODE)
    result = run(DECODE, queries * 0, keys, values * 0 + 3e38, window(DECODE, DECODE.keys))
    np.testing.assert_allclose(result, 3e38, 1e-5)


def test_a_long_sum_does_not_drift():
    form = Form(16, 2**17, groups=1, depth=4, width=4, mask="none")
    queries, keys, values = operands(form)
    result = run(form, queries * 0, keys, values * 0 + 0.1, window(form, form.keys))
    np.testing.assert_allclose(result, 0.1, 1e-6)


def test_memory_grows_with_the_length():
    form = Form(4096, 4096, groups=1, mask="causal")
    types = [ir.Type.of(x) for x in (*operands(form), np.zeros(1, bool))]
    module = trace_module(functools.partial(traced, form), types)
    program = pipeline.entry_function(pipeline.lower_to_loops(module, targets.host_target()))
    assert ir.attributes_of(program)["arena_bytes"] < types[0].nbytes


@pytest.mark.parametrize("level", ["core", "loops"])
def test_by_way_of_text(level):
    arrays = *operands(DECODE), window(DECODE, 200)
    module = ir.parse_module(compiled(DECODE)[1][level])
    for backend in [pipeline.CpuBackend(1), pipeline.InterpreterBackend()][: 1 + (level == "core")]:
        [result] = backend.compile(module).run(laid_out(DECODE, *arrays), {})
        np.testing.assert_allclose(result, expected(DECODE, *arrays), atol=1e-5)
