"""Matrix products, factorizations and Fourier transforms."""

import itertools

import numpy as np
import tensorflow as tf
from absl.testing import parameterized

from e2e.tensorflow import op_cases
from e2e.tensorflow.function_case import HALF_TOLERANCES, FunctionTestCase, with_gradients
from tflower.testing import uniform

ops = tf.raw_ops

FLAG_PAIRS = list(itertools.product([False, True], repeat=2))
MATRIX_TYPES = [np.float32, np.float64, np.complex64]


def invertible(shape, dtype=np.float32):
    """Well conditioned, and with its large elements off the diagonal, so that rows must swap."""
    return (uniform(shape, dtype) + 4 * np.roll(np.eye(shape[-1]), 1, 0)).astype(dtype)


def definite(shape, dtype=np.float32):
    root = invertible(shape, dtype)
    return root @ root.conj().swapaxes(-1, -2)


def hard_matrices(size, dtype):
    """Of low rank, defective, or with values that repeat or nearly vanish. No norm is above 1."""
    turn, eye = np.linalg.qr(uniform([size, size], dtype))[0], np.eye(size)
    spectra = np.arange(size) % 3 / 2, np.logspace(0, -12, size)
    others = 0 * eye, eye, 0 * eye + 1 / size, np.roll(eye, 1, 0), np.eye(size, k=1), turn
    return np.stack([*(turn * row @ turn.conj().T for row in spectra), *others]).astype(dtype)


def from_spectra(a):
    """What `svd` and `eigh` define, which the signs of their vectors are not."""
    (values, u, v), (roots, w) = ops.Svd(input=a), tf.linalg.eigh(a)
    return [
        [values, tf.linalg.svd(a, compute_uv=False), roots, tf.linalg.eigvalsh(a)],
        tf.matmul(u * values[..., None, :], v, adjoint_b=True),
        tf.matmul(w * roots[..., None, :], w, adjoint_b=True),
        [tf.matmul(x, x, adjoint_a=True) for x in (u, v, w)],
    ]


class ProductsTest(FunctionTestCase):
    @parameterized.parameters(*MATRIX_TYPES, np.int32, np.int64)
    def test_matmul(self, dtype):
        def compute(a, b):
            return [
                [tf.matmul(a[0, 0], b[0], *flags) for flags in FLAG_PAIRS],
                [ops.BatchMatMulV2(x=a, y=b, adj_x=x, adj_y=y) for x, y in FLAG_PAIRS],
                ops.BatchMatMul(x=b, y=b),
            ]

        self.compare(compute, uniform([2, 1, 5, 5], dtype, -2, 2), uniform([3, 5, 5], dtype, -2, 2))

    @parameterized.named_parameters(HALF_TOLERANCES)
    def test_half_precision(self, dtype, tolerance):
        self.compare(tf.matmul, uniform([3, 6], dtype), uniform([6, 2], dtype), tolerance=tolerance)

    def test_narrow_integers_widen(self):
        a, b = uniform([2, 3, 9], np.int8, -128, 127), uniform([9, 4], np.int8, -128, 127)
        self.compare(lambda a, b: tf.matmul(a, b, output_type=tf.int32), a, b)

    def test_shapes(self):
        shapes = [([2, 0], [0, 3]), ([0, 2], [2, 3]), ([1, 70], [70, 33]), ([4, 19, 3], [3, 1])]
        self.compare_calls(tf.matmul, [list(map(uniform, pair)) for pair in shapes])

    def test_other_products(self):
        def compute(a, b):
            sparse = ops.SparseMatMul(a=a, b=b, transpose_b=True, a_is_sparse=True)
            return [sparse, tf.linalg.cross(a, b), tf.tensordot(a, b, 2)]

        self.compare(compute, uniform([4, 3]), uniform([4, 3]))

    @parameterized.parameters(
        ("ij,jk->ki", [2, 3], [3, 4]),
        ("bqhd,bkhd->bhqk", [2, 3, 4, 5], [2, 6, 4, 5]),
        ("...ij,...jk->...ik", [2, 1, 3, 4], [5, 4, 2]),
        ("i...,j->j...", [2, 3, 4], [5]),
        ("iij,jk->i", [3, 3, 2], [2, 4]),
        ("i,->i", [3], []),
        ("ab,bc->ac", [2, 0], [0, 3]),
        ("ii->", [3, 3]),
        ("ab,bc,cd->ad", [2, 3], [3, 4], [4, 2]),
    )
    def test_einsum(self, equation, *shapes):
        self.compare(lambda *operands: tf.einsum(equation, *operands), *map(uniform, shapes))

    def test_einsum_onto_a_diagonal(self):
        self.compare(lambda x: ops.Einsum(inputs=[x], equation="ij->iji"), uniform([2, 3]))


