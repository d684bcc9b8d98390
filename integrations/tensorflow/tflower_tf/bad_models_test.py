"""What a file may make TensorFlow and Keras do while it is loaded."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

import tflower

v1 = tf.compat.v1
WORDS = tf.TensorSpec([1], tf.string)


def table(path):
    lines = tf.lookup.TextFileIndex
    columns = tf.string, lines.WHOLE_LINE, tf.int64, lines.LINE_NUMBER
    return tf.lookup.StaticHashTable(tf.lookup.TextFileInitializer(path, *columns), -1)


def save_objects(folder, make_table):
    module = tf.Module()
    module.table = make_table()
    module.find = tf.function(lambda words: module.table.lookup(words), [WORDS], autograph=False)
    tf.saved_model.save(module, folder)


def save_session(folder, make_table, also=list):
    with v1.Session(graph=tf.Graph()) as session:
        words = v1.placeholder(tf.string, [1])
        numbers = make_table().lookup(words)
        main = tf.group(v1.tables_initializer(), *also())
        v1.saved_model.simple_save(session, str(folder), {"words": words}, {"n": numbers}, main)


def edit(folder, change):
    model = SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    change(model.meta_graphs[0])
    (folder / "saved_model.pb").write_bytes(model.SerializeToString())


def refused(source, cause, error=tflower.InvalidModelError):
    with pytest.raises(error, match=cause):
        tflower.compile(source, "interpreter")


def number_of(source, word):
    return tflower.compile(source, "interpreter")([word]).item()


@pytest.fixture
def outside(tmp_path):
    (tmp_path / "outside.txt").write_text("a\nb\n")
    return tmp_path / "outside.txt"


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "model"


def test_a_table_that_shares_its_name_with_a_variable(folder, outside):
    def add_variable(graph):
        nodes = graph.graph_def.node
        [name] = (node.attr["shared_name"].s for node in nodes if node.op == "HashTableV2")
        with tf.Graph().as_default():
            variable = tf.raw_ops.VariableV2(shape=[], dtype=tf.float32, shared_name=name)
        nodes.insert(0, variable.op.node_def)

    save_session(folder, lambda: table(str(outside)))
    edit(folder, add_variable)
    refused(folder, "the table .* is a tensor of float32")


@pytest.mark.parametrize("save", [save_objects, save_session])
def test_an_asset_stays_in_its_folder(save, folder, outside):
    def rename(name):
        def change(graph):
            for asset in graph.asset_file_def:
                asset.filename = name
            for packed in graph.collection_def[tf.saved_model.ASSETS_KEY].any_list.value:
                asset = type(graph)().asset_file_def.add()
                packed.Unpack(asset)
                asset.filename = name
                packed.Pack(asset)

        edit(folder, change)

    save(folder, lambda: table(str(outside)))
    assert number_of(folder, "b") == 1
    (folder / "assets" / "link.txt").symlink_to(outside)
    (folder / "assets" / "up").symlink_to(outside.parent)
    for name in ("../../outside.txt", outside, f"file://{outside}", "link.txt", "up/outside.txt"):
        rename(str(name))
        refused(folder, "the asset .* lies outside the model's folder")
    (folder / "assets" / "near.txt").symlink_to("outside.txt")
    rename("near.txt")
    assert number_of(folder, "b") == 1


class Initializer(tf.lookup.KeyValueTensorInitializer):
    """Reads a file that is no asset, whose name `make_name` gives."""

    def __init__(self, make_name):
        super().__init__(["unused"], np.int64([0]))
        self._make_name = make_name

    def initialize(self, table):
        op = tf.raw_ops.InitializeTableFromTextFileV2(
            table_handle=table.resource_handle,
            filename=self._make_name(),
            key_index=-2,
            value_index=-1,
        )
        v1.add_to_collection(v1.GraphKeys.TABLE_INITIALIZERS, op)
        return op


def reading(make_name):
    return lambda: tf.lookup.StaticHashTable(Initializer(make_name), -1)


@pytest.mark.parametrize("save", [save_objects, save_session])
def test_a_table_may_not_name_another_file(save, tmp_path, outside):
    save(tmp_path / "constant", reading(lambda: tf.identity(str(outside))))
    refused(tmp_path / "constant", "would open .*outside.txt', outside the model's folder")
    parts = [str(tmp_path), "/outside.txt"]
    save(tmp_path / "computed", reading(lambda: tf.strings.join(parts)))
    refused(tmp_path / "computed", "would open a file whose name is computed")


def test_a_graph_def_reads_only_beside_itself(folder, outside):
    with tf.Graph().as_default() as graph:
        tf.identity(reading(lambda: str(outside))().lookup(v1.placeholder(tf.string, [1])), "n")
    folder.mkdir()
    for path in (folder / "graph.pb", outside.with_name("graph.pb")):
        path.write_bytes(graph.as_graph_def().SerializeToString())
    with pytest.raises(tflower.InvalidModelError, match="outside the model's folder"):
        tflower.compile(folder / "graph.pb", "interpreter", outputs=["n"])
    assert tflower.compile(path, "interpreter", outputs=["n"])(["b"]).item() == 1


def test_loading_writes_no_file(folder, outside):
    written = folder / "written"
    save_session(folder, lambda: table(str(outside)), lambda: [tf.io.write_file(str(written), "x")])
    refused(folder, "loading it would run WriteFile")
    assert not written.exists()


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_a_keras_file_may_not_bring_code(tmp_path, suffix):
    path = tmp_path / f"model{suffix}"
    keras.Sequential([keras.Input([2]), keras.layers.Lambda(lambda x: x + 1)]).save(path)
    refused(path, "Lambda")


def constant_graph(shape):
    with tf.Graph().as_default() as graph:
        tf.reduce_sum(tf.constant(1.0, shape=[2, 2], name="ones"))
    graph_def = graph.as_graph_def()
    for dimension, size in zip(graph_def.node[0].attr["value"].tensor.tensor_shape.dim, shape):
        dimension.size = size
    return graph_def


def test_a_constant_that_repeats_one_value():
    assert tflower.compile(constant_graph([512, 512]), "interpreter")() == 2**18
    refused(constant_graph([2**20, 2**20]), "'ones' .* the limit is", tflower.UnsupportedError)
    refused(constant_graph([-1, 2]), r"'ones' has a value of the shape \[-1, 2\]")


@pytest.mark.parametrize("member", [["a"], {"a": 1}, 7], ids=str)
def test_a_member_that_is_only_named_signatures(member):
    module = tf.Module()
    module.negate = tf.function(lambda x: -x, [tf.TensorSpec([])], autograph=False)
    module.signatures = member
    assert tflower.compile(module, "interpreter")(2) == -2


def test_a_function_that_calls_itself(folder):
    inner = tf.function(lambda x: -x, autograph=False)
    module = tf.Module()
    module.outer = tf.function(lambda x: inner(x), [tf.TensorSpec([])], autograph=False)
    tf.saved_model.save(module, folder)

    def change(graph):
        for function in graph.graph_def.library.function:
            for node in function.node_def:
                if "f" in node.attr:
                    node.attr["f"].func.name = function.signature.name

    edit(folder, change)
    refused(folder, "calls itself")
