"""Backends from other packages: what they are given, and what is done about their faults."""

import copy
import os
import pickle
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest

import tflower
from tflower.testing.arm_reference import ArmBackend
from tflower_compiler import ir
from tflower_tflite.format.writer import ModelWriter, Spec

LEDGER = Path(__file__).parent / "testdata" / "ledger.mlir"
X = np.float32([1, 4, 9])
LEVELS = ["stablehlo", "tosa"]

PROGRAMS = """
!i = tensor<i32>
!b = tensor<i1>

func.func @root(%x: tensor<3xf32>) -> tensor<3xf32> {
  %y = "tf.Sqrt"(%x) : (tensor<3xf32>) -> tensor<3xf32>
  return %y : tensor<3xf32>
}

// Its size is guessed to be 2.
func.func @window(%x: tensor<3xf32>, %start: tensor<1xi32>) -> tensor<?xf32> {
  %one = "tf.Const"() {value = dense<1> : tensor<1xi32>} : () -> tensor<1xi32>
  %two = "tf.Const"() {value = dense<2> : tensor<1xi32>} : () -> tensor<1xi32>
  %end = "tf.AddV2"(%start, %two) : (tensor<1xi32>, tensor<1xi32>) -> tensor<1xi32>
  %y = "tf.StridedSlice"(%x, %start, %end, %one)
      : (tensor<3xf32>, tensor<1xi32>, tensor<1xi32>, tensor<1xi32>) -> tensor<?xf32>
  return %y : tensor<?xf32>
}

// Both follow links until one leads to 0. Only the check ends them at a link that leads nowhere.
func.func @check_in_body(%links: tensor<3xi32>, %at: !i) -> !i {
  %end:2 = "tf.While"(%links, %at) {cond = @is_open, body = @follow}
      : (tensor<3xi32>, !i) -> (tensor<3xi32>, !i)
  return %end#1 : !i
}

func.func @check_in_condition(%links: tensor<3xi32>, %at: !i) -> !i {
  %end:2 = "tf.While"(%links, %at) {cond = @leads_on, body = @count}
      : (tensor<3xi32>, !i) -> (tensor<3xi32>, !i)
  return %end#1 : !i
}

// Counts to a link, which is 2**31 - 1 if an index beyond the end is clamped.
func.func @check_before_count(%links: tensor<3xi32>, %at: !i) -> !i {
  %zero = "tf.Const"() {value = dense<0> : !i} : () -> !i
  %one = "tf.Const"() {value = dense<1> : !i} : () -> !i
  %bound = "tf.Gather"(%links, %at) : (tensor<3xi32>, !i) -> !i
  %end = "tf.WhileRegion"(%zero) ({
  ^bb0(%n: !i):
    %is_below = "tf.Less"(%n, %bound) : (!i, !i) -> !b
    "tf.Yield"(%is_below) : (!b) -> ()
  }, {
  ^bb0(%n: !i):
    %next = "tf.AddV2"(%n, %one) : (!i, !i) -> !i
    "tf.Yield"(%next) : (!i) -> ()
  }) {is_stateless = true} : (!i) -> !i
  return %end : !i
}

func.func private @is_open(%links: tensor<3xi32>, %at: !i) -> !b {
  %zero = "tf.Const"() {value = dense<0> : !i} : () -> !i
  %is_open = "tf.NotEqual"(%at, %zero) : (!i, !i) -> !b
  return %is_open : !b
}

func.func private @follow(%links: tensor<3xi32>, %at: !i) -> (tensor<3xi32>, !i) {
  %next = "tf.Gather"(%links, %at) : (tensor<3xi32>, !i) -> !i
  return %links, %next : tensor<3xi32>, !i
}

func.func private @leads_on(%links: tensor<3xi32>, %at: !i) -> !b {
  %next:2 = func.call @follow(%links, %at) : (tensor<3xi32>, !i) -> (tensor<3xi32>, !i)
  %is_open = func.call @is_open(%links, %next#1) : (tensor<3xi32>, !i) -> !b
  return %is_open : !b
}

func.func private @count(%links: tensor<3xi32>, %at: !i) -> (tensor<3xi32>, !i) {
  %one = "tf.Const"() {value = dense<1> : !i} : () -> !i
  %next = "tf.AddV2"(%at, %one) : (!i, !i) -> !i
  return %links, %next : tensor<3xi32>, !i
}

func.func @nothing(%x: tensor<0x2xf32>) -> (tensor<0x2xf32>, tensor<f32>) {
  %axes = "tf.Const"() {value = dense<[0, 1]> : tensor<2xi32>} : () -> tensor<2xi32>
  %y = "tf.Neg"(%x) : (tensor<0x2xf32>) -> tensor<0x2xf32>
  %sum = "tf.Sum"(%y, %axes) : (tensor<0x2xf32>, tensor<2xi32>) -> tensor<f32>
  return %y, %sum : tensor<0x2xf32>, tensor<f32>
}

func.func @no_results(%x: tensor<3xf32>) {
  return
}
"""


