"""An energy gate that marks distant speech, which the VAD accepts, as silence."""

import numpy as np

from edgeverify.common.arrays import Floats
from edgeverify.kernels.jit import kernel

_HANGOVER_STEPS = 6  # keeps a word's low-energy ending; includes the step that reached the threshold
_NOISE_POWER_RATIO = 10
_PEAK_POWER_RATIO = 50


@kernel
def compute_gate_threshold(noise_power: np.float32, peak_power: np.float32) -> np.float32:
    """Return the lower of `noise_power` + 10 dB and `peak_power` - 17 dB, as linear power."""
    return np.float32(min(_NOISE_POWER_RATIO * noise_power, peak_power / _PEAK_POWER_RATIO))


@kernel
def apply_energy_gate(
    step_powers: Floats, threshold: np.float32, first_step: int, lookahead_steps: int, silence_probability: Floats
) -> None:
    """Set `silence_probability` to 1 at each step, from `first_step` on, at which the gate is closed.

    The gate opens `lookahead_steps` before each step whose power in `step_powers` (steps,) is at least `threshold`,
    and closes after the hangover. `silence_probability` must be at least as long as `step_powers`.
    """
    last_active_step = -_HANGOVER_STEPS
    for step in range(max(0, first_step - _HANGOVER_STEPS), len(step_powers) + lookahead_steps):
        if step < len(step_powers) and step_powers[step] >= threshold:
            last_active_step = step
        output_step = step - lookahead_steps
        if output_step >= max(first_step, last_active_step + _HANGOVER_STEPS):
            silence_probability[output_step] = 1
