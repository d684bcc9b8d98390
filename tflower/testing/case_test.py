"""The harness, shown to fail on backends that are broken on purpose."""

import types
import unittest

import numpy as np
import pytest
import tensorflow as tf
from absl import flags

import tflower
from tflower import testing
from tflower.testing import modules
from tflower_compiler import ir, pipeline

VECTOR = tf.TensorSpec([2], tf.float32)


class Counter(tf.Module):
    def __init__(self):
        self.total = tf.Variable(np.random.uniform(1, 2, 2).astype(np.float32))  # noqa: NPY002

    @tf.function(input_signature=[VECTOR, VECTOR])
    def add(self, values, scale):
        return {"total": self.total.assign_add(values * scale), "given": [values]}

    @tf.function(input_signature=[])
    def read(self):
        return self.total + 0.0

    @tf.function
    def twice(self, x):
        return x + x


def counting(module):
    module.add(testing.uniform([2]), scale=[2.0, 3.0])
    module.add(testing.ndarange([2]), testing.uniform([2]))
    module.read()


@pytest.fixture
def set_flags(monkeypatch):
    def set_(**values):
        for name, value in values.items():
            monkeypatch.setattr(flags.FLAGS[name], "value", value)

    set_(reference_backend=None, target_backends=["interpreter"], artifacts_dir=None)
    monkeypatch.delenv("TEST_UNDECLARED_OUTPUTS_DIR", raising=False)
    return set_


@pytest.fixture
def break_backend(monkeypatch, set_flags, request):
    """Adds a target whose calls go through `fault(run, inputs, state)`, and returns its name."""

    def add(fault):
        def compile_(module, observe):
            run = pipeline.InterpreterBackend().compile(module, observe).run
            return types.SimpleNamespace(run=lambda inputs, state: fault(run, inputs, state))

        name = f"broken_{abs(hash(request.node.name))}"
        monkeypatch.setitem(
            pipeline.BACKENDS, name, lambda threads: types.SimpleNamespace(compile=compile_)
        )
        set_flags(target_backends=[name, "interpreter"])
        return name

    return add


def failure(*trace_functions, module_class=Counter):
    """The messages of a test case with a test for each function; empty if all pass."""

    class Case(testing.TracedModuleTestCase):
        def test_it(self):
            self.compare_backends(self.calls, testing.compile_tf_module(module_class))

    result = unittest.TestResult()
    for trace_function in trace_functions:
        case = Case("test_it")
        case.calls = trace_function
        case.run(result)
    assert result.errors == []
    return "".join(text.partition("AssertionError: ")[2] for _, text in result.failures)


def each_result(change):
    return lambda run, inputs, state: [change(result) for result in run(inputs, state)]


def test_a_backend_that_cannot_run_fails_only_if_it_is_named(set_flags, monkeypatch):
    def without_device(threads):
        raise tflower.UnsupportedError("there is no device")

    monkeypatch.setitem(pipeline.BACKENDS, "vulkan", without_device)
    uncached = modules._backends_that_run_here.__wrapped__
    monkeypatch.setattr(modules, "_backends_that_run_here", uncached)
    set_flags(target_backends=None)
    with pytest.warns(UserWarning, match="vulkan is left out"):
        targets = testing.compile_tf_module(Counter).tar_modules
    assert [target.backend for target in targets] == ["interpreter", "cpu"]
    set_flags(target_backends=["vulkan"])
    assert "there is no device" in failure(counting)


def test_sound_backends_pass(set_flags):
    set_flags(target_backends=[*pipeline.BACKENDS, "tflite"])
    assert failure(counting, lambda module: module.twice(np.int32([1, 2]))) == ""


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x + np.float32([0, 1e-3]), "1 of 2 elements differ; the worst is at [1]"),
        (lambda x: x[None], "expected the shape (2,), but got (1, 2)"),
        (lambda x: x.astype(np.float64), "expected the type float32, but got float64"),
        (lambda x: (x,), "expected an array, but got a tuple of 1"),
    ],
)
def test_a_wrong_result_fails(break_backend, change, message):
    name = break_backend(each_result(change))
    text = failure(counting)
    assert f"{name}: call 1, add, output['total']: {message}" in text
    assert "interpreter:" not in text


def test_wrong_state_fails(break_backend):
    name = break_backend(lambda run, inputs, state: run(inputs, dict(state)))
    text = failure(counting)
    assert "call 0" not in text
    assert f"{name}: call 2, read, output: " in text


def test_a_call_sets_its_own_tolerance(break_backend):
    break_backend(each_result(lambda x: x * np.float32(1.001)))
    assert failure(lambda module: (module.read(rtol=2e-3), module.read(tolerance=2e-3))) == ""
    assert "call 1" in failure(lambda module: (module.read(atol=0.1), module.read()))
    assert "call 0" in failure(lambda module: module.read(tolerance=5e-4))


