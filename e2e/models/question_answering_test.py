"""DistilBERT with its real weights, which are downloaded, against TensorFlow."""

import functools
import os

from examples import question_answering as example
from tflower import testing

ANSWERS = {"What did the keeper repair?": "fog bell", "Who built it?": "Margaret Olsen"}


class QuestionAnsweringTest(testing.TracedModuleTestCase):
    def test_gives_tensorflows_logits_and_the_right_answers(self):
        # In Bazel's sandbox the home folder, with the usual cache, is read-only.
        folder = example.download(os.environ.get("HF_HUB_CACHE") or os.environ.get("TEST_TMPDIR"))
        model, tokenizer = example.DistilBert(folder), example.load_tokenizer(folder)
        modules = testing.compile_tf_module(lambda: model)

        def answers(module):
            return {
                question: example.answer(module, tokenizer, question, example.PASSAGE)
                for question in ANSWERS
            }

        self.compare_backends(
            lambda module: answers(functools.partial(module, tolerance=1e-3)), modules
        )
        for module in modules.tar_modules:
            self.assertEqual(answers(module), ANSWERS)


if __name__ == "__main__":
    testing.main()
