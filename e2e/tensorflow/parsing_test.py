"""Numbers, records, tf.Example and audio that arrive as strings, and lookup tables."""

import pathlib
import tempfile

import keras
import numpy as np
import tensorflow as tf
from absl.testing import parameterized

import tflower
from e2e.tensorflow import op_cases
from e2e.tensorflow.function_case import FunctionTestCase
from tflower import testing


def strings(*items):
    return np.array(list(map(tf.compat.as_bytes, items)), object)


def example(**features):
    message = tf.train.Example()
    for name, values in features.items():
        feature = message.features.feature[name]
        kinds = {"words": feature.bytes_list, "ids": feature.int64_list}
        kinds.get(name, feature.float_list).value.extend(values)
    return message.SerializeToString()


EXAMPLES = strings(
    example(point=[1, 2], weight=[0.5], words=[b"a", b"bc"], ids=[1, -2, 3, 2**40]),
    example(point=[3, 4]),
    example(point=[5, 6], words=[b""], ids=[7, 8], other=[1]),
)
FEATURES = {
    "point": tf.io.FixedLenFeature([2], tf.float32),
    "weight": tf.io.FixedLenFeature([], tf.float32, 1.0),
    "words": tf.io.VarLenFeature(tf.string),
    "ids": tf.io.FixedLenSequenceFeature([2], tf.int64, allow_missing=True, default_value=-1),
    "other": tf.io.RaggedFeature(tf.float32),
}