def test_one_exception_does_not_hide_another_backend(break_backend, set_flags):
    name = break_backend(each_result(np.negative))
    set_flags(target_backends=["absent", name])
    text = failure(counting)
    assert "absent: compiling raised UnsupportedError" in text
    assert f"{name}: call 2, read" in text


def test_an_exception_in_a_call_fails(break_backend):
    name = break_backend(lambda run, inputs, state: 1 / 0)
    assert f"{name}: call 0, add: raised ZeroDivisionError" in failure(counting)


def test_a_target_must_raise_where_the_reference_does(break_backend):
    class Strict(tf.Module):
        @tf.function(input_signature=[VECTOR])
        def check(self, x):
            return tf.debugging.check_numerics(x, "x")

    def calls(module):
        with pytest.raises(tflower.InputError):
            module.check([1.0, np.nan])

    name = break_backend(lambda run, inputs, state: inputs)
    text = failure(calls, module_class=Strict)
    assert f"{name}: call 0, check: returned, but the reference raised" in text
    assert "interpreter:" not in text


def test_a_trace_without_calls_fails(set_flags):
    assert "nothing was compared" in failure(lambda module: None)


def test_state_is_fresh_for_each_test_and_after_a_reset(set_flags):
    totals = []

    def calls(module):
        totals.append(module.read())
        counting(module)
        module.reset()
        totals.append(module.read())
        counting(module)

    assert failure(calls, calls) == ""
    np.testing.assert_array_equal(totals, [totals[0]] * 4)


def test_later_writes_to_arguments_and_results_are_not_replayed(set_flags):
    def calls(module):
        values = testing.uniform([2])
        module.add(values, values)["total"][:] = 0
        values[:] = 7

    assert failure(calls) == ""


def test_artifacts(break_backend, set_flags, tmp_path):
    name = break_backend(each_result(np.negative))
    set_flags(artifacts_dir=str(tmp_path))
    assert failure(counting) != ""
    folder = tmp_path / "Counter"
    texts = list(folder.glob("interpreter/ir/*.mlir"))
    assert {path.stem.partition("_")[2] for path in texts} == {"tf", "stablehlo", "core"}
    assert all(ir.functions(ir.parse_module(path.read_text())) for path in texts)

    [expected], [actual] = folder.glob("tf/traces/*"), folder.glob(f"{name}/traces/*")
    with np.load(expected / "call_0_inputs.npz") as inputs:
        assert (list(inputs), inputs["scale"].tolist()) == (["input_0", "scale"], [2, 3])
    with np.load(expected / "call_2_outputs.npz") as a, np.load(actual / "call_2_outputs.npz") as b:
        np.testing.assert_allclose(a["output"], -b["output"], 1e-5)
    command = (actual / "reproduce.sh").read_text()
    assert f"case_test.py --reference_backend=tf --target_backends={name} Case.test_it" in command
    assert not list(folder.glob("interpreter/**/reproduce.sh"))


def test_a_file_that_no_framework_runs_is_compared_with_the_interpreter(break_backend, tmp_path):
    path = tmp_path / "counter.tflower"
    tflower.compile(Counter(), "interpreter", exported_names=["add"]).save(path)
    name = break_backend(each_result(np.negative))
    with pytest.raises(AssertionError, match=f"reference 'interpreter':\n{name}: call 0"):
        testing.TracedModuleTestCase().compare_backends(
            lambda module: module.add([1.0, 2.0], [3.0, 4.0]), testing.compile_model(path)
        )


def test_a_saved_signature_by_position(set_flags, tmp_path):
    counter = Counter()
    signature = tf.function(lambda a, b: {"sum": a + b, "product": a * b})
    traced = signature.get_concrete_function(VECTOR, VECTOR)
    tf.saved_model.save(counter, str(tmp_path), {"both": traced})
    modules = testing.compile_tf_signature_def_saved_model(
        str(tmp_path), {"serve"}, "saved", "both", ["b", "a"], ["sum"]
    )
    case = testing.TracedModuleTestCase()

    def calls(module):
        case.assertAllEqual(module.both([1.0, 2.0], a=[3.0, 4.0])["sum"], [4, 6])
        assert list(module.both(a=[3.0, 4.0], b=[1.0, 2.0])) == ["sum"]

    case.compare_backends(calls, modules)


@pytest.mark.parametrize("has_wrong_result", [False, True])
def test_a_refusal_is_told_from_a_wrong_result(
    break_backend, set_flags, offer_backend, has_wrong_result
):
    def refuse(text):
        if "multiply" in text:
            raise ValueError("no products")
        return text

    other = break_backend(each_result(np.negative)) if has_wrong_result else "interpreter"
    set_flags(target_backends=[offer_backend("picky", edit=refuse), other])
    with pytest.raises(
        AssertionError, match=r"picky: refused: .*tf.Mul at .*no products"
    ) as raised:
        testing.TracedModuleTestCase().compare_backends(
            counting, testing.compile_tf_module(Counter)
        )
    assert raised.typename == ("AssertionError" if has_wrong_result else "RefusalFailure")
