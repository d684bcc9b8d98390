"""TensorFlow's ops on dense tensors: arithmetic, layers, moves, images and control flow."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from benchmarks.ops.cases import Tf, floats, integers, side

_raw = tf.raw_ops


def _each(function: Callable[..., Any], count: int = 1, n: int = 300_000, **bounds: Any) -> Tf:
    return Tf(n, lambda n: [floats(n, **bounds) for _ in range(count)], function)


def _rows(function: Callable[..., Any], width: int = 1000, **options: Any) -> Tf:
    return Tf(300_000 // width, lambda n: [floats(n, width)], function, **options)


def _maps(function: Callable[..., Any], *weights: tuple[int, ...], **options: Any) -> Tf:
    """On feature maps of 56 by 56 by 64."""
    return Tf(
        1, lambda n: [floats(n, 56, 56, 64), *(floats(*w) for w in weights)], function, **options
    )


def _photo(function: Callable[..., Any], **options: Any) -> Tf:
    return Tf(100_000, lambda n: [floats(1, side(n), side(n), 3, low=0)], function, **options)


def _product(convert: Callable[..., Any], **options: Any) -> Tf:
    return Tf(
        100,
        lambda n: [floats(n, 256), floats(256, 256)],
        lambda a, b: convert(a) @ convert(b),
        **options,
    )


def _gradient(function: Callable[..., Any]) -> Callable[..., Any]:
    def gradients(*inputs: Any) -> Any:
        result = function(*inputs)
        return tf.gradients(result, list(inputs), result)

    return gradients


def _resized(method: str, **options: Any) -> Callable[..., Any]:
    return lambda x: tf.image.resize(x, [x.shape[1] * 3 // 4] * 2, method, **options)


def _adam(gradient: Any, variables: list[Any]) -> Any:
    weights, mean, square = (variable.handle for variable in variables)
    _raw.ResourceApplyAdam(
        var=weights, m=mean, v=square, beta1_power=0.9, beta2_power=0.99, lr=0.1, beta1=0.9,
        beta2=0.99, epsilon=1e-7, grad=gradient,
    )  # fmt: skip
    return variables[0][:100]


def _sparse_adagrad(table: Any, ids: Any, variables: list[Any]) -> Any:
    weights, squares = (variable.handle for variable in variables)
    _raw.ResourceSparseApplyAdagrad(
        var=weights, accum=squares, lr=0.1, grad=table[: ids.shape[0]], indices=ids
    )
    return variables[0][:100]


def _batch_norm(x: Any, scale: Any, offset: Any) -> Any:
    return tf.nn.softplus(tf.compat.v1.nn.fused_batch_norm(x, scale, offset)[0])


def _greedy_search(logits: Any) -> Any:
    lengths = tf.fill([logits.shape[1]], logits.shape[0])
    [best], scores = tf.nn.ctc_greedy_decoder(logits, lengths)
    return best.values, scores


def _with_variables(function: Callable[..., Any], count: int) -> Callable[..., Any]:
    """Gives `function` variables of its first input's shape. Each shape has its own."""
    made: dict[Any, list[Any]] = {}

    def call(x: Any, *others: Any) -> Any:
        if (shape := tuple(x.shape)) not in made:
            with tf.init_scope():
                made[shape] = [tf.Variable(tf.ones(shape)) for _ in range(count)]
        return function(x, *others, made[shape])

    return call


def _growing_list(x: Any) -> Any:
    def step(i: Any, rows: Any) -> Any:
        return i + 1, rows.write(i, x[i] * 2)

    empty = tf.TensorArray(tf.float32, 0, dynamic_size=True)
    return tf.while_loop(lambda i, _: i < x.shape[0], step, (0, empty))[1].stack()


def _block_lstm(x: Any, weights: Any) -> Any:
    state, cells = tf.zeros([x.shape[1], 128]), tf.zeros([128])
    return _raw.BlockLSTM(
        seq_len_max=tf.constant(x.shape[0], tf.int64), x=x, cs_prev=state, h_prev=state,
        w=weights / 16, wci=cells, wcf=cells, wco=cells, b=tf.zeros([512]),
    ).h  # fmt: skip


def _ctc_loss(logits: Any, labels: Any) -> Any:
    lengths = tf.fill([logits.shape[1]], logits.shape[0])
    return tf.compat.v1.nn.ctc_loss(tf.sparse.from_dense(labels), logits, lengths)


