"""The `iree` target: functions are exported as StableHLO, which IREE compiles and runs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from iree import compiler, runtime

from tflower_compiler import ir, pipeline
from tflower_compiler.stablehlo.export import prepare_for_export
from tflower_runtime.errors import UnsupportedError
from tflower_runtime.executable import State

_OPTIONS = [
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    "--iree-input-demote-f64-to-f32=false",
    # Only a system library can call the C library's float64 functions.
    "--iree-llvmcpu-link-embedded=false",
    # The rest only saves time. IREE's parser verifies the export all the same.
    "--iree-opt-level=O0",
    "--iree-opt-const-eval=false",
    "--iree-llvmcpu-debug-symbols=false",
    "--iree-llvmcpu-disable-distribution",
    "--iree-llvmcpu-enable-ukernels=none",
    "--iree-llvmcpu-link-ukernel-bitcode=false",
    "--mlir-disable-threading",
    "--verify=false",
]


class IreeBackend:
    """A `pipeline.Backend`. An export has no checks, so no call on it fails."""

    def __init__(self) -> None:
        self._config = runtime.Config("local-sync")

    def compile(
        self, module: ir.Module, observe: pipeline.Observer = pipeline.unobserved
    ) -> _Executable:
        exported = prepare_for_export(module)
        observe("exported", exported)
        return _Executable(exported, self._config)


class _Executable:
    """A module's functions share their variables, so each call copies them in and out."""

    def __init__(self, module: ir.Module, config: Any) -> None:
        self._types = ir.result_types(ir.functions(module)["main"])
        self._variables = {op["sym_name"]: op["type"] for op in ir.declarations(module)}
        module.body.block.add_ops(self._accessors())
        text = ir.print_module(module, generic=True)
        try:
            binary = compiler.compile_str(text, input_type="stablehlo", extra_args=_OPTIONS)
        except compiler.CompilerToolError as error:
            reasons = [line for line in str(error).splitlines() if "error: " in line]
            raise UnsupportedError(
                f"IREE cannot compile the export: {(reasons or [error])[0]}"
            ) from error
        self._device = config.device
        self._module = runtime.VmModule.copy_buffer(config.vm_instance, binary)
        self._context = runtime.VmContext(
            config.vm_instance, [*config.default_vm_modules, self._module]
        )

    def run(self, inputs: Sequence[np.ndarray], state: State) -> list[np.ndarray]:
        self._call("store", [state[name] for name in self._variables], [])
        results = self._call("main", inputs, self._types)
        values = self._call("load", [], list(self._variables.values()))
        state.update(zip(self._variables, values, strict=True))
        return results

    def _accessors(self) -> list[ir.Function]:
        def load() -> list[ir.Value]:
            return [ir.variables.load(*variable) for variable in self._variables.items()]

        def store(*values: ir.Value) -> list[ir.Value]:
            for variable in zip(self._variables, values, strict=True):
                ir.variables.store(*variable)
            return []

        with ir.Builder().active():
            bodies = {"load": ([], load), "store": (list(self._variables.values()), store)}
            return [
                ir.make_function(name, ir.build_block(*body, "func.return"))
                for name, body in bodies.items()
            ]

    def _call(
        self, name: str, inputs: Sequence[np.ndarray], types: Sequence[ir.Type]
    ) -> list[np.ndarray]:
        arguments, results = runtime.VmVariantList(len(inputs)), runtime.VmVariantList(len(types))
        for array in inputs:
            arguments.push_ref(self._to_device(array))
        self._context.invoke(self._module.lookup_function(name), arguments, results)
        views = [results.get_as_object(n, runtime.HalBufferView) for n in range(len(types))]
        return list(map(self._to_host, views, types))

    def _to_device(self, array: np.ndarray) -> Any:
        raw = array.view(np.uint16) if array.dtype.name == "bfloat16" else array
        return self._device.allocator.allocate_buffer_copy(
            runtime.MemoryType.DEVICE_LOCAL,
            runtime.BufferUsage.DEFAULT | runtime.BufferUsage.MAPPING,
            self._device,
            raw,
            _element_type(array.dtype),
        )

    def _to_host(self, view: Any, type_: ir.Type) -> np.ndarray:
        if type_.size == 0:
            return np.empty(type_.shape, type_.dtype)
        raw = view.map().asarray([type_.nbytes], np.dtype(np.uint8))
        return np.array(raw).view(type_.dtype).reshape(view.shape)


def _element_type(dtype: np.dtype) -> Any:
    kind = {"b": "BOOL", "i": "INT", "u": "INT", "f": "FLOAT", "c": "COMPLEX"}.get(dtype.kind)
    return getattr(runtime.HalElementType, f"{kind or 'BFLOAT'}_{8 * dtype.itemsize}")