@pytest.fixture
def program(tmp_path):
    def compile_(name, backend):
        (path := tmp_path / "programs.mlir").write_text(PROGRAMS)
        return tflower.compile(path, backend, exported_names=[name]).functions[name]

    return compile_


def ledger(backend):
    return tflower.compile(LEDGER, backend, exported_names=["add", "double", "pick"])


def refusing(*words):
    def edit(text):
        for word in words:
            if word in text:
                raise NotImplementedError(f"no {word}")
        return text

    return edit


@pytest.mark.parametrize("level", LEVELS)
def test_state_is_kept_around_it_and_a_failed_check_leaves_it(offer_backend, level):
    module = ledger(offer_backend("mine", level, refusing("ml_program", "variable", "tflower")))
    assert module.add(2) == 2
    assert module.double(30) == 120
    assert module.pick(X, 1) == 4
    with pytest.raises(tflower.InputError, match="index"):
        module.pick(X, 3)
    assert module.add(0) == 5


@pytest.mark.parametrize("level", LEVELS)
def test_a_wrong_guess_runs_again(offer_backend, program, level):
    window = program("window", offer_backend("mine", level))
    for start in range(4):
        np.testing.assert_array_equal(window(X, [start]), X[start : start + 2], strict=True)


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize(("name", "end"), [("check_in_body", 0), ("check_in_condition", 2)])
def test_a_failed_check_ends_a_loop(offer_backend, program, level, name, end):
    follow = program(name, offer_backend("mine", level))
    assert follow([1, 2, 0], 1) == end
    with pytest.raises(tflower.InputError, match="index"):
        follow([1, 2, 7], 1)


@pytest.mark.skipif(not os.getenv("TFLOWER_TOSA_TOOLS"), reason="TFLOWER_TOSA_TOOLS is not set")
@pytest.mark.parametrize(("op", "expected"), [("GATHER", [6, 8, 6]), ("DIV", [4, 3, 8])])
def test_what_fails_a_check_reaches_no_op_that_arm_would_stop_at(offer_backend, op, expected):
    compiled = []

    def edit(text):
        compiled.append(ArmBackend().compile(ir.parse_module(text)))
        return text

    backend = offer_backend("mine", "tosa", edit, lambda _: lambda *x: compiled[0].run(x, {}))
    model = ModelWriter()
    content = model.finish(model.op(op, [model.input([3], np.int32), model.input([3], np.int32)]))
    module = tflower.compile(content, backend)
    assert module([4, 6, 8], [1, 2, 1]).tolist() == expected
    with pytest.raises(tflower.InputError, match=r"out of bounds|division by zero"):
        module([4, 6, 8], [0, 99, 1])


def test_a_count_stays_one_and_does_not_start_after_a_failed_check(offer_backend, program):
    texts = []
    backend = offer_backend("mine", edit=lambda text: texts.append(text) or text)
    count = program("check_before_count", backend)
    assert count([1, 5, 2**31 - 1], 1) == 5
    with pytest.raises(tflower.InputError, match="index"):
        count([1, 5, 2**31 - 1], 3)
    condition = texts[0].partition("stablehlo.while")[2].partition("stablehlo.return")[0]
    assert condition.count('"stablehlo.compare"') == 1


