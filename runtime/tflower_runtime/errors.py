"""The errors that users see. `tflower` exports them under its own name."""


class Error(Exception):
    """Anything that tflower can explain to its user."""

    __module__ = "tflower"


class InvalidModelError(Error):
    """The model cannot be read, or contradicts itself."""

    __module__ = "tflower"


class UnsupportedError(Error):
    """The model is sound, but needs something that tflower or the chosen backend lacks."""

    __module__ = "tflower"


class InputError(Error):
    """A call's arguments do not fit the model, or made it fail while it ran."""

    __module__ = "tflower"


def exhausted(error: MemoryError | RecursionError) -> Error:
    """What users see when a model that is within every limit still needs more than there is."""
    if isinstance(error, RecursionError):
        return UnsupportedError("it is nested too deeply for Python's recursion limit")
    return Error(f"out of memory: {error}" if str(error) else "out of memory")
