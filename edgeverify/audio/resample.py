"""Streaming resampling to 16 kHz."""

import numpy as np
import soxr

from edgeverify.common.arrays import Floats
from edgeverify.common.constants import SAMPLE_RATE
from edgeverify.common.samples import RESAMPLING_QUALITY


class Resampler:
    """Resamples one mono stream from `sample_rate` (Hz) to 16 kHz. 16 kHz input is returned unchanged."""

    def __init__(self, sample_rate: float) -> None:
        self._stream = None
        if sample_rate != SAMPLE_RATE:
            self._stream = soxr.ResampleStream(sample_rate, SAMPLE_RATE, 1, quality=RESAMPLING_QUALITY)

    def resample_block(self, samples: Floats, is_last: bool = False) -> Floats:
        """Return the output available after `samples`, which may be empty. `is_last` also flushes the filter."""
        if self._stream is None:
            return samples
        resampled: Floats = self._stream.resample_chunk(samples, is_last)
        return resampled

    def flush_samples(self) -> Floats:
        """End the stream and return the samples that remain in the filter."""
        return self.resample_block(np.empty(0, np.float32), is_last=True)
