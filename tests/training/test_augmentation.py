"""Simulated rooms, noises and capture faults."""

import numpy as np
import pytest

from edgeverify import read_audio
from edgeverify.common.constants import SAMPLE_RATE
from edgeverify.demo.clips import get_clip_path
from edgeverify.training import synthetic
from edgeverify.training.augmentation import CLIP_SAMPLES
from edgeverify.training.capture_faults import FAULTS


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.__name__)
def test_fault_distorts_speech_without_shifting_it(fault):
    clip = read_audio(get_clip_path("ada-enroll-free"))[:CLIP_SAMPLES]
    clip /= clip.std()
    original = clip.copy()
    rng = np.random.default_rng(0)
    correlations = [np.corrcoef(clip, fault(clip, rng))[0, 1] for _ in range(20)]
    assert 0.3 < min(correlations) < 0.999  # the frame labels of the clean clip still apply
    np.testing.assert_array_equal(clip, original)


def test_simulated_rooms_range_from_reverberant_to_dry():
    rng = np.random.default_rng(0)
    energies = np.array([synthetic.generate_impulse_response(rng, SAMPLE_RATE) for _ in range(60)]) ** 2
    assert energies[:, 0].min() > 0  # the direct path has no delay
    direct_to_reverberant_db = 10 * np.log10(energies[:, :40].sum(axis=1) / energies[:, 40:].sum(axis=1))
    low_db, high_db = np.quantile(direct_to_reverberant_db, (0.15, 0.85))
    assert -12 < low_db < -2
    assert 8 < high_db < 20


@pytest.mark.parametrize("generate", [synthetic.generate_pulses, synthetic.generate_impacts])
def test_event_is_non_stationary(generate):
    rng = np.random.default_rng(0)
    powers = np.array([generate(rng, 2 * SAMPLE_RATE) for _ in range(20)]).reshape(20, -1, 160).var(axis=2)
    low_powers, high_powers = np.quantile(powers, (0.1, 0.9), axis=1)
    assert np.median(low_powers / high_powers) < 0.1