class DecodingTest(FunctionTestCase):
    @parameterized.parameters(
        (tf.float32, ["1.5", " -2e3 ", "inf", "NaN", ".5", "0x10", "1e50"], ["", "1,5", "1_0"]),
        (
            tf.float64,
            ["0.1", "1e-320", "-0", "5.", "-.25", "0.12345678901234567"],
            ["e", "-", "1.2.3"],
        ),
        (tf.int32, ["7", " -12 ", "007"], ["1.0", "1.", "1-", "2147483648"]),
        (tf.int64, ["-9223372036854775808"], ["0x1"]),
    )
    def test_to_number(self, dtype, good, bad):
        rejected = [[strings(text)] for text in bad]
        self.compare_calls(lambda x: tf.strings.to_number(x, dtype), [[strings(*good)]], rejected)

    def test_raw_bytes(self):
        def function(x):
            return [
                tf.io.decode_raw(x, tf.uint8) + 1,
                tf.io.decode_raw(x, tf.float32),
                tf.io.decode_raw(x, tf.int16, little_endian=False),
                tf.io.decode_raw(x, tf.int32, fixed_length=12),
                tf.io.decode_raw(x, tf.int16, fixed_length=2),
            ]

        rejected = [[strings("abcd", "abcdefgh")], [strings("abc", "def")]]
        self.compare_calls(function, [[strings("abcdefgh", "12345678")]], rejected)

    def test_tensors_to_strings_and_back(self):
        kinds = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64"
        dtypes = [*kinds.split(), "complex64", "complex128", tf.bfloat16.as_numpy_dtype]
        arrays = [testing.ndarange([2, 3]).astype(dtype) for dtype in dtypes]
        arrays += [strings("a", "", "b\0"), np.zeros([0, 2], np.float32), np.float32(0)]

        def there_and_back(*tensors):
            texts = list(map(tf.io.serialize_tensor, tensors))
            return texts, [tf.io.parse_tensor(text, x.dtype) for text, x in zip(texts, tensors)]

        self.compare(there_and_back, *arrays)

    def test_tensors_that_others_wrote(self):
        def serialized(*shape, dtype=tf.int64, **fields):
            proto = tf.make_tensor_proto([], dtype)
            proto.tensor_shape.dim.pop()
            for size in shape:
                proto.tensor_shape.dim.add(size=size)
            proto.MergeFrom(type(proto)(**fields))
            return [np.array(proto.SerializeToString(), object)]

        self.compare_calls(
            lambda text: tf.io.parse_tensor(text, tf.int64) + 1,
            [serialized(2, 2, int64_val=[4, -5]), serialized(3), serialized(int64_val=[2**40])],
            rejected=[
                serialized(2, dtype=tf.int32),
                serialized(2, tensor_content=b"12345678"),
                serialized(-1),
                [np.array(b"\xff no tensor", object)],
            ],
        )

    def test_csv(self):
        def function(x):
            columns = tf.io.decode_csv(x, [tf.constant([], tf.int32), 0.5, "none"], na_value="NA")
            return [*columns, *tf.io.decode_csv(x, [0, ""], select_cols=[0, 2])]

        good = strings('1,2.5,"a,""b"""', "2,,", "3,NA,é", '"4","",""""', '5,-1,"a\nb"')
        bad = ["1,2", ",2,a", '1,2,a"b', '1,2,"a', '1,"2"3,a', "1,2,a\nb", ""]
        self.compare_calls(function, [[good]], [[strings(x)] for x in bad])

    def test_examples(self):
        def function(x):
            parsed = [tf.io.parse_example(x, FEATURES), tf.io.parse_single_example(x[0], FEATURES)]
            return tf.nest.flatten(parsed, expand_composites=True)

        bad = [example(weight=[1]), example(point=[1]), example(point=[1, 2], ids=[1]), b"\xff"]
        self.compare_calls(function, [[EXAMPLES], [EXAMPLES[1:2]]], [[strings(x)] for x in bad])

    def test_examples_that_others_wrote(self):
        def field(number, content):
            return bytes([number << 3 | 2, len(content)]) + content

        def unpacked(name, kind, items):
            return field(1, field(1, field(1, name) + field(2, field(kind, items))))

        def function(x):
            return tf.nest.flatten(tf.io.parse_example(x, FEATURES), expand_composites=True)

        floats = b"".join(b"\x0d" + np.float32(x).tobytes() for x in (1.5, -2))
        # Protobuf shuffles a map, and in some orders TensorFlow overlooks a cut.
        features = example(words=[b"abc"]), example(ids=[300, -1]), example(point=[1, 2])
        whole = field(1, b"".join(one[2:] for one in features))
        good = strings(
            unpacked(b"point", 2, floats) + unpacked(b"ids", 3, b"\x08\x05\x08\xac\x02"),
            whole + example(point=[7, 8], a=[1], zzzzzzzz=[2], worde=[3]),
        )
        cut = [[strings(whole[:length])] for length in range(1, len(whole))]
        self.compare_calls(function, [[good], [good[:0]]], cut)

    def test_sequence_examples(self):
        def sequence(*steps):
            message = tf.train.SequenceExample(
                context=tf.train.Example.FromString(EXAMPLES[0]).features
            )
            for step in steps:
                for name, feature in tf.train.Example.FromString(step).features.feature.items():
                    message.feature_lists.feature_list[name].feature.append(feature)
            return message.SerializeToString()

        def function(x):
            context = {name: FEATURES[name] for name in ("weight", "words", "other")}
            steps = {
                "point": tf.io.FixedLenSequenceFeature([2], tf.float32),
                "other": tf.io.FixedLenSequenceFeature([], tf.float32, allow_missing=True),
                "words": FEATURES["words"],
                "ids": tf.io.RaggedFeature(tf.int64),
            }
            parsed = [
                tf.io.parse_sequence_example(x, context, steps),
                tf.io.parse_single_sequence_example(x[0], context, steps),
            ]
            return tf.nest.flatten(parsed, expand_composites=True)

        good = strings(sequence(*EXAMPLES), sequence(EXAMPLES[1]))
        bad = [sequence(), sequence(example(point=[1]))]
        self.compare_calls(function, [[good]], [[strings(x)] for x in bad])

    def test_older_example_ops(self):
        def function(x):
            options = {
                "sparse_keys": ["words", "ids"],
                "sparse_types": [tf.string, tf.int64],
                "dense_keys": ["weight"],
                "dense_defaults": [tf.constant([2.0])],
                "dense_shapes": [[1]],
            }
            return [
                tuple(tf.raw_ops.ParseExample(serialized=x, names=[], **options)),
                tuple(tf.raw_ops.ParseSingleExample(serialized=x[0], num_sparse=2, **options)),
            ]

        self.compare(function, EXAMPLES)


class AudioTest(FunctionTestCase):
    def test_wav(self):
        def function(audio):
            file = tf.audio.encode_wav(audio, 8000)
            sizes = [(-1, -1), (1, 4), (3, 20)]
            return [file, *(tuple(tf.audio.decode_wav(file, *size)) for size in sizes)]

        self.compare(function, testing.uniform([9, 2], np.float32, -1.2, 1.2))

    def test_bad_wav(self):
        file = tf.audio.encode_wav(np.zeros([4, 1], np.float32), 8000).numpy()
        eight_bits = file[:34] + b"\x08" + file[35:]
        rejected = [[strings(bad)] for bad in (b"", b"RIFFxxxxWAVE", file[:-3], eight_bits)]
        self.compare_calls(lambda x: tf.audio.decode_wav(x[0]).audio, [[strings(file)]], rejected)

    def test_spectrogram_and_mfcc(self):
        def function(audio, rate):
            spectrogram = tf.raw_ops.AudioSpectrogram
            power = spectrogram(input=audio, window_size=200, stride=70, magnitude_squared=True)
            return [
                power,
                spectrogram(input=audio, window_size=16, stride=100),
                tf.raw_ops.Mfcc(spectrogram=power, sample_rate=rate, filterbank_channel_count=20),
            ]

        # TensorFlow computes these in float64.
        audio = testing.uniform([400, 2], np.float32, -1, 1)
        calls = [[audio, np.int32(rate)] for rate in (16000, 8000)]
        self.compare_calls(function, calls, tolerance=1e-5)


