"""A register-blocked float32 matrix product. numba's `dot` would require SciPy."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeverify.common.arrays import Floats
from edgeverify.kernels import simd
from edgeverify.kernels.jit import inline_kernel
from edgeverify.kernels.simd import PANEL_WIDTH

COLUMN_MULTIPLE = 32
BLOCK_ROWS = 4

_CACHE_LINE_BYTES = 64


def get_padded_width(column_count: int) -> int:
    """Round `column_count` up to a multiple of COLUMN_MULTIPLE."""
    return -(-column_count // COLUMN_MULTIPLE) * COLUMN_MULTIPLE


def allocate_aligned(shape: tuple[int, ...], dtype: Any = np.float32) -> NDArray[Any]:
    """Return a zero-filled, cache-line-aligned array. A vector load that spans two cache lines takes twice as long."""
    byte_count = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.zeros(byte_count + _CACHE_LINE_BYTES, np.uint8)
    offset = -buffer.ctypes.data % _CACHE_LINE_BYTES
    return np.ndarray(shape, dtype, buffer, offset)


def pad_columns(matrix: NDArray[Any]) -> Floats:
    """Return an aligned float32 copy of `matrix`, zero-padded to a multiple of COLUMN_MULTIPLE columns."""
    padded = allocate_aligned((len(matrix), get_padded_width(matrix.shape[1])))
    padded[:, : matrix.shape[1]] = matrix
    return padded


def pack_panels(matrix: NDArray[Any]) -> Floats:
    """Reorder `matrix` (depth, columns) to (panels, depth, PANEL_WIDTH), which `matmul` reads sequentially."""
    panels = allocate_aligned((get_padded_width(matrix.shape[1]) // PANEL_WIDTH, len(matrix), PANEL_WIDTH))
    panels[:] = pad_columns(matrix).reshape(len(matrix), -1, PANEL_WIDTH).swapaxes(0, 1)
    return panels


@inline_kernel
def matmul(left: Floats, panels: Floats, out: Floats) -> None:
    """Compute `out` (BLOCK_ROWS, width) = `left` (BLOCK_ROWS, depth) @ matrix (depth, width).

    `panels` is the matrix from `pack_panels`. `left` is read as a flat buffer, so it may have any contiguous shape.
    """
    depth = panels.shape[1]
    width = out.shape[1]
    for column in range(0, width, PANEL_WIDTH):
        sums_0 = sums_1 = sums_2 = sums_3 = simd.create_zeros(np.float32, PANEL_WIDTH)
        for term in range(depth):
            weights = simd.load_vector(panels, column * depth + term * PANEL_WIDTH, PANEL_WIDTH)
            sums_0 += weights * simd.load_scalar(left, term)
            sums_1 += weights * simd.load_scalar(left, term + depth)
            sums_2 += weights * simd.load_scalar(left, term + 2 * depth)
            sums_3 += weights * simd.load_scalar(left, term + 3 * depth)
        simd.store_vector(out, column, sums_0)
        simd.store_vector(out, width + column, sums_1)
        simd.store_vector(out, 2 * width + column, sums_2)
        simd.store_vector(out, 3 * width + column, sums_3)
