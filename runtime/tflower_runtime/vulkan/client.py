"""Starts the worker process and talks to it."""

from __future__ import annotations

import collections
import importlib.util
import itertools
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from tflower_runtime.errors import Error, InputError, UnsupportedError
from tflower_runtime.vulkan.program import Adapter
from tflower_runtime.vulkan.shared_memory import SharedMemory

LAVAPIPE_VARIABLE = "TFLOWER_LAVAPIPE"
"""Names a conda prefix with lavapipe and a Vulkan loader, which only the worker gets to see."""

NO_DEVICE = (
    "there is no Vulkan device. Install the Vulkan loader and your GPU's Vulkan driver, or Mesa's "
    "software driver: libvulkan1 and mesa-vulkan-drivers on Debian and Ubuntu, or conda-forge's "
    f"libvulkan-loader and mesa-lavapipe with {LAVAPIPE_VARIABLE} set to their prefix"
)
_LOG_LINES = 6


def worker_environment() -> dict[str, str]:
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    # The end of the worker's log should be the cause of a crash.
    environment["RUST_BACKTRACE"] = "0"
    if prefix := os.environ.get(LAVAPIPE_VARIABLE):
        folders = {"LD_LIBRARY_PATH": "lib", "VK_ADD_DRIVER_FILES": "share/vulkan/icd.d"}
        for name, folder in folders.items():
            paths = [os.environ.get(name), str(Path(prefix, folder))]
            environment[name] = os.pathsep.join(filter(None, paths))
    return environment


class Worker:
    """Hold `lock` around a request and the use of `memory` that goes with it."""

    def __init__(self) -> None:
        if importlib.util.find_spec("wgpu") is None:
            raise UnsupportedError("the vulkan backend needs wgpu: pip install 'tflower[vulkan]'")
        self.lock = threading.RLock()
        self.memory = SharedMemory(os.memfd_create("tflower"))
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (it lasts as long as the worker)
        self._numbers = itertools.count()
        self._dropped: collections.deque[int] = collections.deque()
        self._ending: str | None = None
        ours, theirs = socket.socketpair()
        with theirs:
            descriptors = [theirs.fileno(), self.memory.descriptor]
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__package__}.worker", *map(str, descriptors)],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=descriptors,
                env=worker_environment(),
                # Ctrl-C is for the parent, which cancels the call and keeps the device.
                process_group=0,
            )
        self._connection = Connection(ours.detach())
        self._arrival = select.poll()
        self._arrival.register(self._connection, select.POLLIN)
        self.adapters: list[Adapter] = self.request("adapters")

    @property
    def is_alive(self) -> bool:
        return self._ending is None and self.process.poll() is None

    def request(self, method: str, *arguments: Any) -> Any:
        """Calls a method of `worker.Server`."""
        with self.lock:
            if self._ending is not None:
                raise Error(self._ending)
            dropped = [self._dropped.popleft() for _ in range(len(self._dropped))]
            try:
                result, failure, interruption = self._exchange((method, arguments, dropped))
            except (EOFError, ConnectionError):
                raise Error(self._end(self._cause_of_death())) from None
            except BaseException:
                self._end("it was interrupted in the middle of a message")
                raise
        if interruption is not None:
            raise interruption
        if failure is not None:
            raise Error(f"the Vulkan device failed: {failure}")
        return result

    def _exchange(self, message: Any) -> tuple[Any, str | None, BaseException | None]:
        """A signal's exception during the wait cancels the request, and leaves the worker sound."""
        connection = self._connection
        connection.send(message)
        try:
            self._arrival.poll()
        except BaseException as interruption:
            connection.send(("cancel", (), []))
            connection.recv()
            connection.recv()
            return None, None, interruption
        result, failure = connection.recv()
        return result, failure, None

    def _cause_of_death(self) -> str:
        code = self.process.wait()
        self._log.seek(0)
        lines = self._log.read().decode(errors="replace").strip().splitlines()[-_LOG_LINES:]
        cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
        return "\n  ".join([f"its process ended ({cause})", *lines])

    def _end(self, cause: str) -> str:
        self._ending = f"the Vulkan device is lost, so compile the model again: {cause}"
        self.process.kill()
        self.process.wait()
        self._connection.close()
        return self._ending

    def disown(self) -> None:
        """Leaves the worker to the process that this one was forked from."""
        self.lock = threading.RLock()
        self.memory = SharedMemory(os.memfd_create("tflower"))
        self._ending = "a vulkan module does not survive a fork: compile it in the new process"
        self._connection.close()


class Handle:
    """The name of something in the worker, which frees it once this is gone."""

    def __init__(self, worker: Worker) -> None:
        self.worker, self.number = worker, next(worker._numbers)

    def __del__(self) -> None:
        self.worker._dropped.append(self.number)


_current: Worker | None = None
_starting = threading.Lock()


def current_worker() -> Worker:
    """The worker that new modules use. It starts on first use, and again after it has died."""
    global _current
    with _starting:
        if _current is None or not _current.is_alive:
            _current = Worker()
        return _current


def _after_fork() -> None:
    global _starting
    _starting = threading.Lock()
    if _current is not None:
        _current.disown()


os.register_at_fork(after_in_child=_after_fork)


def choose_adapter(adapters: list[Adapter], device: int | str | None) -> Adapter:
    """`device` is a number or part of a name. Without it, the first adapter is the best."""
    if not adapters:
        raise UnsupportedError(NO_DEVICE)
    wanted = "0" if device is None else str(device).lower()
    for adapter in adapters:
        is_named = not wanted.isdecimal() and wanted in adapter.name.lower()
        if is_named or wanted == str(adapter.number):
            return adapter
    names = ", ".join(f"{adapter.number} ({adapter.name})" for adapter in adapters)
    raise InputError(f"there is no Vulkan device {device!r}; choose from: {names}")