class FactorizationTest(FunctionTestCase):
    @parameterized.parameters(MATRIX_TYPES)
    def test_cholesky(self, dtype):
        a = definite([2, 5, 5], dtype)
        self.compare_calls(tf.linalg.cholesky, [[a], [np.tril(a)]])

    def test_cholesky_of_an_indefinite_matrix(self):
        # TensorFlow leaves the upper triangle of such a result unwritten.
        a = definite([2, 3, 3]) * np.float32([1, -1])[:, None, None]
        self.compare(lambda a: tf.linalg.band_part(tf.linalg.cholesky(a), -1, 0), a)

    @parameterized.parameters(np.float32, np.complex64)
    def test_triangular_solve(self, dtype):
        def compute(a, b):
            return [tf.linalg.triangular_solve(a, b, *flags) for flags in FLAG_PAIRS]

        self.compare(compute, definite([2, 1, 4, 4], dtype), uniform([3, 4, 2], dtype))

    @parameterized.parameters(MATRIX_TYPES)
    def test_elimination(self, dtype):
        def compute(a, b):
            return [
                tf.linalg.solve(a, b),
                tf.linalg.inv(a, adjoint=True),
                tf.linalg.det(a),
                tuple(tf.linalg.slogdet(a)),
                tuple(tf.linalg.lu(a)),
            ]

        self.compare(compute, invertible([2, 5, 5], dtype), uniform([2, 5, 3], dtype))

    def test_singular(self):
        singular = np.float32([[1, 2], [2, 4]])
        self.compare(lambda a: [tf.linalg.det(a), tuple(tf.linalg.slogdet(a))], singular)
        self.compare_calls(tf.linalg.inv, [[invertible([2, 2])]], [[singular]])

    def test_a_determinant_whose_first_factors_leave_the_range(self):
        pivots = np.float32([1e20, -1e20, 1e20, 1e-20, 1e-20, 2e-20])
        self.compare(tf.linalg.det, np.stack([np.diag(pivots), np.diag(pivots[::-1])]), rtol=1e-4)

    def test_empty(self):
        def compute(a):
            spectra = [tf.linalg.svd(a, compute_uv=False), tf.linalg.eigh(a), tf.linalg.eig(a)]
            return [tf.linalg.inv(a), tf.linalg.det(a), tf.linalg.cholesky(a), spectra]

        self.compare_calls(compute, [[uniform(shape)] for shape in ([0, 0], [0, 2, 2], [0, 9, 9])])

    @parameterized.parameters(([2, 5, 3], np.float32), ([3, 4], np.float64), ([4, 4], np.complex64))
    def test_qr(self, shape, dtype):
        x = uniform(shape, dtype)
        self.compare_calls(
            lambda a: [tuple(tf.linalg.qr(a, full)) for full in (False, True)], [[x], [np.triu(x)]]
        )

    @parameterized.parameters([[6, 3]], [[3, 6]])
    def test_least_squares(self, shape):
        a, b = uniform([2, *shape], np.float64), uniform([2, shape[0], 2], np.float64)
        self.compare(lambda a, b: ops.MatrixSolveLs(matrix=a, rhs=b, l2_regularizer=0.1), a, b)

    @parameterized.parameters(([2, 5, 3], np.float32), ([3, 4], np.complex64), ([6, 6], np.float64))
    def test_svd(self, shape, dtype):
        """The vectors are only fixed up to their signs, so the test uses them."""

        def compute(a):
            values, u, v = ops.Svd(input=a, full_matrices=True)
            rank = values.shape[-1]
            product = tf.matmul(u[..., :rank] * values[..., None, :], v[..., :rank], adjoint_b=True)
            squares = [tf.matmul(x, x, adjoint_a=True) for x in (u, v)]
            return [product, squares, tf.linalg.svd(a, compute_uv=False)]

        self.compare_calls(compute, [[uniform(shape, dtype)], [np.ones(shape, dtype)]])

    @parameterized.parameters(np.float32, np.complex128)
    def test_eigenvalues(self, dtype):
        def compute(a):
            values, v = tf.linalg.eigh(a)
            return [tf.linalg.eigvalsh(a), tf.matmul(v * values[..., None, :], v, adjoint_b=True)]

        x = uniform([2, 5, 5], dtype)
        self.compare(compute, np.tril(x + x.conj().swapaxes(1, 2)))

    @parameterized.parameters(np.float32, np.complex128)
    def test_general_eigenvalues(self, dtype):
        """Neither the order of the values nor the phase of a vector is defined."""

        def compute(a):
            values, vectors = tf.linalg.eig(a)
            residual = tf.cast(a, values.dtype) @ vectors - vectors * values[..., None, :]
            turned = tf.sort(tf.math.real(values * (0.8 + 0.6j)))
            return tf.sort(abs(values)), turned, abs(residual), tf.norm(vectors, axis=-2)

        cycle = np.roll(np.eye(3, dtype=dtype), 1, 0)
        self.compare(compute, np.stack([uniform([3, 3], dtype), cycle, np.eye(3, dtype=dtype)]))

    @parameterized.parameters((1, np.float32), (11, np.float32), (9, np.complex128))
    def test_spectra_of_hard_matrices(self, size, dtype):
        self.compare(from_spectra, hard_matrices(size, dtype), tolerance=1e-5)

    def test_eigenvectors_of_hard_matrices(self):
        def compute(a):
            values, vectors = tf.linalg.eig(a)
            residual = tf.cast(a, values.dtype) @ vectors - vectors * values[..., None, :]
            trace = tf.reduce_sum(tf.linalg.eigvals(a), -1)
            return 1 + abs(residual), tf.norm(vectors, axis=-2), trace

        hard = hard_matrices(9, np.float32)
        self.compare_calls(compute, [[hard]], [[hard * np.nan]], tolerance=1e-5)

    def test_nan_stays_in_its_matrix(self):
        a = uniform([2, 10, 10])
        a[0, 3, 2] = np.nan
        self.compare(lambda a: tf.linalg.svd(a, compute_uv=False), a)

    def test_matrices_that_go_by_blocks(self):
        def compute(a, b):
            factor = tf.linalg.cholesky(b)
            solved = tf.linalg.cholesky_solve(factor, a)
            return [factor, solved, tf.linalg.inv(a), tuple(tf.linalg.lu(a))]

        a = invertible([100, 100], np.float64) + 9 * np.roll(np.eye(100), 1, 0)
        self.compare(compute, a, a @ a.T, tolerance=1e-9)

    def test_square_root(self):
        a = uniform([3, 3, 3]) + 3 * np.eye(3, dtype=np.float32)
        a[1, 2, 0] = np.nan
        self.compare(tf.linalg.sqrtm, a)

    def test_least_squares_of_any_rank(self):
        a = np.float32([[[1, 2, 0], [2, 4, 0]], [[1, 0, 3], [0, 2, 1]]])
        self.compare(lambda a, b: tf.linalg.lstsq(a, b, fast=False), a, uniform([2, 2, 2]))

    @parameterized.parameters(1, 6)
    def test_banded_systems(self, size):
        def solve(bands, b):
            dominant = bands + np.array([[0], [4], [0]])
            return [
                tf.linalg.tridiagonal_solve(bands + np.array([[0], [0.5], [2]]), b),
                tf.linalg.tridiagonal_solve(dominant, b, partial_pivoting=False),
                tf.linalg.tridiagonal_matmul(bands, b),
                tf.linalg.banded_triangular_solve(dominant[:, 1 : 1 + size], b),
                tf.linalg.banded_triangular_solve(
                    dominant[:, max(2 - size, 0) : 2], b, False, True
                ),
            ]

        self.compare(solve, uniform([2, 3, size], np.float64), uniform([2, size, 2], np.float64))

    def test_compositions(self):
        def compute(a):
            return [tf.linalg.pinv(a), tf.linalg.expm(a), tf.linalg.matrix_rank(a)]

        self.compare(compute, invertible([3, 3]) / 4)

    def test_gradient_of_a_log_likelihood(self):
        def likelihood(covariance, x):
            solved = tf.linalg.cholesky_solve(tf.linalg.cholesky(covariance), x)
            return tf.reduce_sum(x * solved) + tf.linalg.logdet(covariance)

        self.compare(with_gradients(likelihood), definite([4, 4]), uniform([4, 1]))


