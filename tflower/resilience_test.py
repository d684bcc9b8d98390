"""Calls that fail, race, or meet a signal or a fork, on each backend and after a load."""

import asyncio
import contextlib
import gc
import itertools
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tflower
from tflower._staging import custom_ops
from tflower_compiler import pipeline
from tflower_runtime.locks import COMPILER_LOCK, LLVM_LOCK
from tflower_runtime.vulkan import arrays as vulkan_arrays
from tflower_tflite.format.writer import ModelWriter

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")

LEDGER = Path(__file__).parent / "testdata" / "ledger.mlir"
BACKENDS = sorted(pipeline.BACKENDS)
LOOPS = ["double", "double_in_stages"]
VALUES = np.float32([5, -1, 7])

audits = []
"""The ledger's custom op calls each of these."""


@pytest.fixture(
    scope="module", params=[(b, way) for b in BACKENDS for way in ("new", "loaded")], ids="-".join
)
def warm_ledger(request, tmp_path_factory):
    def audit(total):
        for function in audits:
            function()
        return total

    backend, way = request.param
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(custom_ops, "_FUNCTIONS", {"Audit": audit})
        module = tflower.compile(LEDGER, backend, threads=2)
        if way == "loaded":
            module.save(path := tmp_path_factory.mktemp("saved") / "ledger.tflower")
            module = tflower.load(path, threads=2)
        for name in LOOPS:
            module.functions[name](3)
        yield module


@pytest.fixture
def ledger(warm_ledger):
    audits.clear()
    warm_ledger.reset()
    warm_ledger.add(10)
    return warm_ledger


def state_of(ledger):
    return ledger.add(0), ledger.entries()


def only_with(*backends):
    return pytest.mark.parametrize(
        "warm_ledger", [(backend, "new") for backend in backends], indirect=True, ids="-".join
    )


@contextlib.contextmanager
def alarm(handler, seconds=0.02):
    # Python drops what a handler raises inside a finalizer, and an endless call would then go on.
    gc.collect()
    previous = signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def in_child(function):
    """Fails if `function` does in a forked process, or hangs there."""
    if (child := os.fork()) == 0:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(120)
            function()
            os._exit(0)
        finally:
            traceback.print_exc()
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


def difference(batch=2):
    model = ModelWriter()
    a, b = (model.input([batch, 3], name=name) for name in "ab")
    model.signature("less", {"y": model.op("SUB", [a, b])})
    return model.finish()


@pytest.mark.parametrize("backend", BACKENDS)
def test_no_unusual_array_passes_for_the_last_calls(backend):
    module, x = tflower.compile(difference(), backend), np.float32([[1, 2, 3], [4, 5, 6]])
    unaligned = np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)
    same = [np.asfortranarray(x), x.repeat(2, 1)[:, ::2], x[::-1].copy()[::-1], x.astype(">f4")]
    same += [unaligned, np.broadcast_to(x, x.shape), x.astype(np.int32), np.ma.array(x), x.tolist()]
    for value in [*same, pickle.loads(pickle.dumps(x))]:
        module(3 * x, x)
        np.testing.assert_array_equal(module(3 * x, value), 2 * x, strict=True)
    for arguments in [(x,), (x, x, x), (x, x.T.copy()), (x, x[None]), (x, x.ravel()), (x, None)]:
        module(3 * x, x)
        with pytest.raises(tflower.InputError):
            module(*arguments)


def test_names_lead_to_their_inputs_whatever_the_last_call_was():
    less, a = tflower.compile(difference()).less, np.full((2, 3), 5, np.float32)
    b = np.ones_like(a)
    calls = [
        (lambda: less(b=a, a=a), 0),
        (lambda: less(a=a, b=b), 4),
        (lambda: less(b=a, a=b), -4),
        (lambda: less(a, b=b), 4),
        (lambda: less(b, a), -4),
    ]
    for first, _ in calls:
        for second, expected in calls:
            first()
            assert second()["y"][0, 0] == expected
        for args, kwargs in [((a,), {"a": b}), ((), {"a": a, "c": b}), ((a, b), {"b": b})]:
            first()
            with pytest.raises(tflower.InputError):
                less(*args, **kwargs)


