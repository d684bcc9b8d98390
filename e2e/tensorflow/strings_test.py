"""Host steps on strings."""

import contextlib
import io
import itertools
import sys

import numpy as np
import tensorflow as tf
from absl.testing import parameterized

import tflower
from e2e.tensorflow import op_cases
from e2e.tensorflow.function_case import FunctionTestCase
from tflower import testing


def strings(*items):
    return np.vectorize(tf.compat.as_bytes, otypes=[object])(np.array(items, object))


def text(item):
    return strings(item).reshape(())


TEXTS = strings("", " a  b ", "Héllo, Wörld", "a,b,,c,", "日本語\tx\n", "a ", b"nul\0end")
GRID = strings(["a", "bb", ""], ["ccc", "a", "é"])
NUMBERS = np.float32([[0, -0.0, 1 / 3, 1e10], [-2.5e-7, np.inf, -np.inf, np.nan]])


def parts(x):
    """The tensors of a ragged or sparse tensor."""
    return tf.nest.flatten(x, expand_composites=True)


class FormattingTest(FunctionTestCase):
    def test_as_string(self):
        def function(x, whole):
            as_string = tf.strings.as_string
            return [
                as_string(x),
                as_string(x, precision=2, width=9, fill="0"),
                as_string(x, scientific=True, precision=1, fill="+"),
                as_string(x, shortest=True, width=8, fill="-"),
                as_string(tf.cast(x, tf.float64), precision=12),
                as_string(tf.cast(x, tf.float16)),
                as_string(tf.complex(x, x[0, 2])),
                as_string(x > 0),
                as_string(whole),
                as_string(whole, width=4, fill="0"),
                as_string(as_string(whole), width=3),
            ]

        self.compare(function, NUMBERS, np.int64([0, -7, 2**62]))

    def test_format(self):
        def function(x, cube, texts):
            tensors = [x, tf.cast(x, tf.float64), x > 0, x[0, 2], x[:0], cube, texts, texts[4]]
            tensors += [tf.cast(x, tf.float16), tf.cast(cube[0], tf.int8)]
            formats = [tf.strings.format("<{}>", [tensor]) for tensor in tensors]
            return [*formats, tf.strings.format("{} and {}", [cube, texts], summarize=-1)]

        self.compare(function, NUMBERS, testing.ndarange([2, 7, 8], np.int32), TEXTS)

    def test_print_keeps_program_order(self):
        @tf.function(input_signature=[tf.TensorSpec([], tf.int32)])
        def count(limit):
            for step in tf.range(limit):
                tf.print("step", step * 2, [step, step], output_stream=sys.stdout)
            tf.print("done", end="!", output_stream=sys.stdout)
            return tf.raw_ops.Print(input=limit, data=[tf.range(5)], message="range ")

        module = tflower.compile(count, backend="interpreter")
        printed, logged = io.StringIO(), io.StringIO()
        with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(logged):
            self.assertEqual(module(2), 2)
        self.assertEqual(printed.getvalue(), "step 0 [0, 0]\nstep 2 [1, 1]\ndone!")
        self.assertEqual(logged.getvalue(), "range [0 1 2...]\n")


