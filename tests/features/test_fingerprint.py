import numpy as np
import pytest

from edgeverify.features.fingerprint import STORED_BINS, compute_fine_spectrogram, compute_moving_average, pack_cells


@pytest.mark.parametrize("width", [1, 3, 7, 31, 36])
def test_moving_average_equals_convolution(width):
    values = np.random.default_rng(0).random((3, 20), np.float32)
    padded = np.pad(values, ((0, 0), (width // 2, (width - 1) // 2)), mode="edge")
    expected = [np.convolve(row, np.ones(width) / width, "valid") for row in padded]
    np.testing.assert_allclose(compute_moving_average(values, width, axis=1), expected, rtol=1e-5)


def test_packing_equals_packbits():
    cells = compute_fine_spectrogram(np.random.default_rng(0).random(4000, np.float32)).is_positive
    assert np.array_equal(pack_cells(cells), np.packbits(cells[:, STORED_BINS], axis=1).T)


def test_steady_sound_has_no_salient_cells():
    phase = 2 * np.pi * 50 * np.arange(32000) / 16000
    hum = sum(np.sin(harmonic * phase) for harmonic in range(1, 60))
    for samples in (0 * hum, hum, np.random.default_rng(0).normal(size=32000)):
        salience = compute_fine_spectrogram(samples.astype(np.float32)).salience
        assert np.count_nonzero(salience[10:-10]) < 0.002 * salience.size
