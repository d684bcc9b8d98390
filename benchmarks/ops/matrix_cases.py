"""TensorFlow's linear algebra and Fourier transforms. A matrix's size is its count of elements."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from benchmarks.ops.cases import Tf, floats, side

_linalg, _signal = tf.linalg, tf.signal


def _general(*shape: int) -> np.ndarray:
    """Its eigenvalues lie around 1, which keeps it well conditioned."""
    order = shape[-1]
    return floats(*shape, order) / np.float32(order**0.5) + np.eye(order, dtype=np.float32)


def _positive(*shape: int) -> np.ndarray:
    root = _general(*shape)
    return root @ root.mT


def _one(
    function: Callable[..., Any], make: Any = _general, order: int = 100, **options: Any
) -> Tf:
    return Tf(order**2, lambda n: [make(side(n))], function, tolerance=1e-3, **options)


def _many(
    function: Callable[..., Any],
    make: Any = _general,
    order: int = 4,
    count: int = 1000,
    **options: Any,
) -> Tf:
    return Tf(count, lambda n: [make(n, order)], function, tolerance=1e-3, **options)


def _system(function: Callable[..., Any]) -> Tf:
    return Tf(200**2, lambda n: [_general(side(n)), floats(side(n), 16)], function, tolerance=1e-3)


def _from_eigenvectors(values: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return vectors * values[..., None, :] @ np.linalg.inv(vectors)


def _from_singular_vectors(values: np.ndarray, left: np.ndarray, right: np.ndarray) -> Any:
    return values, left * values[..., None, :] @ right.mT


def _parts_in_order(values: np.ndarray) -> np.ndarray:
    return np.sort([values.real, values.imag])


def _transform(function: Callable[..., Any], rows: int, *lengths: int) -> Tf:
    def inputs(n: int) -> list[np.ndarray]:
        return [floats(n, *lengths, 2).view(np.complex64)[..., 0]]

    return Tf(rows, inputs, function)


def _mfcc(samples: Any) -> Any:
    spectra = tf.raw_ops.AudioSpectrogram(
        input=samples, window_size=480, stride=160, magnitude_squared=True
    )
    return tf.raw_ops.Mfcc(spectrogram=spectra, sample_rate=16000)


FAMILIES = {
    "factorizations": {
        "cholesky": _one(_linalg.cholesky, _positive, 200),
        "small_choleskys": _many(_linalg.cholesky, _positive),
        "lu": _one(_linalg.lu, order=200),
        "qr": _one(_linalg.qr),
        "tall_qr": Tf(1000, lambda n: [floats(n, 32)], _linalg.qr),
        "inverse": _one(_linalg.inv),
        "small_inverses": _many(_linalg.inv),
        "determinant": _one(_linalg.slogdet, order=200),
        "solve": _system(_linalg.solve),
        "triangular_solve": _system(_linalg.triangular_solve),
        "least_squares": Tf(1000, lambda n: [floats(n, 64), floats(n, 4)], _linalg.lstsq),
        "tridiagonal_solve": Tf(
            10_000,
            lambda n: [floats(3, n) + np.array([[0], [4], [0]], np.float32), floats(n)],
            _linalg.tridiagonal_solve,
        ),
        "banded_solve": Tf(
            10_000,
            lambda n: [floats(4, n) + np.array([[4], [0], [0], [0]], np.float32), floats(n, 1)],
            _linalg.banded_triangular_solve,
        ),
        "expm": _one(_linalg.expm),
        "sqrtm": _one(_linalg.sqrtm, order=50),
    },
    "eigenvalues": {
        "eigvalsh": _one(_linalg.eigvalsh, _positive),
        "eigh": _one(_linalg.eigh, _positive, view=_from_eigenvectors),
        "small_eighs": _many(_linalg.eigh, _positive, 3, view=_from_eigenvectors),
        "medium_eighs": _many(_linalg.eigh, _positive, 12, 30, view=_from_eigenvectors),
        "singular_values": _one(lambda x: _linalg.svd(x, compute_uv=False)),
        "svd": _one(_linalg.svd, view=_from_singular_vectors),
        "tall_svd": Tf(1000, lambda n: [floats(n, 32)], _linalg.svd, view=_from_singular_vectors),
        "small_svds": _many(_linalg.svd, order=3, view=_from_singular_vectors),
        "medium_svds": _many(_linalg.svd, _general, 12, 30, view=_from_singular_vectors),
        "eigvals": _one(_linalg.eigvals, order=50, view=_parts_in_order),
        "small_eigvals": _many(_linalg.eigvals, count=300, view=_parts_in_order),
        "eig": _one(_linalg.eig, order=50, view=_from_eigenvectors),
    },
    "spectra": {
        "fft": _transform(_signal.fft, 100, 1024),
        "fft_1000": _transform(_signal.fft, 100, 1000),
        "fft_prime": _transform(_signal.fft, 20, 1009),
        "long_fft": Tf(2**15, lambda n: [floats(n)], _signal.rfft),
        "fft2d": _transform(_signal.fft2d, 1, 240, 320),
        "irfft": _transform(_signal.irfft, 100, 257),
        "stft": Tf(48_000, lambda n: [floats(n)], lambda x: abs(_signal.stft(x, 400, 160))),
        "mfcc": Tf(16_000, lambda n: [floats(n, 1)], _mfcc),
    },
}