class EditingTest(FunctionTestCase):
    def test_join(self):
        def function(x):
            return [
                x + x[0],
                tf.strings.join([x, "-", x], separator="/"),
                tf.strings.reduce_join(x),
                tf.strings.reduce_join(x, [0, 1], separator=","),
                tf.strings.reduce_join(x, [1, 0], separator=","),
                tf.strings.reduce_join(x, -1, keepdims=True),
                tf.strings.reduce_join(x[:, :0], 1),
                tf.strings.unsorted_segment_join(x, [2, 2], 3, separator="+"),
            ]

        self.compare(function, GRID)

    def test_split(self):
        def function(x):
            raw = tf.raw_ops
            return [
                *(
                    tuple(raw.StringSplitV2(input=x, sep=separator, maxsplit=most))
                    for separator in ("", ",", ", ")
                    for most in (-1, 0, 1, 2)
                ),
                *(
                    tuple(raw.StringSplit(input=x, delimiter=delimiters, skip_empty=skips))
                    for delimiters in ("", " ,", "^]")
                    for skips in (False, True)
                ),
            ]

        self.compare_calls(function, [[TEXTS], [TEXTS[:0]]])

    def test_ragged_split(self):
        def function(x):
            words = tf.strings.split(x)
            return [
                words.to_tensor("?"),
                parts(words.to_sparse()),
                parts(tf.strings.bytes_split(x)),
            ]

        self.compare(function, TEXTS)

    def test_n_grams(self):
        def function(x):
            words = tf.RaggedTensor.from_row_splits(x, [0, 0, 1, 3, 7], validate=False)
            return [
                parts(tf.strings.ngrams(words, **options))
                for options in [
                    {"ngram_width": 2},
                    {"ngram_width": (1, 3), "separator": "|", "pad_values": ("<", ">")},
                    {"ngram_width": 4, "pad_values": "_", "padding_width": 1},
                    {"ngram_width": 3, "preserve_short_sequences": True},
                ]
            ]

        self.compare(function, TEXTS)

    def test_case_length_and_strip(self):
        def function(x):
            return [
                *(
                    f(x, encoding)
                    for f in (tf.strings.lower, tf.strings.upper)
                    for encoding in ("", "utf-8")
                ),
                tf.strings.length(x),
                tf.strings.length(x, "UTF8_CHAR"),
                tf.strings.strip(x),
            ]

        self.compare_calls(function, [[TEXTS], [TEXTS[2, ...]]])

    @parameterized.parameters("BYTE", "UTF8_CHAR")
    def test_substring(self, unit):
        def function(x, start, length):
            return tf.strings.substr(x, start, length, unit)

        cuts = [np.int32(cut) for cut in [(1, 2), (-2, 9), (2, -1), ([0, -1, 3], [3, 1, 0])]]
        rejected = [[TEXTS[2:5], np.int32(start), np.int32(1)] for start in (8, -8)]
        self.compare_calls(function, [[TEXTS[2:5], cut[0], cut[1]] for cut in cuts], rejected)

    def test_regular_expressions(self):
        def function(x, pattern):
            replace = tf.strings.regex_replace
            return [
                replace(x, r"(\pL)(,)?", r"[\2\1\\]"),
                replace(x, "[[:space:]]*", "_"),
                replace(x, "^.|$", r"<\0>"),
                replace(x, "a", r"\1"),
                replace(x, pattern, tf.constant("#"), replace_global=False),
                tf.strings.regex_full_match(x, "[a-c, ]*"),
                tf.strings.regex_full_match(x, pattern),
            ]

        self.compare_calls(function, [[TEXTS, text("a.")]], [[TEXTS, text("(a")]])

    def test_matching_many_texts(self):
        patterns = r"""
            [a-b]+. ^(a|b.)*é?$ (?i)A{2,}|\pL{0,2}É (?s)(?P<x>.a?){2} []\n[:digit:]a]+? (a*|b)+\W
            \x61\x{20AC}* (|a){0}[^a]{1,3} a\b.* a{,2} (ab?){1,40} a$|^b
        """
        letters = [*map(str.encode, "ab1\né€😀"), b"\xc3", b"\xe0\x80\x80"]
        texts = [b"".join(x) for n in range(4) for x in itertools.product(letters, repeat=n)]

        def function(x):
            return [tf.strings.regex_full_match(x, pattern) for pattern in patterns.split()]

        self.compare(function, np.array(texts, object).reshape(2, -1))

    def test_patterns_of_one_character(self):
        patterns = (
            r"""[^a-z] [,\]]+ \s+ \W \. a+ [é,] [[:^alpha:]] [\pL] [\x{e9}] [a]b] []a] [a]|[b]"""
        )

        def function(x):
            return [tf.strings.regex_replace(x, pattern, r"<\\>") for pattern in patterns.split()]

        self.compare(function, np.append(TEXTS, strings("aa.b]] \v", "ab]", b"a\xff,")))


class MovingTest(FunctionTestCase):
    def test_moves(self):
        def function(x, indices):
            flat = tf.reshape(x, [-1])
            return [
                tf.gather(x, indices, axis=1),
                tf.gather_nd(x, [[1, 0]]),
                tf.concat([x, x[::-1]], 0),
                tf.stack(tf.unstack(x), 1),
                tf.split(flat, 2),
                tf.tile(tf.expand_dims(x, 0), [2, 1, 1]),
                tf.pad(tf.transpose(x), [[1, 0], [0, 1]]),
                tf.where(tf.equal(x, "a"), "A", x),
                tf.not_equal(x, x[0]),
                tf.fill([2], x[1, 0]),
                [x[..., None, -1], x[None, 1:, ::-2], x[indices[1], indices[1] - 9 : -1], x[5:]],
                tf.raw_ops.Equal(x=x, y=flat, incompatible_shape_error=False),
                tf.zeros_like(x),
                tf.boolean_mask(flat, tf.strings.length(flat) > 1),
                tuple(tf.unique_with_counts(flat)),
                [tuple(tf.unique(some, tf.int64)) for some in (tf.tile(flat, [2]), flat[:0])],
                tf.tensor_scatter_nd_update(flat, [[2]], ["new"]),
                tf.shape(x),
                x,
            ]

        self.compare_calls(function, [[GRID, np.int32([2, 0])]], [[GRID, np.int32([3, 0])]])

    def test_control_flow(self):
        def function(x, count):
            chosen = tf.cond(count > 1, lambda: tf.constant("many"), lambda: x[0])
            _, repeated = tf.while_loop(
                lambda step, _: step < count, lambda step, text: (step + 1, text + chosen), (0, "")
            )
            return repeated, tf.map_fn(tf.strings.upper, x)

        self.compare_calls(function, [[TEXTS[1:4], np.int32(count)] for count in (0, 1, 3)])

    def test_variables(self):
        class Log(tf.Module):
            def __init__(self):
                self.lines = tf.Variable(["a", "b"])
                self.names = tf.Variable(["zero", "one"])

            @tf.function(input_signature=[tf.TensorSpec([], tf.int32)])
            def note(self, place):
                self.lines.assign(self.lines + "!")
                self.lines.scatter_update(tf.IndexedSlices(tf.gather(self.names, [place]), [place]))
                return self.lines.read_value()

        def calls(module):
            module.note(1)
            module.note(0)
            module.reset()
            module.note(0)

        self.compare_backends(calls, testing.compile_tf_module(Log))