class FourierTest(FunctionTestCase):
    """A transform's error grows with its largest result, so that is what the tolerance scales."""

    @parameterized.parameters(1, 7, 64, 67, 122, 400, 2048, 6 * 67)
    def test_any_length(self, length):
        x = uniform([2, length], np.complex64)
        self.compare(lambda x: [tf.signal.fft(x), tf.signal.ifft(x)], x, tolerance=1e-5)

    def test_double_precision(self):
        self.compare(tf.signal.fft, uniform([2 * 71], np.complex128), tolerance=1e-12)

    def test_several_axes(self):
        def compute(x):
            transforms = tf.signal.fft2d, tf.signal.ifft2d, tf.signal.fft3d, tf.signal.ifft3d
            return [transform(x) for transform in transforms]

        self.compare(compute, uniform([2, 3, 4, 5], np.complex64))

    @parameterized.parameters(([8],), ([5],), ([100],), ([3, 6],), ([5, 7],), ([2, 4, 5],))
    def test_real_transforms_crop_and_pad(self, lengths):
        suffix = f"{len(lengths)}d" if len(lengths) > 1 else ""
        forward, inverse = (getattr(tf.signal, name + suffix) for name in ("rfft", "irfft"))
        self.compare(
            lambda x, z: [forward(x, lengths), inverse(z, lengths)],
            *(uniform([3, 4, 8], dtype) for dtype in (np.float32, np.complex64)),
            tolerance=1e-5,
        )

    def test_empty(self):
        self.compare(lambda x: tf.signal.irfft(tf.signal.rfft(x)), uniform([0, 8]))

    def test_audio_features(self):
        def compute(samples):
            spectra = tf.signal.stft(samples, frame_length=100, frame_step=40)
            weights = tf.signal.linear_to_mel_weight_matrix(10, spectra.shape[-1], 8000)
            mel = tf.math.log(tf.abs(spectra) @ weights + 1e-3)
            restored = tf.signal.inverse_stft(spectra, 100, 40)
            return [spectra, tf.signal.mfccs_from_log_mel_spectrograms(mel), restored]

        self.compare(compute, uniform([2, 400]), tolerance=1e-5)


OPS = """
    BandedTriangularSolve BatchMatMul BatchMatMulV2 BatchMatMulV3 Cholesky Cross Eig Einsum FFT
    FFT2D FFT3D IFFT IFFT2D IFFT3D IRFFT IRFFT2D IRFFT3D LogMatrixDeterminant Lu MatMul
    MatrixDeterminant MatrixInverse MatrixSolve MatrixSolveLs MatrixSquareRoot MatrixTriangularSolve
    Qr RFFT RFFT2D RFFT3D SelfAdjointEigV2 SparseMatMul Svd TridiagonalMatMul TridiagonalSolve
"""

if __name__ == "__main__":
    op_cases.main(OPS)
