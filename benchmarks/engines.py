"""How each engine is set up for the lowest latency on a number of threads.

An engine is imported only in the process that runs it. Its call takes NumPy arrays and gives NumPy
arrays that belong to the caller: one, or a sequence in the order of the .tflite file.
"""

from __future__ import annotations

import ctypes
import os
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import conversions, models

Call = Callable[..., Any]

OURS = "tflower"
OURS_FROM_SAVED_MODEL = "SavedModel"
_AVX2_PROCESSOR = "haswell"


class Setting(NamedTuple):
    threads: int
    avx2: bool = False


class Engine(NamedTuple):
    file: Callable[[str, bool], Path]
    """Given a model's name and `Setting.avx2`, converts the model if that is still to do."""
    load: Callable[[Path, Setting], Call]


def set_environment(setting: Setting) -> None:
    """What the engines read as they are imported."""
    os.environ.update(
        # OpenVINO and ONNX Runtime would otherwise report their use to their makers.
        OPENVINO_TELEMETRY_OPTOUT="1",
        ORT_DISABLE_TELEMETRY="1",
        TF_CPP_MIN_LOG_LEVEL="3",
        TF_ENABLE_ONEDNN_OPTS="1",
        TFLOWER_CACHE="off",
    )
    if setting.avx2:
        _keep_to_avx2()


def _keep_to_avx2() -> None:
    source = Path(__file__).with_name("only_avx2.c")
    with tempfile.TemporaryDirectory() as folder:
        library = f"{folder}/only_avx2.so"
        subprocess.run(["cc", "-O1", "-shared", "-fPIC", source, "-o", library], check=True)
        if ctypes.CDLL(library).only_avx2():
            raise OSError("--avx2 needs a processor and a kernel that can trap CPUID (cpuid_fault)")


def target(avx2: bool) -> Any:
    from tflower_compiler.cpu.targets import target_for

    return target_for(None, _AVX2_PROCESSOR if avx2 else None)


def tflower(
    path: Path, setting: Setting, observe: Callable[[str, Any], None] | None = None
) -> Call:
    """`tflower.compile`, with a choice of target and a view of the levels."""
    from tflower.internal import Source, build_module
    from tflower_compiler.pipeline import CpuBackend

    backend = CpuBackend(setting.threads, target(setting.avx2))
    signatures = ["serving_default"] if path.is_dir() else []
    return build_module(Source.of(path, exported_names=signatures), backend, observe=observe)


def interpreter(path: Path, threads: int = 1, resolver: str = "AUTO") -> Any:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    kernels = OpResolverType[resolver]
    return Interpreter(str(path), num_threads=threads, experimental_op_resolver_type=kernels)


def litert(path: Path, threads: int, resolver: str = "AUTO") -> Call:
    """The default resolver brings XNNPACK."""
    model = interpreter(path, threads, resolver)
    model.allocate_tensors()
    inputs = [details["index"] for details in model.get_input_details()]
    outputs = [details["index"] for details in model.get_output_details()]

    def call(*arrays: np.ndarray) -> list[np.ndarray]:
        for index, array in zip(inputs, arrays):
            model.set_tensor(index, array)
        model.invoke()
        return [model.get_tensor(index) for index in outputs]

    # The loops above would be a good part of the smallest models' time.
    def call_with_one(array: np.ndarray) -> list[np.ndarray]:
        model.set_tensor(inputs[0], array)
        model.invoke()
        return [model.get_tensor(outputs[0])]

    return call_with_one if len(inputs) == len(outputs) == 1 else call


def _openvino(path: Path, setting: Setting) -> Call:
    import openvino

    options = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": setting.threads,
        # It would compute in bfloat16 where the processor can.
        "INFERENCE_PRECISION_HINT": "f32",
    }
    request = openvino.Core().compile_model(path, "CPU", options).create_infer_request()
    return lambda *arrays: request.infer(arrays, share_inputs=True).to_tuple()


def _onnx_runtime(path: Path, setting: Setting) -> Call:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = setting.threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    names = [port.name for port in session.get_inputs()]
    return lambda *arrays: session.run(None, dict(zip(names, arrays)))


def _iree(path: Path, setting: Setting) -> Call:
    from iree import runtime

    runtime.flags.parse_flags(f"--task_topology_group_count={setting.threads}")
    config = runtime.Config("local-sync" if setting.threads == 1 else "local-task")
    module = runtime.VmModule.copy_buffer(config.vm_instance, path.read_bytes())
    function = runtime.load_vm_module(module, config).main

    def call(*arrays: np.ndarray) -> list[np.ndarray]:
        results = function(*arrays)
        return [np.array(x) for x in (results if isinstance(results, tuple) else [results])]

    return call


def session(graph: Any, threads: int) -> Any:
    import tensorflow as tf

    # One thread between ops, the caller's, and the rest within them.
    config = tf.compat.v1.ConfigProto(
        intra_op_parallelism_threads=threads, inter_op_parallelism_threads=-1
    )
    return tf.compat.v1.Session(graph=graph, config=config)


def _tensorflow(path: Path, setting: Setting) -> Call:
    """A session's callable is TensorFlow's cheapest way into a graph."""
    import tensorflow as tf

    graph = tf.Graph()
    with graph.as_default():
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(path.read_bytes()), name="")
    operations = graph.get_operations()
    inputs = [op.outputs[0] for op in operations if op.type == "Placeholder"]
    outputs = [graph.get_tensor_by_name("Identity:0")]
    call: Call = session(graph, setting.threads).make_callable(outputs, inputs)
    return call


ENGINES = {
    OURS: Engine(lambda name, avx2: models.tflite_file(name), tflower),
    OURS_FROM_SAVED_MODEL: Engine(lambda name, avx2: models.saved_model(name), tflower),
    "LiteRT": Engine(
        lambda name, avx2: models.tflite_file(name),
        lambda path, setting: litert(path, setting.threads),
    ),
    "OpenVINO": Engine(lambda name, avx2: conversions.openvino_file(name), _openvino),
    "ONNXRuntime": Engine(lambda name, avx2: conversions.onnx_file(name), _onnx_runtime),
    "IREE": Engine(lambda name, avx2: conversions.iree_binary(name, target(avx2).cpu), _iree),
    "TensorFlow": Engine(lambda name, avx2: conversions.frozen_graph(name), _tensorflow),
}

PEERS = [name for name in ENGINES if name not in (OURS, OURS_FROM_SAVED_MODEL)]
