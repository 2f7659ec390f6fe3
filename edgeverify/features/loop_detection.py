"""Detects looped audio, such as a stalled sound card's repeated buffer, so that it is scored only once."""

import numpy as np

from edgeverify.common.arrays import Bools, Floats
from edgeverify.kernels import simd
from edgeverify.kernels.jit import kernel
from edgeverify.kernels.matmul import allocate_aligned
from edgeverify.kernels.struct import KernelStruct
from edgeverify.model.config import FBANK_BAND_COUNT

_LAG_COUNT = 128
_MIN_LAG_HOPS = 6
_BAND_COUNT = FBANK_BAND_COUNT // 2  # adjacent fbank bands are summed in pairs
_DECAY = np.float32(1 - 1 / 12)  # per hop, a time constant of 120 ms
_DISTANCE_THRESHOLD = np.float32(0.12)  # relative to the recent power; 0.1% of real speech falls below it
_VECTOR_WIDTH = 64
_ROW_PADDING = 16  # rows at a power-of-two stride would conflict in the CPU cache
_WRITE_INDEX, _RECENT_POWER = range(2)  # indices of AudioLoopDetector.state


class AudioLoopDetector(KernelStruct):
    """The running squared distance between the current amplitude spectrum and the spectrum at each lag."""

    def __init__(self) -> None:
        # Each band's ring buffer is stored twice, so that its last _LAG_COUNT values are always contiguous.
        self.history = allocate_aligned((_BAND_COUNT, 2 * _LAG_COUNT + _ROW_PADDING))
        self.amplitudes = allocate_aligned((_BAND_COUNT,))
        self.distances = allocate_aligned((_LAG_COUNT,))
        self.state = np.zeros(2, np.float32)

    def reset(self) -> None:
        """Clear the history."""
        for array in (self.history, self.distances, self.state):
            array.fill(0)


@kernel
def detect_looped_hops(detector: AudioLoopDetector, fbank: Floats, is_looped: Bools) -> None:
    """Set `is_looped` for each row of `fbank` (hops, bands): whether its last 120 ms occurred in the last 1.28 s."""
    history = detector.history
    amplitudes = detector.amplitudes
    distances = detector.distances
    state = detector.state
    for hop in range(len(fbank)):
        write_index = (int(state[_WRITE_INDEX]) - 1) % _LAG_COUNT
        recent_power = state[_RECENT_POWER] * _DECAY
        for band in range(_BAND_COUNT):
            power = fbank[hop, 2 * band] + fbank[hop, 2 * band + 1]
            amplitudes[band] = np.sqrt(power)
            recent_power += power
        state[_WRITE_INDEX] = write_index
        state[_RECENT_POWER] = recent_power
        for lag in range(0, _LAG_COUNT, _VECTOR_WIDTH):
            sums = simd.load_vector(distances, lag, _VECTOR_WIDTH) * _DECAY
            for band in range(_BAND_COUNT):
                offset = band * history.shape[1] + write_index + lag
                difference = simd.load_vector(history, offset, _VECTOR_WIDTH) - amplitudes[band]
                sums += difference * difference
            simd.store_vector(distances, lag, sums)
        for band in range(_BAND_COUNT):
            history[band, write_index] = amplitudes[band]
            history[band, write_index + _LAG_COUNT] = amplitudes[band]
        threshold = _DISTANCE_THRESHOLD * recent_power
        has_match = False
        for lag in range(_LAG_COUNT):
            has_match |= (distances[lag] < threshold) & (lag >= _MIN_LAG_HOPS)
        is_looped[hop] = has_match
