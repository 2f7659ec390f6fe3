"""Matrix products of int8 weights and int16 inputs, accumulated exactly in int32.

This avoids converting weights to float, which costs more than the multiplication, and doubles throughput on x86.
"""

import numpy as np
from numpy.typing import NDArray

from edgeverify.common.arrays import Floats
from edgeverify.kernels import simd
from edgeverify.kernels.jit import inline_kernel, kernel
from edgeverify.kernels.matmul import BLOCK_ROWS, allocate_aligned, get_padded_width, pad_columns
from edgeverify.kernels.simd import PANEL_WIDTH, PRODUCTS_PER_SUM, Vector
from edgeverify.kernels.struct import KernelStruct

Int8s = NDArray[np.int8]
Int16s = NDArray[np.int16]

_WEIGHTS_PER_LOAD = PANEL_WIDTH * PRODUCTS_PER_SUM
_MAGNITUDE_MASK = 0x7FFFFFFF


def pack_weights(matrix: Int8s) -> Int8s:
    """Reorder `matrix` (depth, columns) to (panels, groups, PANEL_WIDTH, PRODUCTS_PER_SUM) for `accumulate_matmul`."""
    depth, column_count = matrix.shape
    columns = np.zeros((get_padded_width(column_count), depth + -depth % PRODUCTS_PER_SUM), np.int8)
    columns[:column_count, :depth] = matrix.T
    # numpy transposes several times faster with each group of weights as one element.
    groups = columns.view(f"i{PRODUCTS_PER_SUM}")
    panels = groups.reshape(len(groups) // PANEL_WIDTH, PANEL_WIDTH, groups.shape[1]).transpose(0, 2, 1)
    packed = allocate_aligned((*panels.shape, PRODUCTS_PER_SUM), np.int8)
    packed.view(groups.dtype)[..., 0] = panels
    return packed


def compute_input_limit(matrix: Int8s) -> int:
    """Return the largest int16 input magnitude whose product with `matrix` (depth, columns) cannot overflow int32."""
    max_column_norm = int(np.abs(matrix, dtype=np.int32).sum(axis=0).max(initial=1))
    return min(2**15 - 1, (2**31 - 1) // max_column_norm)


@inline_kernel
def quantize_row(row: Floats, input_limit: int | np.int64, out: Int16s) -> np.float32:
    """Quantize `row` into `out`, with a peak magnitude of `input_limit`. Return the quantization step."""
    peak_bits = np.float32(1e-20).view(np.int32)
    # Float magnitudes sort like their bit patterns, and an integer maximum vectorizes.
    for index in range(len(row)):
        peak_bits = max(peak_bits, np.int32(np.float32(row[index]).view(np.int32) & _MAGNITUDE_MASK))
    gain = np.float32(input_limit) / np.int32(peak_bits).view(np.float32)
    for index in range(len(row)):
        out[index] = np.int32(np.rint(row[index] * gain))
    return np.float32(np.float32(1) / gain)


@inline_kernel
def _add_scaled_sums(out: Floats, offset: int, sums: Vector, scale: np.float32) -> None:
    simd.store_vector(out, offset, simd.load_vector(out, offset, PANEL_WIDTH) + simd.convert_to_float(sums) * scale)


@inline_kernel
def accumulate_matmul(
    left: Int16s, stride: int, scale: np.float32, right: Int8s, out: Floats, row_count: int, depth: int, width: int
) -> None:
    """Compute `out` (row_count, width) += `scale` * `left` (row_count, depth) @ `right` (depth, width).

    Rows of `left` start `stride` elements apart. `right` comes from `pack_weights`.
    If `depth` is odd, one element past each row of `left` is read and multiplied by zero.
    """
    group_count = -(-depth // PRODUCTS_PER_SUM)
    blocked_row_count = row_count - row_count % BLOCK_ROWS
    for column in range(0, width, PANEL_WIDTH):
        panel_offset = column * group_count * PRODUCTS_PER_SUM
        for row in range(0, blocked_row_count, BLOCK_ROWS):
            sums_0 = sums_1 = sums_2 = sums_3 = simd.create_zeros(np.int32, PANEL_WIDTH)
            for group in range(group_count):
                weights = simd.load_vector(right, panel_offset + group * _WEIGHTS_PER_LOAD, _WEIGHTS_PER_LOAD)
                offset = row * stride + group * PRODUCTS_PER_SUM
                sums_0 = simd.accumulate_products(sums_0, weights, left, offset)
                sums_1 = simd.accumulate_products(sums_1, weights, left, offset + stride)
                sums_2 = simd.accumulate_products(sums_2, weights, left, offset + 2 * stride)
                sums_3 = simd.accumulate_products(sums_3, weights, left, offset + 3 * stride)
            _add_scaled_sums(out, row * width + column, sums_0, scale)
            _add_scaled_sums(out, (row + 1) * width + column, sums_1, scale)
            _add_scaled_sums(out, (row + 2) * width + column, sums_2, scale)
            _add_scaled_sums(out, (row + 3) * width + column, sums_3, scale)
        for row in range(blocked_row_count, row_count):
            sums = simd.create_zeros(np.int32, PANEL_WIDTH)
            for group in range(group_count):
                weights = simd.load_vector(right, panel_offset + group * _WEIGHTS_PER_LOAD, _WEIGHTS_PER_LOAD)
                sums = simd.accumulate_products(sums, weights, left, row * stride + group * PRODUCTS_PER_SUM)
            _add_scaled_sums(out, row * width + column, sums, scale)


class QuantizedProjection(KernelStruct):
    """The affine map (vector @ `matrix`) * `scale` + `bias`, with its output zero-padded to `width` elements.

    `matrix` is (inputs, outputs); `scale` and `bias` are (outputs,). One call maps `max_row_count` vectors at most.
    """

    def __init__(self, matrix: Int8s, scale: Floats, bias: Floats, max_row_count: int = 1) -> None:
        self.matrix = pack_weights(matrix)
        self.input_limit = np.int64(compute_input_limit(matrix))
        self.scale, self.bias = pad_columns(np.stack([scale, bias]))
        self.quantized_inputs = allocate_aligned((max_row_count, get_padded_width(len(matrix) + 1)), np.int16)
        self.input_scales = np.zeros(max_row_count, np.float32)
        self.width = len(self.scale)
        self.outputs = allocate_aligned((max_row_count, self.width))


@kernel
def project_rows(projection: QuantizedProjection, vectors: Floats) -> None:
    """Apply `projection` to each row of `vectors` (rows, inputs), and write the first rows of `projection.outputs`."""
    row_count, depth = vectors.shape
    inputs = projection.quantized_inputs
    outputs = projection.outputs
    width = outputs.shape[1]
    for row in range(row_count):
        projection.input_scales[row] = quantize_row(vectors[row], projection.input_limit, inputs[row])
        for index in range(width):
            outputs[row, index] = 0
    accumulate_matmul(inputs, inputs.shape[1], np.float32(1), projection.matrix, outputs, row_count, depth, width)
    for row in range(row_count):
        input_scale = projection.input_scales[row]
        for index in range(width):
            outputs[row, index] = outputs[row, index] * input_scale * projection.scale[index] + projection.bias[index]