class Tables(tf.Module):
    def __init__(self):
        names = tf.lookup.KeyValueTensorInitializer(["a", "b"], np.int64([0, 1]))
        self.ids = tf.lookup.StaticVocabularyTable(names, num_oov_buckets=5)
        numbers = tf.lookup.KeyValueTensorInitializer(np.int64([0, 1]), ["A", "B"])
        self.names = tf.lookup.StaticHashTable(numbers, "?")
        self.vectors = tf.lookup.experimental.MutableHashTable(tf.string, tf.float32, [0.0, -1.0])
        self.vectors.insert(["start"], [[1.0, 2.0]])

    @tf.function(input_signature=[tf.TensorSpec(None, tf.string)])
    def find(self, keys):
        ids = self.ids.lookup(keys)
        return ids, self.names.lookup(ids), self.vectors.lookup(keys) * 2, self.vectors.size()

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string), tf.TensorSpec([], tf.float32)])
    def add(self, keys, amount):
        self.vectors.insert(keys, self.vectors.lookup(keys) + amount)
        return tf.reduce_sum(self.vectors.export()[1])

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
    def remove(self, keys):
        self.vectors.remove(keys)
        size = self.vectors.size()
        tf.debugging.assert_positive(size)
        return size


class TablesTest(testing.TracedModuleTestCase):
    def test_static_and_mutable(self):
        def calls(module):
            keys = strings("b", "start", "new", "a")
            module.find(keys.reshape(2, 2))
            module.add(keys[1:3], 1.5)
            module.find(keys)
            module.remove(strings("start", "absent"))
            module.find(b"start")
            module.reset()
            module.find(keys)

        self.compare_backends(calls, testing.compile_tf_module(Tables))

    def test_failed_call_leaves_a_table_alone(self):
        module = tflower.compile(Tables(), backend="interpreter")
        with self.assertRaises(tflower.InputError):
            module.remove([b"start"])
        self.assertEqual(module.find(b"start")[2].tolist(), [2, 4])

    def test_vocabulary_asset(self):
        folder = pathlib.Path(self.enterContext(tempfile.TemporaryDirectory()))
        (folder / "words.txt").write_text("the\ncat\nsat\n")
        index = tf.lookup.TextFileIndex
        initializer = tf.lookup.TextFileInitializer(
            str(folder / "words.txt"), tf.string, index.WHOLE_LINE, tf.int64, index.LINE_NUMBER
        )
        source = tf.Module()
        source.table = tf.lookup.StaticHashTable(initializer, -1)
        source.find = tf.function(source.table.lookup, [tf.TensorSpec([None], tf.string)])
        tf.saved_model.save(source, str(folder / "model"), source.find)
        (folder / "words.txt").unlink()
        modules = testing.compile_model(folder / "model")
        self.compare_backends(lambda module: module(strings("sat", "dog", "the")), modules)


class KerasPreprocessingTest(FunctionTestCase):
    TEXTS = strings("The cat sat.", "", "A dog, a CAT and the mat!")

    @parameterized.parameters(
        {"output_mode": "int"},
        {"output_mode": "int", "output_sequence_length": 4, "split": "character"},
        {"output_mode": "multi_hot", "ngrams": 2},
        {"output_mode": "tf_idf"},
    )
    def test_text_vectorization(self, **options):
        layer = keras.layers.TextVectorization(**options)
        layer.adapt(["the cat sat", "the dog sat on the mat"])
        self.compare(lambda x: layer(x), self.TEXTS)

    def test_lookups_and_hashing(self):
        layers = [
            keras.layers.StringLookup(vocabulary=["", "b"], num_oov_indices=3),
            keras.layers.StringLookup(vocabulary=["", "b"], output_mode="one_hot"),
            keras.layers.Hashing(7, salt=3),
        ]
        self.compare(lambda x: [layer(x) for layer in layers], self.TEXTS)


OPS = """
    Assert AudioSpectrogram DecodeCSV DecodePaddedRaw DecodeRaw DecodeWav EncodeWav
    LookupTableExportV2 LookupTableInsertV2 LookupTableRemoveV2 LookupTableSizeV2 Mfcc ParseExample
    ParseExampleV2 ParseSequenceExampleV2 ParseSingleExample ParseTensor SerializeTensor
    StringToNumber
"""

if __name__ == "__main__":
    op_cases.main(OPS)
