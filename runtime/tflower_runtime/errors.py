"""The errors that users see. `tflower` exports them under its own name."""

from __future__ import annotations

import contextlib
import signal
import traceback
from collections.abc import Iterator
from itertools import pairwise
from types import FrameType
from typing import NamedTuple

_USERS_MARK = "_tflower_users"


class Error(Exception):
    """Anything that tflower can explain to its user."""

    __module__ = "tflower"


class InvalidModelError(Error):
    """The model cannot be read, or contradicts itself."""

    __module__ = "tflower"


class UnsupportedError(Error):
    """The model is sound, but needs something that tflower or the chosen backend lacks."""

    __module__ = "tflower"


class BackendRefusal(UnsupportedError):
    """A backend from another package does not take a function."""


class InputError(Error):
    """A call's arguments do not fit the model, or made it fail while it ran."""

    __module__ = "tflower"


class InternalError(Error):
    """A fault of tflower's own. Its `__cause__` is the exception that tflower did not expect."""

    __module__ = "tflower"


class Misfit(ValueError):
    """Code that knows of no op was given types that it cannot take.

    In the code for an op that is the model's fault, and anywhere else it is ours.
    """


MODEL_ERRORS = (InvalidModelError, UnsupportedError)
"""What one function of a model may fail with, while the others are sound."""


@contextlib.contextmanager
def named_in_errors(name: str) -> Iterator[None]:
    """Starts the message of an error with a model's name, unless it has it already.

    Running out of memory or of stack is such an error too, and so is a fault of our own.
    """
    try:
        try:
            with faults_as_internal():
                yield
        except (MemoryError, RecursionError) as error:
            raise exhausted(error) from None
    except Error as error:
        if name not in str(error).partition(": ")[0]:
            error.args = (f"{name}: {error}",)
        raise


class Refusal(NamedTuple):
    """Why a function cannot be called, kept for whoever tries."""

    message: str
    is_invalid: bool

    @classmethod
    def of(cls, error: Error) -> Refusal:
        return cls(str(error), isinstance(error, InvalidModelError))

    def error(self) -> Error:
        return (InvalidModelError if self.is_invalid else UnsupportedError)(self.message)


def exhausted(error: MemoryError | RecursionError) -> Error:
    """What users see when a model that is within every limit still needs more than there is."""
    if isinstance(error, RecursionError):
        return UnsupportedError("it is nested too deeply for Python's recursion limit")
    return Error(f"out of memory: {error}" if str(error) else "out of memory")


@contextlib.contextmanager
def faults_as_internal() -> Iterator[None]:
    """Turns an unexpected exception into an InternalError.

    It is also a decorator. It belongs at the edge of reading and compiling: further in, a fault
    stays what Python raised, which no handler of a refusal catches.
    """
    try:
        yield
    except Exception as error:
        if not is_unexpected(error):
            raise
        fault = " ".join("".join(traceback.format_exception_only(error)).split())
        raise InternalError(
            f"internal error: {fault}\n"
            "This is a fault in tflower, not in your model or your code. Please report it to "
            "tflower's developers, with the traceback, the versions of tflower and Python, and "
            "the model if you can share it."
        ) from error


def is_unexpected(error: Exception) -> bool:
    """False for our own errors, and for those that the machine or the user's settings cause."""
    is_explained = isinstance(error, Error | MemoryError | OSError | RecursionError | Warning)
    return not is_explained and not is_users(error)


@contextlib.contextmanager
def users_code() -> Iterator[None]:
    """Marks what is raised inside as the user's own, so that it reaches them as it is."""
    try:
        yield
    except Exception as error:
        vars(error)[_USERS_MARK] = True
        raise


def is_users(error: Exception) -> bool:
    return _USERS_MARK in vars(error) or _is_from_signal_handler(error)


def _is_from_signal_handler(error: Exception) -> bool:
    """Python runs a handler in the middle of our code, so only the traceback tells its errors."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    handlers = map(signal.getsignal, signal.valid_signals())
    codes = {getattr(handler, "__code__", None) for handler in handlers}
    return any(
        frame.f_code in codes or _was_handed(frame, caller) for caller, frame in pairwise(frames)
    )


def _was_handed(frame: FrameType, caller: FrameType) -> bool:
    """A handler gets the frame that it interrupted, also if it is wrapped or has been replaced."""
    values = list(frame.f_locals.values())
    values += [item for value in values if type(value) is tuple for item in value]
    return any(value is caller for value in values)
