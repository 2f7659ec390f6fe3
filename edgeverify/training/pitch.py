"""Pitch augmentation: a clip is resampled slightly, and its formants are shifted back in the filterbank domain.

Most training speakers have one session, so the corpus does not show how much a speaker's pitch varies between days.
"""

from functools import cache

import numpy as np

from edgeverify.common.arrays import Doubles, Floats
from edgeverify.common.constants import SAMPLE_RATE
from edgeverify.features.mfcc import POWER_FLOOR, build_fbank_filters
from edgeverify.features.spectrum import BIN_COUNT

_MAX_RELATIVE_PITCH_CHANGE = 0.06
_SMOOTHING_STD_HZ = 110  # removes the harmonics and keeps the formants
_FILTERS = build_fbank_filters()
_BAND_CENTERS_HZ = np.linspace(0, SAMPLE_RATE / 2, BIN_COUNT) @ _FILTERS / _FILTERS.sum(axis=0)


@cache
def find_nearby_fft_lengths(sample_count: int) -> list[int]:
    """Return the fast FFT lengths within 6% of `sample_count`: multiples of 16 with no prime factor above 7."""
    max_ratio = 1 + _MAX_RELATIVE_PITCH_CHANGE
    candidates = range(round(sample_count / max_ratio), round(sample_count * max_ratio))
    return [length for length in candidates if length % 16 == 0 and pow(2 * 3 * 5 * 7, 16, length) == 0]


def _build_smoothing_matrix(frequencies_hz: Doubles) -> Doubles:
    """Return the (frequencies, bands) Gaussian weights that evaluate the spectral envelope at `frequencies_hz`."""
    spacing_hz = np.gradient(_BAND_CENTERS_HZ)
    std_hz = np.maximum(_SMOOTHING_STD_HZ, 0.5 * spacing_hz)
    weights = spacing_hz * np.exp(-0.5 * ((frequencies_hz[:, None] - _BAND_CENTERS_HZ) / std_hz) ** 2)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


@cache
def _build_envelope_correction(speed_ratio: float) -> Floats:
    smoothing = _build_smoothing_matrix(_BAND_CENTERS_HZ)
    sharpening = 2 * np.eye(len(smoothing)) - smoothing
    shifted_smoothing = _build_smoothing_matrix(_BAND_CENTERS_HZ * speed_ratio)
    return np.asarray(((shifted_smoothing - smoothing) @ sharpening).T, np.float32)


def restore_formants(fbank: Floats, speed_ratio: float) -> Floats:
    """Restore the spectral envelope of `fbank`, the (hops, bands) powers of speech sped up by `speed_ratio`."""
    return np.asarray(fbank * np.exp(np.log(fbank + POWER_FLOOR) @ _build_envelope_correction(speed_ratio)))
