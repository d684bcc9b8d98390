"""Real models, exported for other processors, against LiteRT."""

from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from build_tools.micro_arenas import arena_of

CASES = [
    ("arm", "coral/mobilenet_v2_1.0_224_quant.tflite"),
    ("arm-dot", "coral/tf2_mobilenet_v2_1.0_224_ptq.tflite"),
    ("arm", "litert/multi_subgraphs_while.tflite"),
    ("arm", "litert/torchaudio_conformer.tflite"),
    ("x86-64", "mediapipe/face_landmark.tflite"),
    ("arm", "micro-wake-word/okay_nabu.tflite"),
    ("x86-64", "mlperf-tiny/ad01_int8.tflite"),
    ("arm-dot", "mlperf-tiny/kws_ref_model.tflite"),
    ("haswell", "mlperf-tiny/pretrainedResnet_quant.tflite"),
    ("arm-dot", "mlperf-tiny/vww_96_float.tflite"),
    ("arm", "mlperf-tiny/vww_96_int8.tflite"),
    ("arm", "tflite-micro/seanet_conv4.tflite"),
    ("haswell", "tflite-micro/trained_lstm.tflite"),
    ("arm-dot", "tflite-micro/trained_lstm_int8.tflite"),
    ("haswell", "tflite-support/coco_ssd_mobilenet_v1_quant.tflite"),
]
MLPERF_TINY = ["ad01_int8", "kws_ref_model", "pretrainedResnet_quant", "vww_96_int8"]
FIRMWARE = [
    *((core, f"mlperf-tiny/{name}") for name in MLPERF_TINY for core in ("cortex-m4", "rv32imc")),
    ("cortex-m0plus", "mlperf-tiny/kws_ref_model"),
    ("cortex-m33", "micro-wake-word/okay_nabu"),
    ("rv32imc", "micro-wake-word/vad"),
    ("cortex-m3", "tflite-micro/keyword_scrambled"),
    ("cortex-m0plus", "tflite-micro/micro_speech_quantized"),
    ("rv32emc", "tflite-micro/seanet_conv4"),
    ("cortex-m7", "tflite-micro/trained_lstm"),
    ("cortex-m4-soft", "tflite-micro/trained_lstm_int8"),
]


def sample(random, shape, dtype):
    """Narrow integers span their types. Wider ones may count the steps of a loop."""
    if np.issubdtype(dtype, np.floating):
        return random.uniform(0, 1, shape).astype(dtype)
    if np.dtype(dtype).itemsize > 2:
        return random.integers(1, 6, shape).astype(dtype)
    return random.integers(0, 2 if dtype == np.bool_ else 2**16, shape).astype(dtype)


def calls_for(path, count):
    random = np.random.default_rng(0)
    inputs = Interpreter(str(path)).get_input_details()
    return [[sample(random, x["shape"], x["dtype"]) for x in inputs] for _ in range(count)]


@pytest.mark.parametrize(("machine", "model"), CASES, indirect=["machine"])
def test_matches_litert(machine, models, model):
    machine.expect_litert(models / model, calls_for(models / model, 2), threads=[3])


@pytest.mark.parametrize(("board", "model"), FIRMWARE, indirect=["board"])
def test_firmware_matches_litert_in_less_memory_than_tflite_micro(board, models, model):
    path = models / f"{model}.tflite"
    board.expect_litert(path, calls_for(path, 4))
    if Path(model).name in MLPERF_TINY:
        assert board.sizes()[0] <= path.stat().st_size
        pytest.importorskip("tflite_micro")
        ram = board.number("RAM_BYTES") + board.number("STACK_BYTES")
        assert ram <= arena_of(path).least_in_32_bits
