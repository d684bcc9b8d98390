"""TensorFlow's ops on strings, records, image files and tables, which are host steps."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from benchmarks.ops.cases import Tf, floats, integers, sentences, side, strings, vocabulary, words

_text = tf.strings


def _words(function: Callable[..., Any]) -> Tf:
    return Tf(10_000, lambda n: [words(n)], function)


def _sentences(function: Callable[..., Any]) -> Tf:
    return Tf(500, lambda n: [sentences(n)], function)


def _flat(ragged: Any) -> Any:
    return ragged.flat_values, ragged.row_splits


def _numerals(count: int) -> np.ndarray:
    return strings([b"%.4f" % number for number in floats(count, high=1000)])


def _records(count: int) -> list[np.ndarray]:
    rows = zip(_numerals(count), words(count), integers(count, high=1000))
    return [strings([b"%s,%s,%d" % row for row in rows])]


def _examples(count: int) -> list[np.ndarray]:
    def example() -> bytes:
        message = tf.train.Example()
        features = message.features.feature
        features["embedding"].float_list.value.extend(floats(16).tolist())
        features["label"].int64_list.value.append(int(integers(high=10)))
        features["ids"].int64_list.value.extend(integers(integers(high=9), high=10**6).tolist())
        features["query"].bytes_list.value.extend(words(1))
        features["unused"].float_list.value.append(1)
        return message.SerializeToString()

    return [strings([example() for _ in range(count)])]


def _parse(serialized: Any) -> Any:
    features = {
        "embedding": tf.io.FixedLenFeature([16], tf.float32),
        "label": tf.io.FixedLenFeature([], tf.int64),
        "query": tf.io.FixedLenFeature([], tf.string),
        "ids": tf.io.VarLenFeature(tf.int64),
    }
    parsed = tf.io.parse_example(serialized, features)
    return parsed["ids"].indices, parsed.pop("ids").values, parsed


@functools.cache
def _table() -> Any:
    with tf.init_scope():
        known = vocabulary()[::2]
        return tf.lookup.StaticHashTable(
            tf.lookup.KeyValueTensorInitializer(known, np.arange(len(known))), -1
        )


@functools.cache
def _id_table() -> Any:
    with tf.init_scope():
        ids = np.arange(50_000)
        return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(ids * 7, ids), -1)


@functools.cache
def _vectorizer() -> Any:
    import keras

    with tf.init_scope():
        known = [word.decode() for word in vocabulary()[::2]]
        return keras.layers.TextVectorization(vocabulary=known, output_sequence_length=32)


def _pixels(count: int) -> np.ndarray:
    """Smooth, with a little noise, so that it compresses as a photo does."""
    ramp = np.linspace(0, 100, side(count))
    smooth = np.add.outer(ramp, ramp)[..., None]
    return (smooth + integers(*smooth.shape[:2], 3, high=20)).astype(np.uint8)


def _file(encode: Callable[..., Any], decode: Callable[..., Any]) -> Tf:
    return Tf(100_000, lambda n: [np.array(encode(_pixels(n)).numpy(), object)], decode)


def _host_loop(texts: Any) -> Any:
    def step(i: Any, total: Any) -> Any:
        return i + 1, total + _text.length(texts[i]) * i

    return tf.while_loop(lambda i, _: i < texts.shape[0], step, (0, 0))[1]


def _count_words(texts: Any) -> Any:
    return tf.map_fn(lambda text: tf.size(_text.split(text)), texts, fn_output_signature=tf.int32)


FAMILIES = {
    "strings": {
        "split": _sentences(lambda x: _flat(_text.split(x))),
        "split_at": _sentences(lambda x: _flat(_text.split(x, " "))),
        "bytes_split": _sentences(lambda x: _flat(_text.bytes_split(x))),
        "ngrams": _sentences(lambda x: _flat(_text.ngrams(_text.split(x), [1, 2]))),
        "lower": _sentences(_text.lower),
        "regex_replace": _sentences(lambda x: _text.regex_replace(x, "[aeiou.]", "")),
        "regex_match": _words(lambda x: _text.regex_full_match(x, "[a-m]+.")),
        "join": _words(lambda x: _text.join([x, x], "-")),
        "reduce_join": _words(lambda x: _text.reduce_join(tf.reshape(x, [-1, 20]), 1)),
        "strip": _words(_text.strip),
        "length": _words(_text.length),
        "substr": _words(lambda x: _text.substr(x, 1, 3)),
        "equal_strings": _words(lambda x: tf.where(x == x[::-1], "same", x)),
        "unique_strings": _words(tf.unique),
        "unicode_decode": _sentences(lambda x: _flat(_text.unicode_decode(x, "UTF-8"))),
        "unicode_split": _sentences(lambda x: _flat(_text.unicode_split(x, "UTF-8"))),
        "as_string": Tf(10_000, lambda n: [floats(n)], _text.as_string),
    },
    "hashing": {
        "hash_fast": _words(lambda x: _text.to_hash_bucket_fast(x, 1000)),
        "hash_sentences": _sentences(lambda x: _text.to_hash_bucket_fast(x, 1000)),
        "hash_strong": _words(lambda x: _text.to_hash_bucket_strong(x, 1000, [1, 2])),
        "hash_old": _words(lambda x: _text.to_hash_bucket(x, 1000)),
        "fingerprint": Tf(1000, lambda n: [floats(n, 64)], tf.fingerprint),
        "cross": _words(
            lambda x: tf.sparse.cross_hashed(tf.split(tf.reshape(x, [-1, 4]), 2, 1), 1000).values
        ),
    },
    "tables": {
        "lookup_words": _words(lambda x: _table().lookup(x)),
        "lookup_ids": Tf(
            10_000,
            lambda n: [integers(n, high=350_000, dtype=np.int64)],
            lambda x: _id_table().lookup(x),
        ),
        "text_vectorization": _sentences(lambda x: _vectorizer()(x)),
    },
    "decoding": {
        "parse_example": Tf(256, _examples, _parse),
        "to_number": Tf(10_000, lambda n: [_numerals(n)], _text.to_number),
        "decode_csv": Tf(2000, _records, lambda x: tf.io.decode_csv(x, [0.0, "", 0])),
        "decode_raw": Tf(
            1000,
            lambda n: [strings([row.tobytes() for row in floats(n, 64)])],
            lambda x: tf.io.decode_raw(x, tf.float32),
        ),
        "base64": _sentences(lambda x: tf.io.decode_base64(tf.io.encode_base64(x))),
        "decode_jpeg": _file(tf.io.encode_jpeg, tf.io.decode_jpeg),
        "decode_png": _file(tf.io.encode_png, tf.io.decode_png),
    },
    "host_loops": {
        "host_loop": Tf(100, lambda n: [words(n)], _host_loop),
        "map_strings": Tf(50, lambda n: [sentences(n)], _count_words),
    },
}
