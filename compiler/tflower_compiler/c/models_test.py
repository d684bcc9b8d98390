"""Real models, exported for other processors, against LiteRT."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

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


def sample(random, shape, dtype):
    """Narrow integers span their types. Wider ones may count the steps of a loop."""
    if np.issubdtype(dtype, np.floating):
        return random.uniform(0, 1, shape).astype(dtype)
    if np.dtype(dtype).itemsize > 2:
        return random.integers(1, 6, shape).astype(dtype)
    return random.integers(0, 2 if dtype == np.bool_ else 2**16, shape).astype(dtype)


@pytest.mark.parametrize(("machine", "model"), CASES, indirect=["machine"])
def test_matches_litert(machine, models, model):
    random = np.random.default_rng(0)
    inputs = Interpreter(str(models / model)).get_input_details()
    calls = [[sample(random, x["shape"], x["dtype"]) for x in inputs] for _ in range(2)]
    machine.expect_litert(models / model, calls, threads=[3])
