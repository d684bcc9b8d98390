"""IREE as a backend of tflower. This module is the entry: it has `level` and `compile`.

`TFLOWER_IREE_OPTIONS` in the environment adds options for IREE's compiler.
"""

import os
import shlex
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
from iree import compiler, runtime

level = "stablehlo"

_OPTIONS = [
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    "--iree-input-demote-f64-to-f32=false",
    # Only a system library can call the C library's float64 functions.
    "--iree-llvmcpu-link-embedded=false",
]

_KINDS = runtime.HalElementType
_DTYPES = {
    _KINDS.BOOL_8: np.dtype(bool),
    _KINDS.BFLOAT_16: np.dtype(ml_dtypes.bfloat16),
    **{getattr(_KINDS, f"FLOAT_{n}"): np.dtype(f"float{n}") for n in (16, 32, 64)},
    **{getattr(_KINDS, f"COMPLEX_{n}"): np.dtype(f"complex{n}") for n in (64, 128)},
    **{getattr(_KINDS, f"UINT_{n}"): np.dtype(f"uint{n}") for n in (8, 16, 32, 64)},
    **{getattr(_KINDS, f"INT_{n}"): np.dtype(f"int{n}") for n in (8, 16, 32, 64)},
}
_ELEMENT_TYPES = {dtype: kind for kind, dtype in _DTYPES.items()}


def compile(text: str) -> Callable[..., list[np.ndarray]]:
    """What IREE's compiler raises, tflower reports as a refusal."""
    options = [*_OPTIONS, *shlex.split(os.environ.get("TFLOWER_IREE_OPTIONS", ""))]
    binary = compiler.compile_str(text, input_type="stablehlo", extra_args=options)
    config = runtime.Config("local-sync")
    module = runtime.VmModule.copy_buffer(config.vm_instance, binary)
    context = runtime.VmContext(config.vm_instance, [*config.default_vm_modules, module])
    main = module.lookup_function("main")

    def run(*arrays: np.ndarray) -> list[np.ndarray]:
        arguments, results = runtime.VmVariantList(len(arrays)), runtime.VmVariantList(1)
        for array in arrays:
            arguments.push_ref(_to_device(array, config.device))
        context.invoke(main, arguments, results)
        views = [results.get_as_object(n, runtime.HalBufferView) for n in range(len(results))]
        return [_to_host(view) for view in views]

    return run


def _to_device(array: np.ndarray, device: Any) -> Any:
    """Python's buffers have no bfloat16."""
    return device.allocator.allocate_buffer_copy(
        runtime.MemoryType.DEVICE_LOCAL,
        runtime.BufferUsage.DEFAULT | runtime.BufferUsage.MAPPING,
        device,
        array.view(np.uint16) if array.dtype == ml_dtypes.bfloat16 else array,
        _ELEMENT_TYPES[array.dtype],
    )


def _to_host(view: Any) -> np.ndarray:
    raw = view.map().asarray([view.byte_length], np.dtype(np.uint8))
    return np.array(raw).view(_DTYPES[_KINDS(view.element_type)]).reshape(view.shape)
