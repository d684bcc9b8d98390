"""MobileNetV2 and ResNet50, converted to .tflite in float and in int8, against LiteRT."""

import functools

import numpy as np
from absl.testing import parameterized
from ai_edge_litert.interpreter import Interpreter

from e2e.models import keras_models
from e2e.models.keras_case import ClassifierTestCase
from tflower import testing

SIZE = 64
NAMES = ["MobileNetV2", "ResNet50"]

build = functools.cache(keras_models.build)


class ConvertedTest(ClassifierTestCase):
    @parameterized.parameters(NAMES)
    def test_float(self, name):
        modules = testing.compile_tflite_model(keras_models.to_tflite(build(name, SIZE)))
        self.compare_classifier(modules, *keras_models.images(name, SIZE, 2, seed=1))

    @parameterized.parameters(NAMES)
    def test_int8_is_exact(self, name):
        content = keras_models.to_tflite(build(name, SIZE), keras_models.images(name, SIZE, 4))
        [details] = Interpreter(model_content=content).get_input_details()
        scale, zero_point = details["quantization"]
        levels = np.round(keras_models.images(name, SIZE, 2, seed=1) / scale) + zero_point
        images = np.clip(levels, -128, 127).astype(np.int8)
        self.compare_classifier(testing.compile_tflite_model(content), *images)


if __name__ == "__main__":
    testing.main()
