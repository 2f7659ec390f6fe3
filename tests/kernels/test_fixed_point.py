import numpy as np
import pytest

from edgeverify.kernels.fixed_point import accumulate_matmul, compute_input_limit, pack_weights, quantize_row
from edgeverify.kernels.jit import kernel
from edgeverify.kernels.matmul import get_padded_width


@kernel
def quantize_and_multiply(inputs, input_limit, quantized_inputs, stride, packed_weights, out, depth):
    scale = quantize_row(inputs, input_limit, quantized_inputs)
    accumulate_matmul(quantized_inputs, stride, scale, packed_weights, out, len(out), depth, out.shape[1])


def compute_product(inputs, matrix, row_count=1, stride=0):
    out = np.zeros((row_count, get_padded_width(matrix.shape[1])), np.float32)
    quantized_inputs = np.full(len(inputs) + 1, 999, np.int16)  # the nonzero padding must not affect the result
    input_limit = compute_input_limit(matrix)
    quantize_and_multiply(
        inputs.astype(np.float32), input_limit, quantized_inputs, stride, pack_weights(matrix), out, len(matrix)
    )
    return out[:, : matrix.shape[1]]


@pytest.mark.parametrize("scale", [0, 1e-9, 1, 1e9])
@pytest.mark.parametrize(
    ("row_count", "stride", "depth", "column_count"), [(1, 0, 1, 1), (7, 2, 5, 33), (8, 32, 96, 64)]
)
def test_overlapping_rows_match_numpy_at_any_scale(row_count, stride, depth, column_count, scale):
    rng = np.random.default_rng(0)
    inputs = scale * rng.normal(size=(row_count - 1) * stride + depth)
    matrix = rng.integers(-127, 128, (depth, column_count), np.int8)
    expected = np.array([inputs[row * stride :][:depth] for row in range(row_count)]) @ matrix
    assert np.abs(compute_product(inputs, matrix, row_count, stride) - expected).max() <= 1e-4 * np.abs(expected).max()


@pytest.mark.parametrize("depth", [2, 515, 516, 517, 5000])
@pytest.mark.parametrize("sign", [-1, 1])
def test_worst_case_sum_does_not_overflow(depth, sign):
    for weight in (-128, 127):
        sums = compute_product(np.full(depth, sign * 0.7), np.full((depth, 1), weight, np.int8))
        assert sums[0, 0] == pytest.approx(sign * 0.7 * weight * depth, rel=1e-5)
