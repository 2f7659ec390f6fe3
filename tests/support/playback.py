"""A simulated recording and playback."""

import numpy as np
import soxr


def simulate_playback(samples, speed=1.0, seed=0):
    """Return `samples` at `speed`, through a clipping loudspeaker and a reverberant room, in noise at 25 dB SNR."""
    rng = np.random.default_rng(seed)
    samples = soxr.resample(samples, 16000 * speed, 16000)
    room_response = np.append(1, 0.012 * rng.normal(size=2000) * np.exp(-np.arange(2000) / 500))
    played = np.convolve(np.tanh(samples / np.abs(samples).max()), room_response)
    return (0.03 * (played / played.std() + rng.normal(0, 0.056, len(played)))).astype(np.float32)
