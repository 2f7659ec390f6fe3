import numpy as np
import pytest

from edgeverify.kernels.jit import kernel
from edgeverify.kernels.matmul import BLOCK_ROWS, get_padded_width, matmul, pack_panels


@kernel
def call_matmul(left, panels, out):
    matmul(left, panels, out)


@pytest.mark.parametrize(("depth", "column_count"), [(1, 1), (7, 33), (100, 160)])
def test_matmul_matches_numpy(depth, column_count):
    rng = np.random.default_rng(0)
    left = rng.normal(size=(BLOCK_ROWS, depth)).astype(np.float32)
    right = rng.uniform(-127, 127, (depth, column_count))
    out = np.full((BLOCK_ROWS + 1, get_padded_width(column_count)), np.nan, np.float32)
    call_matmul(left, pack_panels(right), out)
    np.testing.assert_allclose(out[:BLOCK_ROWS, :column_count], left @ right, atol=2e-3)
    assert np.isnan(out[BLOCK_ROWS]).all()
