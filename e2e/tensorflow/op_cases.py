"""Runs the file of an op family, and checks that its cases held each op in its list `OPS`.

build_tools/op_tables_test.py checks that every op is in one such list.
"""

import os
import unittest
from unittest import mock

from absl import flags
from absl.testing import absltest

from tflower import testing
from tflower_tf.readers.nodes import Node

_ops_without_a_case = set()


class OpsTest(unittest.TestCase):
    def test_every_op_of_this_file_has_a_case(self):
        self.assertFalse(sorted(_ops_without_a_case), "OPS lists these ops, but no case had them")


class _Loader(absltest.TestLoader):
    def loadTestsFromModule(self, module, **options):
        suite = super().loadTestsFromModule(module, **options)
        # The `tflite` target hands its graphs to the converter, and not to our reader.
        has_all = not (self.testNamePatterns or "TEST_TOTAL_SHARDS" in os.environ)
        if has_all and flags.FLAGS.target_backends != ["tflite"]:
            suite.addTest(self.loadTestsFromTestCase(OpsTest))
        return suite


def main(ops):
    """`testing.main`, noting each op that the reader meets before it renames the old ones."""
    _ops_without_a_case.update(ops.split())
    initialize = Node.__init__

    def note(node, *args, **kwargs):
        initialize(node, *args, **kwargs)
        _ops_without_a_case.discard(node.op)

    with mock.patch.object(Node, "__init__", note):
        testing.main(testLoader=_Loader())
