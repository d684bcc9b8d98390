"""Keras's application architectures at small input sizes, against TensorFlow."""

from absl import flags

from e2e.models import keras_models
from e2e.models.keras_case import ClassifierTestCase
from tflower import testing

flags.DEFINE_string("application", "MobileNetV2", "The name of a model in keras.applications.")

SIZE = 64
SMALLEST_SIZES = {"InceptionResNetV2": 75, "InceptionV3": 75, "Xception": 71}


class ApplicationTest(ClassifierTestCase):
    def test_matches_tensorflow(self):
        name = flags.FLAGS["application"].value
        size = SMALLEST_SIZES.get(name, SIZE)
        model = keras_models.build(name, size)
        modules = testing.compile_tf_module(lambda: model)
        self.compare_classifier(modules, *keras_models.images(name, size, 2, seed=1))


if __name__ == "__main__":
    testing.main()
