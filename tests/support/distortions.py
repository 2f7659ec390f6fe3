"""Simulated capture faults. Each maps 16 kHz samples to new ones."""

import numpy as np
import soxr

from edgeverify.common.constants import HOP_SAMPLES, SAMPLE_RATE
from edgeverify.schema.takes import Take


def filter_band(samples, low_hz, high_hz, order):
    """Apply a zero-phase band-pass filter with a Butterworth magnitude response."""
    length = len(samples) + -len(samples) % 4096
    frequencies_hz = np.fft.rfftfreq(length, 1 / SAMPLE_RATE) + 1e-3
    attenuation = (1 + (low_hz / frequencies_hz) ** (2 * order)) * (1 + (frequencies_hz / high_hz) ** (2 * order))
    return np.fft.irfft(np.fft.rfft(samples, length) / np.sqrt(attenuation))[: len(samples)].astype(np.float32)


def apply_telephone_band(samples):
    return filter_band(samples, 300, 3400, 16)


def resample_through_8_khz(samples):
    return soxr.resample(soxr.resample(samples, SAMPLE_RATE, 8000), 8000, SAMPLE_RATE)


def compute_speech_rms(samples):
    powers = samples[: len(samples) // HOP_SAMPLES * HOP_SAMPLES].reshape(-1, HOP_SAMPLES).var(axis=1)
    return float(np.sqrt(powers[powers > 1e-3 * powers.max()].mean()))


def clip_at_speech_rms(samples):
    """The peaks stay far below full scale."""
    limit = compute_speech_rms(samples)
    return np.clip(samples, -limit, limit)


def saturate_softly(samples):
    limit = compute_speech_rms(samples)
    return limit * np.tanh(samples / limit)


def apply_gate(samples, threshold_db=-10):
    """Mute each hop whose level is below `threshold_db`, relative to the speech RMS."""
    hops = samples[: len(samples) // HOP_SAMPLES * HOP_SAMPLES].reshape(-1, HOP_SAMPLES)
    return (hops * (hops.std(axis=1, keepdims=True) > compute_speech_rms(samples) * 10 ** (threshold_db / 20))).ravel()


def suppress_noise(samples, threshold_db=-5):
    """Apply spectral subtraction of white noise at `threshold_db`, relative to the speech RMS."""
    window = np.sqrt(np.hanning(513)[:512])
    spectra = np.fft.rfft(np.lib.stride_tricks.sliding_window_view(samples, 512)[::256] * window)
    noise_power = 256 * compute_speech_rms(samples) ** 2 * 10 ** (threshold_db / 10)
    frames = np.fft.irfft(spectra * np.sqrt(np.maximum(1 - noise_power / (np.abs(spectra) ** 2 + 1e-20), 0))) * window
    return (frames[1:, :256] + frames[:-1, 256:]).ravel().astype(np.float32)


def distort_takes(takes, distort):
    return [Take(distort(take.samples), take.mode, take.digit) for take in takes]