class EncodingTest(FunctionTestCase):
    def test_unicode(self):
        def function(x):
            decode = tf.strings.unicode_decode_with_offsets
            points = tf.strings.unicode_decode(x, "UTF-8")
            wide = tf.strings.unicode_transcode(x, "UTF-8", "UTF-16-BE")
            return [
                parts(decode(x, "UTF-8", replacement_char=63, replace_control_characters=True)),
                parts(decode(x, "UTF-8", errors="ignore")),
                parts(decode(wide, "UTF-16-BE")),
                tf.strings.unicode_encode(points, "UTF-32-BE"),
                tf.strings.unicode_encode([[65, 0xD800, 0x110000, 0x1F600]], "UTF-8"),
                tf.strings.unicode_transcode(x, "latin1", "UTF-8"),
            ]

        self.compare(function, np.append(TEXTS, strings(b"a\xffb\xe6\x97", "😀")))

    def test_broken_utf8(self):
        def function(x):
            return [
                parts(tf.strings.unicode_decode_with_offsets(x, "UTF-8")),
                tf.strings.unicode_transcode(x, "UTF-8", "UTF-8", errors="ignore"),
            ]

        edges = np.frombuffer(bytes.fromhex("417f808f909fa0bfc1c2dfe0e1edeff0f1f4f5"), np.uint8)
        self.compare(
            function, strings(*map(bytes, np.random.default_rng(0).choice(edges, (3000, 5))))
        )

    def test_strict_unicode(self):
        def function(x):
            return tf.strings.unicode_decode(x, "UTF-8", errors="strict").values

        self.compare_calls(function, [[TEXTS]], [[strings(b"\xff")]])

    def test_base64(self):
        def function(x, encoded):
            both = [tf.io.encode_base64(x, pad) for pad in (False, True)]
            return [*both, *map(tf.io.decode_base64, [*both, encoded])]

        rejected = [[TEXTS, text(bad)] for bad in ("a+b/", "a")]
        self.compare_calls(function, [[TEXTS, text("-_8")]], rejected)

    def test_hashes(self):
        def function(x):
            return [
                tf.strings.to_hash_bucket(x, 2**62),
                tf.strings.to_hash_bucket_fast(x, 2**62),
                tf.strings.to_hash_bucket_strong(x, 2**62, [-5, 2**40]),
                tf.fingerprint(x),
                tf.fingerprint(tf.reshape(x, [2, -1])),
                tf.fingerprint(tf.strings.length(x)),
            ]

        generator = np.random.default_rng(0)
        self.compare(
            function, strings(*map(generator.bytes, [*range(70), 127, 128, 129, 192, 256, 999]))
        )

    def test_crosses(self):
        def function(x, numbers):
            columns = [tf.strings.bytes_split(x[:, 1]).to_sparse(), x, numbers]
            hashed = [tf.sparse.cross_hashed(columns, buckets) for buckets in (0, 10)]
            raw = tf.raw_ops.SparseCross(
                indices=[], values=[], shapes=[], dense_inputs=[x, x], hashed_output=False,
                num_buckets=0, hash_key=0, out_type=tf.string, internal_type=tf.string,
            )  # fmt: skip
            return [parts(hashed), tuple(raw), parts(tf.sparse.cross(columns, separator="+"))]

        self.compare(function, GRID, np.int64([[3], [-4]]))


OPS = """
    AsString DecodeBase64 EncodeBase64 Fingerprint Print PrintV2 ReduceJoin RegexFullMatch
    RegexReplace SparseCross SparseCrossV2 StaticRegexFullMatch StaticRegexReplace StringFormat
    StringJoin StringLength StringLower StringNGrams StringSplit StringSplitV2 StringStrip
    StringToHashBucket StringToHashBucketFast StringToHashBucketStrong StringUpper Substr
    UnicodeDecode UnicodeDecodeWithOffsets UnicodeEncode UnicodeTranscode UnsortedSegmentJoin
"""

if __name__ == "__main__":
    op_cases.main(OPS)
