"""The networks' input: log fbank powers relative to the running mean power, which makes them gain-invariant."""

import numpy as np

from edgeverify.common.arrays import Floats
from edgeverify.features.mfcc import POWER_FLOOR
from edgeverify.kernels.elementary import log
from edgeverify.kernels.jit import kernel
from edgeverify.model.config import FBANK_BAND_COUNT

_LEVEL_TIME_CONSTANT_HOPS = np.float32(60)
_RELATIVE_POWER_FLOOR = np.float32(3e-5)  # -45 dB; lower powers depend on the recording device, not the speaker
_LOG_OFFSET = np.float32(-3)
_LOG_SCALE = np.float32(3)
_MEAN_POWER, _HOP_COUNT = range(2)  # indices of the level state

_SPECTRAL_MEAN_DECAY = np.float32(1 - 1 / 500)  # per hop
_SPECTRAL_MEAN_PRIOR_HOPS = np.float32(10)  # shrinks the estimate toward zero while it covers only one phone
_WEIGHT_SUM = FBANK_BAND_COUNT  # indices of the spectral mean state, after the per-band sums
_SQUARED_WEIGHT_SUM = FBANK_BAND_COUNT + 1


def create_level_state() -> Floats:
    """Return the initial state of `compute_relative_log_fbank`: the running mean power and its hop count."""
    return np.zeros(_HOP_COUNT + 1, np.float32)


@kernel
def compute_relative_log_fbank(fbank: Floats, level_state: Floats, out: Floats) -> None:
    """Write the scaled log of `fbank` (hops, bands) over its running mean power to `out`, and update `level_state`."""
    for hop in range(len(fbank)):
        powers = fbank[hop]
        row = out[hop]
        total_power = np.float32(0)
        for band in range(FBANK_BAND_COUNT):
            total_power += powers[band]
        level_state[_HOP_COUNT] = min(level_state[_HOP_COUNT] + np.float32(1), _LEVEL_TIME_CONSTANT_HOPS)
        mean_power = total_power / np.float32(FBANK_BAND_COUNT) + POWER_FLOOR
        level_state[_MEAN_POWER] += (mean_power - level_state[_MEAN_POWER]) / level_state[_HOP_COUNT]
        gain = np.float32(1) / level_state[_MEAN_POWER]
        for band in range(FBANK_BAND_COUNT):
            row[band] = (log(powers[band] * gain + _RELATIVE_POWER_FLOOR) - _LOG_OFFSET) / _LOG_SCALE


def create_spectral_mean_state() -> Floats:
    """Return the initial state of `subtract_spectral_mean`: weighted band sums, and sums of weights and squares."""
    return np.zeros(_SQUARED_WEIGHT_SUM + 1, np.float32)


@kernel
def subtract_spectral_mean(fbank: Floats, log_fbank: Floats, state: Floats, out: Floats) -> None:
    """Write `log_fbank` minus its running spectral mean to `out`, for each row of `fbank` (hops, bands).

    This removes the microphone's and the room's frequency response. Hops are weighted by their amplitude in `fbank`,
    so no VAD is needed. Updates `state`.
    """
    for hop in range(len(fbank)):
        powers = fbank[hop]
        log_powers = log_fbank[hop]
        row = out[hop]
        total_power = POWER_FLOOR
        mean_log_power = np.float32(0)
        for band in range(FBANK_BAND_COUNT):
            total_power += powers[band]
            mean_log_power += log_powers[band] / np.float32(FBANK_BAND_COUNT)
        weight = np.sqrt(total_power)
        weight_sum = _SPECTRAL_MEAN_DECAY * state[_WEIGHT_SUM] + weight
        state[_WEIGHT_SUM] = weight_sum
        squared_weight_sum = _SPECTRAL_MEAN_DECAY * _SPECTRAL_MEAN_DECAY * state[_SQUARED_WEIGHT_SUM] + total_power
        state[_SQUARED_WEIGHT_SUM] = squared_weight_sum
        scale = np.float32(1) / (weight_sum + _SPECTRAL_MEAN_PRIOR_HOPS * squared_weight_sum / weight_sum)
        for band in range(FBANK_BAND_COUNT):
            state[band] = _SPECTRAL_MEAN_DECAY * state[band] + weight * (log_powers[band] - mean_log_power)
            row[band] = log_powers[band] - scale * state[band]
