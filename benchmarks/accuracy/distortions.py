"""Mild capture faults, applied to the enrollment and test audio of a set alike. Each maps 16 kHz samples to samples."""

import io

import numpy as np
import soundfile
from scipy import signal

SAMPLE_RATE = 16000


def compute_speech_rms(samples):
    powers = samples[: len(samples) // 160 * 160].reshape(-1, 160).var(axis=1)
    return np.sqrt(powers[powers >= powers.max() * 1e-3].mean())


def filter_samples(samples, order, cutoff_hz, filter_type):
    return signal.sosfilt(signal.butter(order, cutoff_hz, filter_type, output="sos", fs=SAMPLE_RATE), samples)


def suppress_noise(samples):
    """Zero every time-frequency cell that is 18 dB below the mean cell."""
    spectrogram = signal.stft(samples, nperseg=512)[2]
    powers = np.abs(spectrogram) ** 2
    return signal.istft(spectrogram * (powers > powers.mean() * 10**-1.8), nperseg=512)[1][: len(samples)]


def saturate_peaks(samples):
    limit = 2 * compute_speech_rms(samples)
    return limit * np.tanh(samples / limit)


def apply_noise_gate(samples):
    """Mute wherever the 20 ms power is 12 dB below that of the speech."""
    powers = signal.oaconvolve(samples**2, np.full(320, 1 / 320), "same")
    is_open = powers > compute_speech_rms(samples) ** 2 * 10**-1.2
    return samples * np.convolve(is_open, np.full(32, 1 / 32), "same")


def apply_gsm_codec(samples):
    buffer = io.BytesIO()
    soundfile.write(buffer, samples / (2 * np.abs(samples).max()), SAMPLE_RATE, "GSM610", format="WAV")
    buffer.seek(0)
    return soundfile.read(buffer, len(samples))[0]


DISTORTIONS = {
    "lowpass": lambda samples: filter_samples(samples, 16, 5000, "lowpass"),
    "highpass": lambda samples: filter_samples(samples, 4, 500, "highpass"),
    "suppressed": suppress_noise,
    "saturated": saturate_peaks,
    "gated": apply_noise_gate,
    "codec": apply_gsm_codec,
}