def test_a_call_that_fails_midway_changes_nothing(ledger):
    assert ledger.enter(VALUES, 0, 1) == (11, 7)
    failures = [
        lambda: ledger.pick(VALUES, 3),
        lambda: ledger.enter(VALUES, 3, 0),
        lambda: ledger.enter(VALUES, 0, 2),
        lambda: ledger.enter(VALUES, 0.5, 0),
    ]
    for call in failures:
        with pytest.raises(tflower.InputError):
            call()
        assert state_of(ledger) == (11, 1)
    audits.append(lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        ledger.enter(VALUES, 0, 0)
    assert state_of(ledger) == (11, 1)
    assert VALUES.tolist() == [5, -1, 7]


@pytest.mark.parametrize("name", LOOPS)
def test_an_interrupt_ends_an_endless_loop_and_changes_nothing(ledger, name):
    with pytest.raises(KeyboardInterrupt), alarm(signal.default_int_handler):
        ledger.functions[name](0)
    assert state_of(ledger) == (10, 0)
    assert ledger.functions[name](30) == 120
    assert ledger.add(0) == 12


@only_with("vulkan")
def test_an_interrupt_may_come_at_any_point_of_a_request(ledger):
    for step in range(1, 100):
        with pytest.raises(KeyboardInterrupt), alarm(signal.default_int_handler, step * 4e-5):
            ledger.double_in_stages(0)
        assert ledger.add(1) == 10 + step


@only_with("cpu")
def test_an_interrupt_at_any_point_of_a_call_leaves_other_threads_their_turn(ledger):
    def interrupt(frame, event, argument):
        # Python runs signal handlers as a function starts, and after a built-in one has returned.
        if event in ("call", "c_return") and next(left, None) is None:
            raise KeyboardInterrupt

    for point in itertools.count():
        left, other = iter(range(point)), threading.Thread(target=ledger.reset, daemon=True)
        with contextlib.suppress(KeyboardInterrupt):
            sys.setprofile(interrupt)
            ledger.double_in_stages(99)
            sys.setprofile(None)
            break
        other.start()
        other.join(60)
        assert not other.is_alive()
    assert point > 100


@only_with(*BACKENDS)
def test_a_handler_that_returns_lets_the_call_go_on(ledger):
    seen = []

    def handler(number, frame):
        seen.append(number)
        if len(seen) == 2:
            raise TimeoutError
        signal.setitimer(signal.ITIMER_REAL, 0.01)

    with pytest.raises(TimeoutError), alarm(handler):
        ledger.double(0)


@only_with("vulkan")
def test_a_handler_cannot_take_the_device_from_the_call_that_it_interrupts(ledger):
    with pytest.raises(tflower.Error, match="signal handler"), alarm(lambda *_: ledger.add(1)):
        ledger.double(0)
    assert ledger.add(0) == 10


@only_with("cpu", "interpreter")
def test_a_handler_may_call_the_function_that_it_interrupts(ledger):
    results = []

    def handler(number, frame):
        if results:
            raise TimeoutError
        results.append(ledger.double(3))
        signal.setitimer(signal.ITIMER_REAL, 0.01)

    with pytest.raises(TimeoutError), alarm(handler):
        ledger.double(0)
    assert results == [192]


@only_with("cpu")
def test_asyncio_still_hears_of_a_signal_that_came_during_a_call(ledger):
    def handler(number, frame):
        signal.raise_signal(signal.SIGUSR1)
        raise TimeoutError

    async def main():
        heard = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, heard.set)
        with pytest.raises(TimeoutError), alarm(handler):
            ledger.double(0)
        await asyncio.wait_for(heard.wait(), 60)

    asyncio.run(main())


def test_ctrl_c_is_for_the_main_thread_and_the_process_exits_while_another_loops():
    script = f"""if True:
        import os, signal, threading, tflower
        signal.signal(signal.SIGINT, signal.default_int_handler)
        ours, theirs = (tflower.compile({str(LEDGER)!r}, exported_names=["double"]) for _ in "ab")
        other = threading.Thread(target=theirs, args=[0], daemon=True)
        other.start()
        threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
        try:
            ours(0)
        except KeyboardInterrupt:
            other.join(0.3)
            print(other.is_alive())
    """
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=300)
    assert (ended.returncode, ended.stdout, ended.stderr) == (0, b"True\n", b"")


def test_eight_threads_take_turns(ledger):
    def work(number):
        with pytest.raises(tflower.InputError):
            ledger.enter(VALUES, 0, 2)
        return int(ledger.add(1) if number % 2 else ledger.enter(VALUES, 1, 0)[0])

    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(work, range(48))) == list(range(11, 59))
    assert state_of(ledger) == (58, 24)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("is_loaded", [False, True])
def test_first_calls_that_race_compile_each_shape_once(backend, is_loaded, monkeypatch):
    module, start = tflower.compile(difference(batch=-1), backend), threading.Barrier(8)
    module = pickle.loads(pickle.dumps(module)) if is_loaded else module
    compiled, compile_ = [], pipeline.BACKENDS[backend].compile
    monkeypatch.setattr(
        pipeline.BACKENDS[backend], "compile", lambda *all_: compiled.append(1) or compile_(*all_)
    )

    def work(number):
        x = np.full((1 + number % 2, 3), number, np.float32)
        start.wait()
        for _ in range(20):
            np.testing.assert_array_equal(module(3 * x, x), 2 * x, strict=True)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    assert len(compiled) == 2


def test_a_child_goes_on_from_the_state_before_another_threads_call(ledger):
    is_inside, may_end = threading.Event(), threading.Event()
    audits.append(lambda: is_inside.set() or may_end.wait())

    def child():
        assert [ledger.add(5), ledger.pick([1, 2], 1), *state_of(ledger)] == [15, 2, 16, 0]

    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(ledger.enter, VALUES, 0, 0)
        try:
            assert is_inside.wait(120)
            in_child(child)
        finally:
            may_end.set()
    assert call.result() == (11, 5)
    assert state_of(ledger) == (11, 1)


@pytest.mark.parametrize("lock", [COMPILER_LOCK, LLVM_LOCK], ids=["compiler", "LLVM"])
def test_a_child_compiles_though_another_thread_held_a_lock(lock):
    module, is_held = tflower.compile(difference(batch=-1)), threading.Event()

    def hold():
        with lock:
            is_held.set()
            time.sleep(0.1)

    threading.Thread(target=hold).start()
    is_held.wait()
    in_child(lambda: np.testing.assert_array_equal(module([[3] * 3], [[1] * 3]), [[2] * 3]))


@only_with("vulkan")
def test_state_on_a_device_that_stays_busy_is_reported_in_the_child(ledger, monkeypatch):
    monkeypatch.setattr(vulkan_arrays, "_SECONDS_FOR_A_CALL", 0)

    def child():
        with pytest.raises(tflower.Error, match=r"call reset\(\)"):
            ledger.add(1)
        ledger.reset()
        assert ledger.add(1) == 1

    with vulkan_arrays.running_worker().lock, ThreadPoolExecutor(1) as pool:
        pool.submit(in_child, child).result()
