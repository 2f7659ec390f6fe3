import numpy as np
import pytest

from edgeverify.audio.levels import (
    compute_level_dbfs,
    compute_level_quantile_dbfs,
    convert_power_to_dbfs,
    count_clipped_samples,
)

SQUARE_WAVE = np.tile(np.float32([1, -1]), 80)


def test_zero_power_gives_level_of_floor():
    assert convert_power_to_dbfs(0) == pytest.approx(-120)
    assert convert_power_to_dbfs(0, power_floor=1e-15) == pytest.approx(-150)


def test_level_ignores_dc_offset():
    assert compute_level_dbfs(0.1 * SQUARE_WAVE + 0.5) == pytest.approx(-20, abs=1e-4)


@pytest.mark.parametrize(("quantile", "expected_dbfs"), [(0, -60), (0.5, -40), (1, -20)])
def test_level_quantile_ignores_partial_block(quantile, expected_dbfs):
    samples = np.concatenate([0.01 * SQUARE_WAVE, 0.1 * SQUARE_WAVE, 0.001 * SQUARE_WAVE, SQUARE_WAVE[:-2]])
    assert compute_level_quantile_dbfs(samples, len(SQUARE_WAVE), quantile) == pytest.approx(expected_dbfs, abs=1e-4)


def test_level_quantile_without_complete_block_is_floor():
    assert compute_level_quantile_dbfs(SQUARE_WAVE, 640, 0.9) == pytest.approx(-120)


def test_clipped_samples_are_counted_in_both_polarities():
    samples = np.float32([0, 0.985, 1, -1])
    assert count_clipped_samples(samples) == 2
    assert count_clipped_samples(samples, threshold=0.98) == 3
