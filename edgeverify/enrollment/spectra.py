"""The single-precision FFT of many frames."""

import numpy as np
from numpy.typing import NDArray

from edgeverify.common.arrays import Floats

Spectra = NDArray[np.complex64]


def compute_spectra(frames: Floats) -> Spectra:
    """Return the real FFT of each row of `frames`, scaled by the inverse square root of the row's length."""
    # With the default `norm`, numpy converts float32 input to float64 and back, which takes up to 7 times as long.
    return np.asarray(np.fft.rfft(frames, norm="ortho"), np.complex64)


def invert_spectra(spectra: Spectra) -> Floats:
    """Return the frames whose `compute_spectra` is `spectra`."""
    return np.asarray(np.fft.irfft(spectra, norm="ortho"), np.float32)
