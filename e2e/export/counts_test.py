"""Exports whose sizes depend on data: one text in IREE, against TensorFlow at several counts."""

import os
from pathlib import Path

import numpy as np
import tensorflow as tf
import tflower_iree
from PIL import Image

from tflower import testing
from tflower.internal import Source
from tflower.testing import uniform
from tflower_tools import cli


def kept_places(x):
    """Concatenations of narrow and of wide parts, between elementwise ops."""
    places = tf.where(x > 0)
    corners = tf.cast(tf.concat([places * 2 + 1, places * 2 + 12], 1), tf.float32) / 3
    return corners, tf.concat([corners, tf.boolean_mask(x, x > 0)[:, None]], 1) * 2


def distinct(x):
    return tf.unique(tf.cast(tf.reshape(x, [-1]) * 3, tf.int32))


def growing(x):
    def step(n, rows, parts):
        kept = tf.boolean_mask(x[n], x[n] > 0)
        return n + 1, tf.concat([rows, kept], 0), parts.write(n, -kept)

    parts = tf.TensorArray(
        tf.float32, 0, dynamic_size=True, infer_shape=False, element_shape=[None]
    )
    shapes = tf.TensorShape([]), tf.TensorShape([None]), tf.TensorShape(None)
    _, rows, parts = tf.while_loop(lambda n, *_: n < 3, step, (0, tf.zeros([0]), parts), shapes)
    return rows, parts.concat()


class CountsTest(testing.TracedModuleTestCase):
    def exported(self, model, *options):
        text = Path(self.create_tempdir(), "model.mlir")
        self.assertEqual(cli.main(["import", model, "--to=stablehlo", f"-o{text}", *options]), 0)
        return tflower_iree.compile(text.read_text("utf-8"))

    def check(self, results, expected, tolerance):
        *results, status = results
        self.assertEqual(status, 0)
        for ours, theirs in zip(results, map(np.asarray, expected), strict=True):
            np.testing.assert_allclose(ours, theirs, tolerance, tolerance, strict=True)

    def test_small_functions(self):
        model, saved = tf.Module(), self.create_tempdir().full_path
        functions = kept_places, distinct, growing
        for function in functions:
            traced = tf.function(function, input_signature=[tf.TensorSpec([3, 5])], autograph=False)
            setattr(model, function.__name__, traced)
        tf.saved_model.save(model, saved)
        for function in functions:
            with self.subTest(function.__name__):
                exported = self.exported(saved, f"--function={function.__name__}")
                for shift in 0, -2, 2:
                    x = uniform([3, 5], low=-1, high=1) + shift
                    self.check(exported(x), function(tf.constant(x)), 1e-6)

    def test_a_face_detector(self):
        if not (models := os.environ.get("TFLOWER_MODELS")):
            self.skipTest("TFLOWER_MODELS does not name the folder of models")
        path, outputs = f"{models}/mtcnn/mtcnn.pb", ["prob", "landmarks", "box"]
        shapes = {"input": "?x?x3", "min_size": "", "thresholds": "3", "factor": ""}
        options = [f"--input-shape={name}={shape}" for name, shape in shapes.items()]
        options += [f"--inputs={','.join(shapes)}", f"--outputs={','.join(outputs)}"]
        exported = self.exported(path, *options)
        reference = Source.of(path, inputs=list(shapes), outputs=outputs).reference()
        settings = [np.array(value, np.float32) for value in (30, [0.6, 0.7, 0.7], 0.709)]
        for name, size, copies, faces in [
            ("grace_hopper.bmp", 128, 1, 1),
            ("grace_hopper.bmp", 128, 2, 2),
            ("parrot.jpg", 128, 1, 0),
            ("grace_hopper.bmp", 20, 1, 0),
        ]:
            photo = Image.open(f"{models}/coral/{name}").convert("RGB")
            photo.thumbnail((size, size))
            blue_green_red = np.tile(
                np.asarray(photo, np.float32)[:, :, ::-1], [1, copies, 1]
            ).copy()
            expected = reference(blue_green_red, *settings)
            self.assertLen(expected[0], faces)
            self.check(exported(blue_green_red, *settings), expected, 1e-3)


if __name__ == "__main__":
    testing.main()