def _beam_search(logits: Any) -> Any:
    lengths = tf.fill([logits.shape[1]], logits.shape[0])
    [best], scores = tf.nn.ctc_beam_search_decoder(logits * 8, lengths, beam_width=10)
    return best.values, scores


def _crops(image: Any, boxes: Any) -> Any:
    return tf.image.crop_and_resize(image, boxes, tf.zeros(boxes.shape[0], tf.int32), [14, 14])


def _repeat(x: Any, counts: Any) -> Any:
    return tf.repeat(x, counts, 0)


def _warp(x: Any) -> Any:
    return _raw.ImageProjectiveTransformV3(
        images=x, transforms=[[0.9, 0.1, 3, -0.1, 0.9, 5, 0, 0]], output_shape=x.shape[1:3],
        fill_value=0.0, interpolation="BILINEAR",
    )  # fmt: skip


def _quantized_product(a: Any, b: Any) -> Any:
    a, b = (tf.bitcast(tf.cast(abs(x) * 255, tf.uint8), tf.quint8) for x in (a, b))
    product = _raw.QuantizedMatMul(a=a, b=b, min_a=-1, max_a=1, min_b=-1, max_b=1)
    return tf.bitcast(product[0], tf.int32)


def _drawn(draw: Callable[..., Any], n: int = 300_000, **options: Any) -> Tf:
    """`draw` takes a shape and a seed."""
    return Tf(
        n,
        lambda n: [floats(n), np.array([1, 2], np.int32)],
        lambda x, s: draw(x.shape, s),
        **options,
    )


def _moments(x: np.ndarray) -> np.ndarray:
    return np.array([x.mean(), x.std()])


