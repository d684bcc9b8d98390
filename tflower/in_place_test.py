"""Variables and donated arrays are updated in place, which must not show other than in the cost."""

import copy
import itertools
import os
import pickle
import signal
import threading
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import tflower
from tflower._staging import custom_ops

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")

ROWS = Path(__file__).parent / "testdata" / "rows.mlir"
X = np.arange(16, dtype=np.float32)
INITIAL = np.ones((1024, 16), np.float32)
OUTSIDE = 5000
ENDLESS = 2**31 - 10

audits = []
"""The custom op between two stages calls, and forgets, each of these."""


on_cpu = pytest.mark.parametrize("module", ["new", "loaded"], indirect=True)
"""`tracemalloc` does not see a device's memory, and a signal handler cannot use a busy device."""


@pytest.fixture(scope="module")
def compiled():
    def audit(x):
        while audits:
            audits.pop()()
        return x

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(custom_ops, "_FUNCTIONS", {"Audit": audit})
        module = tflower.compile(ROWS, threads=1)
        loaded = pickle.loads(pickle.dumps(module))
        yield {"new": module, "loaded": loaded, "vulkan": tflower.compile(ROWS, "vulkan")}


@pytest.fixture(params=["new", "loaded", "vulkan"])
def module(request, compiled):
    """Has added X to row 0, so that the variable is in a buffer of its own."""
    module = compiled[request.param]
    module.reset()
    module.add(X, 0, 1, 0)
    return module


def after(*runs):
    """The variable once X has been added to row 0, and to each run of (first, count) rows."""
    rows = INITIAL.copy()
    for first, count in (0, 1), *runs:
        np.add.at(rows, np.arange(first, first + count) % len(rows), X)
    return rows


