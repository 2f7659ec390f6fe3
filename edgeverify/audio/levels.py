"""Signal levels in dBFS, and clipping. Full scale is an amplitude of 1, and power is variance, which excludes DC."""

import math

import numpy as np

from edgeverify.common.arrays import Floats

DEFAULT_POWER_FLOOR = 1e-12  # -120 dBFS
DEFAULT_CLIPPING_THRESHOLD = 0.99


def convert_power_to_dbfs(power: float, power_floor: float = DEFAULT_POWER_FLOOR) -> float:
    """Convert linear `power` to dBFS. `power_floor` is added first, so digital silence has a finite level."""
    return 10 * math.log10(float(power) + power_floor)


def compute_level_dbfs(samples: Floats, power_floor: float = DEFAULT_POWER_FLOOR) -> float:
    """Return the level of the non-empty array `samples`, in dBFS."""
    return convert_power_to_dbfs(float(samples.var()), power_floor)


def compute_level_quantile_dbfs(
    samples: Floats, block_size: int, quantile: float, power_floor: float = DEFAULT_POWER_FLOOR
) -> float:
    """Return the `quantile` (0 to 1) of the powers of consecutive blocks of `block_size` samples, in dBFS.

    A trailing partial block is ignored. If there is no complete block, the result is the level of `power_floor`.
    """
    blocks = samples[: len(samples) // block_size * block_size].reshape(-1, block_size)
    power = float(np.quantile(blocks.var(axis=1), quantile)) if len(blocks) else 0.0
    return convert_power_to_dbfs(power, power_floor)


def count_clipped_samples(samples: Floats, threshold: float = DEFAULT_CLIPPING_THRESHOLD) -> int:
    """Return the number of `samples` whose magnitude is at least `threshold`."""
    return int(np.count_nonzero(np.abs(samples) >= threshold))
