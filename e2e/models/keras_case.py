"""Compares an image classifier, and makes sure that the comparison could fail."""

import numpy as np

from tflower import testing

TOLERANCE = 1e-3
"""For float logits, as a fraction of the largest."""

LEAST_CONTRAST = 20 * TOLERANCE
"""By how much of the largest logit two images must differ."""


class ClassifierTestCase(testing.TracedModuleTestCase):
    def compare_classifier(self, modules, first_image, second_image):
        def calls(module):
            first, second = (
                module(image[None], tolerance=TOLERANCE).astype(np.float64)
                for image in (first_image, second_image)
            )
            contrast = np.abs(first - second).max() / np.abs(first).max()
            self.assertGreater(contrast, LEAST_CONTRAST, "the logits ignore the image")

        self.compare_backends(calls, modules)