FAMILIES = {
    "elementwise": {
        "add": _each(tf.add, 2),
        "floormod": Tf(300_000, lambda n: [integers(n, high=10**6)] * 2, lambda a, b: a % (b + 7)),
        "float_mod": _each(tf.math.floormod, 2, low=0.1, high=9),
        "pow": _each(tf.pow, 2, low=0.1, high=3),
        "cast_half": _each(lambda x: tf.cast(x, tf.float16)),
        "complex_multiply": _each(lambda a, b: tf.complex(a, b) * tf.complex(b, a), 2),
        "select": _each(lambda a, b: tf.where(a > 0, a, b), 2),
        "fake_quant": _each(tf.quantization.fake_quant_with_min_max_args),
    },
    "functions": {
        "exp": _each(tf.exp),
        "log": _each(tf.math.log, low=0.1, high=9),
        "tanh": _each(tf.tanh),
        "sin": _each(tf.sin, low=-9, high=9),
        "tan": _each(tf.tan),
        "atan2": _each(tf.atan2, 2),
        "asinh": _each(tf.asinh),
        "erf": _each(tf.math.erf),
        "softplus": _each(tf.nn.softplus),
        "acos": _each(tf.acos),
        "cosh": _each(tf.cosh),
        "ndtri": _each(tf.math.ndtri, n=50_000, low=0.01, high=0.99),
        "digamma": _each(tf.math.digamma, n=50_000, low=0.1, high=9),
        "lgamma": _each(tf.math.lgamma, n=50_000, low=0.1, high=9),
        "igamma": _each(tf.math.igamma, 2, n=10_000, low=0.1, high=9),
        "betainc": _each(lambda a, b: tf.math.betainc(a, b, a / 9), 2, n=10_000, low=0.1, high=9),
        "zeta": _each(tf.math.zeta, 2, n=10_000, low=1.5, high=9),
        "bessel": _each(tf.math.bessel_i0e, low=-20, high=20),
    },
    "other_types": {
        "exp_float64": _each(tf.exp, dtype=np.float64),
        "log_float64": _each(tf.math.log, low=0.1, high=9, dtype=np.float64),
        "tanh_float64": _each(tf.tanh, dtype=np.float64),
        "sigmoid_float64": _each(tf.sigmoid, dtype=np.float64),
        "cos_float64": _each(tf.cos, low=-9, high=9, dtype=np.float64),
        "atan2_float64": _each(tf.atan2, 2, dtype=np.float64),
        "erf_float64": _each(tf.math.erf, dtype=np.float64),
        "complex_exp": _each(lambda a, b: tf.exp(tf.complex(a, b)), 2),
        "complex_angle": _each(lambda a, b: tf.math.angle(tf.complex(a, b)), 2),
        "complex_matmul": _product(lambda x: tf.complex(x, -x)),
        "integer_matmul": _product(lambda x: tf.cast(x * 99, tf.int32)),
        "half_matmul": _product(lambda x: tf.cast(x, tf.float16), tolerance=1e-2),
    },
    "reductions": {
        "sum_rows": _rows(lambda x: tf.reduce_sum(x, 1)),
        "sum_columns": _rows(lambda x: tf.reduce_sum(x, 0)),
        "sum_short_rows": _rows(lambda x: tf.reduce_sum(x, 1), width=3),
        "max_of_all": _rows(tf.reduce_max),
        "any": _rows(lambda x: tf.reduce_any(x > 0.999, 1)),
        "softmax": _rows(tf.nn.softmax),
        "cross_entropy": _rows(lambda x: tf.nn.softmax_cross_entropy_with_logits(x * x, x)),
        "moments": _maps(lambda x: tf.nn.moments(x, [0, 1, 2]), tolerance=1e-3),
        "batch_norm_gradients": _maps(_gradient(_batch_norm), (64,), (64,), tolerance=1e-3),
        "lrn": _maps(tf.nn.local_response_normalization),
    },
    "products": {
        "matmul": Tf(100, lambda n: [floats(n, 512), floats(512, 512)], tf.matmul),
        "matmul_float64": Tf(
            100, lambda n: [floats(rows, 512, dtype=np.float64) for rows in (n, 512)], tf.matmul
        ),
        "matvec": Tf(1000, lambda n: [floats(n, 1000), floats(1000)], tf.linalg.matvec),
        "small_matmuls": Tf(5000, lambda n: [floats(n, 4, 4)] * 2, tf.matmul),
        "einsum": Tf(
            2, lambda n: [floats(n, 128, 8, 64)] * 2, lambda *x: tf.einsum("bqhd,bkhd->bhqk", *x)
        ),
        "quantized_matmul": Tf(
            100, lambda n: [floats(n, 256), floats(256, 256)], _quantized_product
        ),
        "block_lstm": Tf(20, lambda n: [floats(n, 8, 128), floats(256, 512)], _block_lstm),
    },
    "windows": {
        "conv2d": _maps(lambda x, w: tf.nn.conv2d(x, w, 1, "SAME"), (3, 3, 64, 64)),
        "conv2d_gradients": _maps(
            _gradient(lambda x, w: tf.nn.conv2d(x, w, 2, "SAME")), (3, 3, 64, 64)
        ),
        "depthwise_gradients": _maps(
            _gradient(lambda x, w: tf.nn.depthwise_conv2d(x, w, [1] * 4, "SAME")), (3, 3, 64, 1)
        ),
        "conv3d": Tf(
            1,
            lambda n: [floats(n, 16, 16, 16, 16), floats(3, 3, 3, 16, 32)],
            lambda x, w: tf.nn.conv3d(x, w, [1] * 5, "SAME"),
        ),
        "max_pool": _maps(lambda x: tf.nn.max_pool2d(x, 3, 2, "SAME")),
        "max_pool_gradient": _maps(_gradient(lambda x: tf.nn.max_pool2d(x, 3, 2, "SAME"))),
        "avg_pool_gradient": _maps(_gradient(lambda x: tf.nn.avg_pool2d(x, 3, 2, "SAME"))),
        "wide_avg_pool": _maps(lambda x: tf.nn.avg_pool2d(x, 15, 1, "SAME")),
        "pool_with_argmax": _maps(lambda x: tf.nn.max_pool_with_argmax(x, 2, 2, "SAME")),
        "patches": _photo(
            lambda x: tf.image.extract_patches(x, [1, 8, 8, 1], [1, 4, 4, 1], [1] * 4, "SAME")
        ),
        "dilation": _maps(
            lambda x, w: tf.nn.dilation2d(x, w, [1] * 4, "SAME", "NHWC", [1] * 4), (3, 3, 64)
        ),
    },
    "moves": {
        "transpose": _maps(lambda x: tf.transpose(x, [0, 3, 1, 2])),
        "concat": _maps(lambda x: tf.concat([x, x[..., :24], x], 3)),
        "stack": _rows(lambda x: tf.stack(tf.unstack(x, axis=1)[::-1]), width=50),
        "tile": _rows(lambda x: tf.tile(x, [2, 3]), width=100),
        "roll": _rows(lambda x: tf.roll(x, [7, 300], [0, 1])),
        "mirror_pad": _photo(lambda x: tf.pad(x, [[0, 0], [9, 9], [9, 9], [0, 0]], "REFLECT")),
        "strided_slice": _photo(lambda x: x[:, ::2, ::-1]),
        "depth_to_space": _maps(lambda x: tf.nn.depth_to_space(x, 2)),
        "space_to_batch": _maps(lambda x: tf.space_to_batch(x, [2, 2], [[2, 2], [2, 2]])),
        "gather": Tf(5000, lambda n: [floats(20_000, 64), integers(n, high=20_000)], tf.gather),
        "gather_nd": Tf(
            50_000, lambda n: [floats(500, 500), integers(n, 2, high=500)], tf.gather_nd
        ),
        "repeat": Tf(5000, lambda n: [floats(n, 16), integers(n, high=8)], _repeat),
        "update_rows": Tf(
            5000,
            lambda n: [floats(4 * n, 32), np.arange(n)[::-1, None] * 4, floats(n, 32)],
            tf.tensor_scatter_nd_update,
        ),
        "one_hot": Tf(300, lambda n: [integers(n, high=1000)], lambda x: tf.one_hot(x, 1000)),
        "band_part": _rows(lambda x: tf.linalg.band_part(x, 20, 5)),
        "diag": Tf(30, lambda n: [floats(n, 100)], tf.linalg.diag),
        "reverse_sequence": Tf(
            32,
            lambda n: [floats(n, 100, 128), integers(n, high=100)],
            lambda x, lengths: tf.reverse_sequence(x, lengths, 1, 0),
        ),
    },
    "images": {
        "bilinear": _photo(_resized("bilinear")),
        "bicubic": _photo(_resized("bicubic")),
        "area": _photo(_resized("area")),
        "lanczos": _photo(_resized("lanczos3", antialias=True)),
        "bilinear_gradient": _photo(_gradient(_resized("bilinear"))),
        "crop_and_resize": Tf(30, lambda n: [floats(1, 56, 56, 64), floats(n, 4, low=0)], _crops),
        "warp": _photo(_warp, tolerance=1e-3),
        "adjust_hue": _photo(lambda x: tf.image.adjust_hue(x, 0.2)),
        "rgb_to_hsv": _photo(tf.image.rgb_to_hsv),
        "ssim": _photo(lambda x: tf.image.ssim(x, x * x, 1, return_index_map=True)),
        "draw_boxes": Tf(
            20,
            lambda n: [floats(1, 300, 300, 3), floats(1, n, 4, low=0), floats(4, 3)],
            tf.image.draw_bounding_boxes,
        ),
        "adjust_contrast": _photo(lambda x: tf.image.adjust_contrast(x, 1.5)),
    },
    "random": {
        "uniform": _drawn(tf.random.stateless_uniform),
        "normal": _drawn(tf.random.stateless_normal),
        "truncated_normal": _drawn(tf.random.stateless_truncated_normal),
        "gamma": _drawn(
            lambda *x: tf.random.stateless_gamma(*x, 2.5), 20_000, view=_moments, tolerance=0.03
        ),
        "poisson": _drawn(
            lambda *x: tf.random.stateless_poisson(*x, 6.0), 20_000, view=_moments, tolerance=0.03
        ),
        "shuffle": Tf(100_000, lambda n: [floats(n)], tf.random.shuffle, view=np.sort),
        "categorical": Tf(
            4,
            lambda n: [floats(n, 30_000), np.array([1, 2], np.int32)],
            lambda logits, seed: tf.random.stateless_categorical(logits, 8, seed),
        ),
    },
    "sequences": {
        "ctc_loss": Tf(
            4, lambda n: [floats(100, n, 30), integers(n, 20, low=1, high=29)], _ctc_loss
        ),
        "ctc_greedy_search": Tf(200, lambda n: [floats(n, 8, 30)], _greedy_search),
        "ctc_beam_search": Tf(50, lambda n: [floats(n, 2, 30)], _beam_search),
        "edit_distance": Tf(
            30,
            lambda n: [integers(n, 50, low=1, high=9) for _ in range(2)],
            lambda *pair: tf.edit_distance(*map(tf.sparse.from_dense, pair)),
        ),
    },
    "state": {
        "adam": _each(_with_variables(_adam, 3)),
        "sparse_adagrad": Tf(
            1000,
            lambda n: [floats(20_000, 64), integers(n, high=20_000)],
            _with_variables(_sparse_adagrad, 2),
        ),
        "map_fn": _rows(lambda x: tf.map_fn(tf.nn.softmax, x)),
        "growing_list": _rows(_growing_list),
    },
}
