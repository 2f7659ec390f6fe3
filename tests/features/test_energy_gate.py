"""The energy gate's threshold, hangover and lookahead."""

import numpy as np
import pytest

from edgeverify.features.energy_gate import apply_energy_gate, compute_gate_threshold


@pytest.mark.parametrize(("noise_power", "peak_power", "expected"), [(1, 5000, 10), (1, 100, 2)])
def test_threshold_is_the_lower_of_the_noise_and_peak_bounds(noise_power, peak_power, expected):
    assert compute_gate_threshold(np.float32(noise_power), np.float32(peak_power)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("first_step", "lookahead_steps", "expected_open_steps"),
    [(0, 0, range(4, 10)), (0, 1, range(3, 10)), (8, 0, range(10)), (12, 0, range(12))],
)
def test_gate_is_open_from_lookahead_to_end_of_hangover(first_step, lookahead_steps, expected_open_steps):
    step_powers = np.zeros(16, np.float32)
    step_powers[4] = 1
    silence_probability = np.zeros(16, np.float32)
    apply_energy_gate(step_powers, np.float32(1), first_step, lookahead_steps, silence_probability)
    assert np.flatnonzero(silence_probability == 0).tolist() == list(expected_open_steps)