def allocated_by(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@on_cpu
@pytest.mark.parametrize("name", ["add", "add_in_stages"])
def test_writing_rows_does_not_copy_the_variable(module, name):
    def write_many_times():
        for first in range(300):
            module.functions[name](X, first, 2, first)

    write_many_times()
    assert allocated_by(write_many_times) < INITIAL.nbytes / 2
    runs = [(first, 2) for first in range(300)] * (2 if name == "add" else 4)
    np.testing.assert_array_equal(module.all(), after(*runs))


@on_cpu
def test_a_row_that_is_read_before_a_loop_does_not_make_it_copy(module):
    np.testing.assert_array_equal(module.growth(X, 2), X)
    assert allocated_by(lambda: module.growth(X, 2)) < INITIAL.nbytes / 2


@pytest.mark.parametrize("name", ["add", "add_in_stages"])
@pytest.mark.parametrize(
    ("module", "count"),
    [
        *itertools.product(["new", "loaded"], [1, 280, 3000]),
        *itertools.product(["vulkan"], [1, 40, 150]),
    ],
    indirect=["module"],
)
def test_a_check_that_fails_after_the_writes_takes_them_back(module, name, count):
    """The counts are a row, over half a journal, and far past its end."""
    for _ in range(2):
        with pytest.raises(tflower.InputError):
            module.functions[name](X, 7, count, OUTSIDE)
        np.testing.assert_array_equal(copy.copy(module).all(), after())
    module.functions[name](X, 7, count, 0)
    np.testing.assert_array_equal(module.all(), after(*[(7, count)] * (1 if name == "add" else 2)))


@on_cpu
def test_a_signal_handler_sees_the_state_from_before_the_call_that_it_ends(module):
    seen = []

    def handler(*_):
        seen.append(module.all())
        raise KeyboardInterrupt

    previous = signal.signal(signal.SIGVTALRM, handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
    try:
        with pytest.raises(KeyboardInterrupt):
            module.add(X, 0, ENDLESS, 0)
    finally:
        signal.signal(signal.SIGVTALRM, previous)
    np.testing.assert_array_equal([*seen, module.all()], [after()] * 2)


def test_a_child_forked_between_the_stages_of_another_thread_lacks_their_writes(module):
    has_written, has_forked = threading.Event(), threading.Event()
    audits.extend([has_forked.wait, has_written.set])
    thread = threading.Thread(target=module.add_in_stages, args=(X, 3, 2, 0), daemon=True)
    thread.start()
    assert has_written.wait(100)
    if not (child := os.fork()):
        try:
            module.add(X, 9, 1, 0)
            os._exit(int(not np.array_equal(module.all(), after((9, 1)))))
        finally:
            os._exit(2)
    has_forked.set()
    thread.join()
    assert os.waitpid(child, 0)[1] == 0
    np.testing.assert_array_equal(module.all(), after((3, 2), (3, 2)))


def test_results_copies_and_files_do_not_follow_later_writes(module):
    result, twin, saved = module.all(), copy.deepcopy(module), pickle.dumps(module)
    module.add(X, 1, 1, 0)
    twin.add(X, 2, 1, 0)
    module.all()[:] = 0
    np.testing.assert_array_equal([result, pickle.loads(saved).all()], [after()] * 2)
    np.testing.assert_array_equal([module.all(), twin.all()], [after((1, 1)), after((2, 1))])
    module.reset()
    np.testing.assert_array_equal(module.all(), INITIAL)


def test_an_interrupt_takes_the_writes_back(module):
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.05)
    try:
        with pytest.raises(KeyboardInterrupt):
            module.add(X, 0, ENDLESS, 0)
    finally:
        signal.signal(signal.SIGALRM, previous)
    np.testing.assert_array_equal(module.all(), after())


def test_a_copy_that_waits_keeps_its_value_through_more_writes_than_a_journal_holds(module):
    twin = copy.deepcopy(module)
    for first in range(0, 600, 24):
        module.add(X, first, 24, 0)
    np.testing.assert_array_equal([module.all(), twin.all()], [after((0, 600)), after()])


def numbered():
    return np.arange(INITIAL.size, dtype=np.float32).reshape(INITIAL.shape)


def check_put(module, cache, source):
    expected, replaced = np.array(cache, np.float32), np.array(source[3])
    expected[3] = source[5]
    results = module.put(cache, source, np.int32([3]), np.array(5, np.int32))
    np.testing.assert_array_equal(results[0], expected)
    np.testing.assert_array_equal(results[1], replaced)
    return results[0]


def test_a_donated_array_is_updated_and_returned(module):
    cache, source = INITIAL.copy(), numbered()
    assert check_put(module, cache, source) is not cache
    np.testing.assert_array_equal(cache, INITIAL)
    assert check_put(module, tflower.donate(cache), tflower.donate(source)) is cache
    np.testing.assert_array_equal(source, numbered())
    assert (
        allocated_by(lambda: module.put(tflower.donate(cache), source, [1], 2)) < cache.nbytes / 2
    )


def test_calls_that_donate_alike_are_not_taken_apart_again(module, monkeypatch):
    cache, source = INITIAL.copy(), numbered()
    check_put(module, tflower.donate(cache), source)
    monkeypatch.setattr("tflower._module.instance.convert", None)
    for array in cache, INITIAL.copy():
        assert check_put(module, tflower.donate(array), source) is array


def unusable_donations():
    donate, array, longer = tflower.donate, numbered(), np.tile(numbered(), (2, 1))
    read_only = numbered()
    read_only.flags.writeable = False
    return {
        "read_only": (donate(read_only), array),
        "not_contiguous": (donate(np.asfortranarray(array)), array),
        "another_type": (donate(array.astype(np.float64)), array),
        "a_list": (donate(INITIAL.tolist()), array),
        "given_twice": (donate(array), donate(array)),
        "also_lent": (donate(array), array),
        "overlapping": (donate(longer[1:1025]), longer[:1024]),
        "overlapping_a_strided_view": (donate(array), array[::-1]),
        "made_from_a_donated_array": (donate(array) + 1, array),
    }


@pytest.mark.parametrize("case", unusable_donations())
def test_a_donation_that_cannot_be_used_is_left_alone(compiled, case):
    cache, source = unusable_donations()[case]
    before = np.array([cache, source])
    # A call like the last one takes a shorter way, which must be as careful.
    lent = tflower.donate(numbered()) if type(source) is type(cache) else numbered()
    check_put(compiled["new"], tflower.donate(INITIAL.copy()), lent)
    check_put(compiled["new"], cache, source)
    np.testing.assert_array_equal([cache, source], before)


def test_the_interpreter_takes_a_donated_array():
    module = tflower.compile(ROWS, "interpreter", exported_names=["put"])
    assert type(check_put(module, tflower.donate(INITIAL.copy()), numbered())) is np.ndarray


ADDS_MANY = """
!rows = tensor<1024x16xf32>
!handle = tensor<!tf_type.resource>
"ml_program.global"() {sym_name = "v", is_mutable, type = !rows, value = dense<1.0> : !rows}
  : () -> ()

func.func @main(%at: tensor<?xi32>, %x: tensor<?x16xf32>, %read: tensor<1024xi32>) -> !rows {
  %v = "tf.VarHandleOp"() {shared_name = "v"} : () -> !handle
  "tf.ResourceScatterAdd"(%v, %at, %x) : (!handle, tensor<?xi32>, tensor<?x16xf32>) -> ()
  %rows = "tf.ResourceGather"(%v, %read) {dtype = f32} : (!handle, tensor<1024xi32>) -> !rows
  return %rows : !rows
}"""


def test_shaders_for_any_number_of_rows_take_their_writes_back(tmp_path):
    (path := tmp_path / "many.mlir").write_text(ADDS_MANY)
    module, expected, every = tflower.compile(path, "vulkan"), INITIAL.copy(), np.arange(1024)
    for count in 3, 5, 1, 40, 9:
        at, x = np.arange(count) * 77 % 1024, np.tile(X, (count, 1))
        with pytest.raises(tflower.InputError):
            module(at, x, every + 1)
        np.add.at(expected, at, x)
        np.testing.assert_array_equal(module(at, x, every), expected)