@pytest.mark.parametrize("level", LEVELS)
def test_empty_tensors_never_reach_it(offer_backend, program, level):
    backend = offer_backend("mine", level, refusing("tensor<0"))
    empty, total = program("nothing", backend)(np.zeros((0, 2), np.float32))
    assert (empty.shape, total) == ((0, 2), 0)
    assert program("no_results", backend)(X) == ()


@pytest.mark.parametrize(("level", "seen"), [("stablehlo", np.uint8), ("tosa", np.int8)])
def test_arrays_have_the_types_of_the_text(offer_backend, level, seen):
    given = []
    backend = offer_backend("mine", level, wrap=lambda run: lambda x: given.append(x) or run(x))
    model = ModelWriter()
    x = model.feed(np.uint8([0, 127, 200]), scale=1.0, zero_point=0)
    content = model.finish(model.op("ADD", [x, x], Spec(np.uint8, 1.0, 0)))
    result = tflower.compile(content, backend)(*model.samples)
    np.testing.assert_array_equal(result, np.uint8([0, 254, 255]), strict=True)
    assert given[0].dtype == seen


def test_tosa_gets_64_bit_integers_only_if_they_fit_in_32(offer_backend):
    model = ModelWriter()
    content = model.finish(model.op("ARG_MAX", [model.input([2], np.int64), 0], np.int64))
    module = tflower.compile(content, offer_backend("mine", "tosa"))
    np.testing.assert_array_equal(module([3, 5]), np.int64(1), strict=True)
    with pytest.raises(tflower.UnsupportedError, match=r"'mine' refuses .* does not fit in int32"):
        module([2**32, 5])


def test_it_may_overwrite_arguments_and_reuse_results_from_any_thread(offer_backend, program):
    buffer = np.zeros(3, np.float32)

    def wrap(run):
        def in_place(x):
            np.sqrt(x, out=x)
            buffer[:] = x
            time.sleep(0.002)
            return [buffer]

        return in_place

    backend = offer_backend("mine", wrap=wrap)
    roots = [program("root", backend), program("root", backend)]
    inputs = [X * n * n for n in range(8)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda n: roots[n % 2](inputs[n]), range(8)))
    for n, result in enumerate(results):
        np.testing.assert_array_equal([result, inputs[n]], [np.sqrt(X) * n, X * n * n])


def test_it_compiles_in_the_usual_float_mode(offer_backend, program):
    halves = []
    smallest = np.finfo(np.float32).smallest_normal
    program("root", offer_backend("mine", edit=lambda text: halves.append(smallest / 2) or text))
    assert halves[0] > 0


def fail(results):
    raise RuntimeError("the device is lost")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (fail, "failed in a call: RuntimeError: the device is lost"),
        (lambda results: results[0], "returned a ndarray, not a list"),
        (lambda results: results[:1], "returned 1 results, but the text has 2"),
        (lambda r: [r[0], r[1][None]], r"returned float32\[1\] as result 1, .* float32\[\]"),
        (lambda r: [r[0], np.float64(r[1])], r"returned float64\[\] as result 1"),
    ],
)
def test_a_faulty_call_is_named_and_leaves_the_state(offer_backend, spoil, message):
    is_faulty = threading.Event()

    def wrap(run):
        return lambda *arrays: spoil(run(*arrays)) if is_faulty.is_set() else run(*arrays)

    module = ledger(offer_backend("mine", wrap=wrap))
    module.add(2)
    is_faulty.set()
    with pytest.raises(tflower.Error, match=f"the backend 'mine' {message}") as raised:
        module.add(5)
    assert raised.type is tflower.Error
    is_faulty.clear()
    assert module.add(1) == 3


@pytest.mark.parametrize(
    ("wrap", "message"),
    [(lambda run: None, "not a function"), (lambda run: lambda arrays: [], r"run\(\*arrays\)")],
)
def test_compile_must_give_a_function_of_the_arrays(offer_backend, wrap, message):
    with pytest.raises(tflower.Error, match=f"the backend 'mine' compiled to .*{message}"):
        ledger(offer_backend("mine", wrap=wrap))


