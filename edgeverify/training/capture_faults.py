"""Simulated faults of a capture chain. Each maps a clip of about unit power to a clip of the same length."""

import numpy as np
from numpy.random import Generator

from edgeverify.common.arrays import Doubles, Floats
from edgeverify.common.constants import SAMPLE_RATE

_FRAME_SAMPLES = 256  # divides the clip length
_WINDOW = np.sqrt(np.hanning(2 * _FRAME_SAMPLES + 1)[:-1])


def apply_random_fault(clip: Floats, rng: Generator) -> Floats:
    """Return a copy of `clip` with one fault. Its length must be a multiple of 256 samples."""
    return np.asarray(FAULTS[rng.integers(len(FAULTS))](clip, rng), np.float32)


def _filter_band(clip: Floats, low_hz: float, high_hz: float, order: int) -> Doubles:
    frequencies_hz = np.fft.rfftfreq(len(clip), 1 / SAMPLE_RATE) + 1
    attenuation = (1 + (low_hz / frequencies_hz) ** (2 * order)) * (1 + (frequencies_hz / high_hz) ** (4 * order))
    return np.fft.irfft(np.fft.rfft(clip) / np.sqrt(attenuation), len(clip))


def _limit_to_telephone_band(clip: Floats, rng: Generator) -> Doubles:
    return _filter_band(clip, rng.uniform(100, 400), rng.uniform(3200, 4000), int(rng.integers(2, 8)))


def _limit_bandwidth(clip: Floats, rng: Generator) -> Doubles:
    """Simulate a small, covered or resampled microphone."""
    return _filter_band(clip, 20 * 30 ** rng.random(), 1500 * 5 ** rng.random(), int(rng.integers(1, 8)))


def _clip_peaks(clip: Floats, rng: Generator) -> Doubles:
    scaled = clip.astype(np.float64) / rng.uniform(0.5, 3)
    return np.clip(scaled, -1, 1) if rng.random() < 0.5 else np.tanh(scaled)


def _suppress_noise(clip: Floats, rng: Generator) -> Doubles:
    """Attenuate the weak time-frequency cells."""
    halves = clip.reshape(-1, _FRAME_SAMPLES)
    spectra = np.fft.rfft(np.hstack([halves, np.roll(halves, -1, axis=0)]) * _WINDOW)
    powers = spectra.real**2 + spectra.imag**2
    is_kept = powers > powers.mean() * 10 ** rng.uniform(-3, -1)
    frames = np.fft.irfft(spectra * np.where(is_kept, 1, 10 ** rng.uniform(-2.5, -0.5))) * _WINDOW
    return np.asarray(frames[:, :_FRAME_SAMPLES] + np.roll(frames[:, _FRAME_SAMPLES:], 1, axis=0)).ravel()


def _vary_gain(clip: Floats, rng: Generator) -> Doubles:
    """Simulate a noise gate, automatic gain control or dropouts."""
    powers = np.convolve(clip.reshape(-1, _FRAME_SAMPLES).var(axis=1), np.ones(3) / 3, "same")
    gains = (
        np.where(powers > 10 ** rng.uniform(-2.5, -1), 1, 1e-3),
        (powers + 10 ** rng.uniform(-2, -0.5)) ** -rng.uniform(0.15, 0.4),
        np.where(rng.random(len(powers)) < 0.04, 1e-3, 1),
    )[rng.integers(3)]
    return np.asarray(clip * np.interp(np.arange(len(clip)) / _FRAME_SAMPLES - 0.5, np.arange(len(gains)), gains))


FAULTS = (_limit_to_telephone_band, _limit_bandwidth, _clip_peaks, _suppress_noise, _vary_gain)
