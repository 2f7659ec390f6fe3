"""Pitch augmentation."""

import numpy as np

from edgeverify.features.mfcc import MfccExtractor
from edgeverify.model.config import FrontendConfig
from edgeverify.training.pitch import restore_formants

PITCH_BANDS = slice(5, 20)
FORMANT_BANDS = slice(32, 48)


def compute_vowel_fbank(pitch_hz, formant_hz):
    harmonics_hz = pitch_hz * np.arange(1, 30)
    harmonics = np.sin(2 * np.pi * np.outer(harmonics_hz, np.arange(8000) / 16000))
    gains = 0.02 + np.exp(-(((harmonics_hz - formant_hz) / 400) ** 2))
    fbank, _ = MfccExtractor(FrontendConfig()).compute_features(gains @ harmonics)
    return fbank


def compute_log_distance(first, second, bands):
    return np.abs(np.log(first / second)[:, bands]).mean()


def test_restore_formants_shifts_formants_but_not_pitch():
    sped_up = compute_vowel_fbank(212, 2650)
    expected = compute_vowel_fbank(212, 2500)
    original = compute_vowel_fbank(200, 2500)
    restored = restore_formants(sped_up, 1.06)
    formant_error = compute_log_distance(restored, expected, FORMANT_BANDS)
    assert formant_error < compute_log_distance(sped_up, expected, FORMANT_BANDS) / 2
    pitch_error = compute_log_distance(restored, expected, PITCH_BANDS)
    assert pitch_error < compute_log_distance(restored, original, PITCH_BANDS) / 2