def test_copies_and_files_stay_on_it(offer_backend, tmp_path):
    calls = []
    backend = offer_backend("mine", wrap=lambda run: lambda *x: calls.append(x) or run(*x))
    module = ledger(backend)
    module.add(2)
    module.save(path := tmp_path / "ledger.tflower")
    twins = [copy.deepcopy(module), pickle.loads(pickle.dumps(module)), tflower.load(path)]
    assert [twin.add(1) for twin in [*twins, module]] == [3] * 4
    assert len(calls) == 5
    sys.path.remove(str(tmp_path))
    with pytest.raises(tflower.UnsupportedError, match="no backend 'mine'"):
        tflower.load(path).add(1)


def chain():
    model = ModelWriter()
    x = model.input([3])
    for number, op in enumerate(["ABS", "SIN", "ABS", "SIN", "EXP", "NEG"]):
        x = model.op(op, [x])
        x.table.name = f"layer{number}"
    return model.finish(x)


@pytest.mark.parametrize(("level", "sine"), [("stablehlo", "sine"), ("tosa", "tosa.sin")])
def test_a_refusal_names_each_kind_of_op_and_its_first_node(offer_backend, level, sine):
    with pytest.raises(tflower.UnsupportedError) as raised:
        tflower.compile(chain(), offer_backend("mine", level, refusing(sine, ".exp")))
    assert str(raised.value).partition(": ")[2].splitlines() == [
        f"the backend 'mine' refuses tfl.sin at layer1: NotImplementedError: no {sine}",
        "  and tfl.exp at layer4: NotImplementedError: no .exp",
    ]
    assert isinstance(raised.value.__cause__, NotImplementedError)


@pytest.mark.parametrize(("word", "op"), [("gather", "gather"), ("while", "while")])
def test_a_refusal_tells_a_loop_from_its_body(offer_backend, program, word, op):
    with pytest.raises(tflower.UnsupportedError, match=rf"refuses stablehlo.{op}: [^\n]*$"):
        program("check_in_body", offer_backend("mine", edit=refusing(word)))


def test_a_backend_that_takes_nothing_blames_no_op(offer_backend):
    with pytest.raises(tflower.UnsupportedError, match=r"refuses the function: [^\n]*no main$"):
        tflower.compile(chain(), offer_backend("mine", edit=refusing("main")))


def test_what_tosa_cannot_say_is_refused(offer_backend):
    model = ModelWriter()
    content = model.finish(model.op("CAST", [model.input([3])], np.float64))
    with pytest.raises(tflower.UnsupportedError, match="'mine' refuses what tosa cannot express"):
        tflower.compile(content, offer_backend("mine", "tosa"))


def test_bad_entry_points_fail_only_their_users(offer_backend, tmp_path):
    lists = {
        "damaged": "[tflower.backends]\nno equals sign\n",
        "broken": "[tflower.backends]\nbroken = no_such_module\nplain = os\nmade = made:Made\n",
    }
    for name, text in lists.items():
        (tmp_path / f"{name}.dist-info").mkdir()
        (tmp_path / f"{name}.dist-info" / "entry_points.txt").write_text(text)
    (tmp_path / "made.py").write_text(
        "class Made:\n  level = 'tosa'\n  def compile(self, text): return lambda x: [x + 1]"
    )
    for name in "cpu", "twice", "twice", "mine":
        offer_backend(name, edit=refusing("main" if name != "mine" else "@@"))
    for name in "cpu", "mine":
        result = tflower.compile(chain(), name)(X)
        np.testing.assert_allclose(result, -np.exp(np.sin(abs(np.sin(X)))), rtol=1e-6)
    np.testing.assert_array_equal(tflower.compile(chain(), "made")(X), X + 1)
    for name, message in {
        "broken": r"'broken' \(no_such_module\) cannot be loaded: ModuleNotFoundError",
        "plain": "needs a `level`",
        "twice": "several packages offer the backend 'twice'",
        "absent": "choose one of: broken, cpu, .*made, mine",
    }.items():
        with pytest.raises(tflower.UnsupportedError, match=message):
            tflower.compile(chain(), name)


def test_our_own_backends_look_through_no_packages(monkeypatch):
    monkeypatch.delattr(metadata, "distributions")
    assert ledger("interpreter").add(1) == 1
