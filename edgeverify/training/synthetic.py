"""Synthetic impulse responses, microphone responses and noises, which add to the variety of recorded ones.

`sample_count` is the length of a generated signal at `SAMPLE_RATE`. Signal amplitudes are arbitrary.
"""

import numpy as np
from numpy.random import Generator

from edgeverify.common.arrays import Doubles, Floats
from edgeverify.common.constants import SAMPLE_RATE

_RESPONSE_POINTS = 257
_SOUND_SPEED = 343  # m/s
_IMAGE_INDICES = np.indices((11, 11, 11)).reshape(3, -1).T - 5  # up to five reflections along each axis


def generate_random_curve(rng: Generator, point_count: int, knot_count: int) -> Doubles:
    """Return a (point_count,) piecewise linear curve through `knot_count` standard normal values."""
    return np.interp(np.linspace(0, 1, point_count), np.linspace(0, 1, knot_count), rng.normal(size=knot_count))


def generate_microphone_response(rng: Generator, bin_count: int, std_db: float) -> Doubles:
    """Return (bin_count,) amplitude gains from 0 Hz to the Nyquist frequency, with finer detail at low frequencies."""
    curve = generate_random_curve(rng, _RESPONSE_POINTS, int(rng.integers(4, 12)))
    positions = np.linspace(0, 1, _RESPONSE_POINTS)
    gains = 10 ** (std_db * np.interp(positions**0.6, positions, curve) / 20)
    frequencies_hz = np.linspace(0, SAMPLE_RATE / 2, bin_count)
    gains = np.interp(frequencies_hz, np.linspace(0, SAMPLE_RATE / 2, _RESPONSE_POINTS), gains)
    if rng.random() < 0.3:  # a high-pass filter
        gains *= frequencies_hz**2 / (frequencies_hz**2 + rng.uniform(40, 200) ** 2)
    return np.asarray(gains)


def generate_band_gains(rng: Generator, band_count: int, strength: float) -> Floats:
    """Return (band_count,) power gains: a ripple, and a shelf at each end. `strength` scales the gains in dB."""
    positions = np.linspace(0, 1, band_count)
    gains_db = rng.uniform(0, 3) * generate_random_curve(rng, band_count, int(rng.integers(10, 40)))
    gains_db += rng.normal(-2, 9) * np.exp(-positions / rng.uniform(0.02, 0.12))
    gains_db += rng.normal(-2, 7) * np.exp((positions - 1) / rng.uniform(0.03, 0.2))
    return np.asarray(10 ** (strength * gains_db / 10), np.float32)


def generate_impulse_response(rng: Generator, sample_count: int) -> Doubles:
    """Return the response of a random rectangular room: image sources, and then a diffuse tail."""
    room_size = rng.uniform((1.5, 2, 2.3), (7, 10, 7))  # in meters
    rt60_seconds = rng.uniform(0.15, 1.3)
    volume = room_size.prod()
    absorption_area = 0.161 * volume / rt60_seconds  # Sabine's formula
    wall_gain = np.exp(-0.25 * absorption_area / (volume / room_size).sum())
    microphone = rng.random(3) * room_size
    source = np.clip(microphone + rng.normal(size=3) * rng.uniform(0.15, 1.2), 0, room_size)

    images = _IMAGE_INDICES * room_size + np.where(_IMAGE_INDICES % 2, room_size - source, source)
    distances = np.maximum(np.linalg.norm(images - microphone, axis=1), 0.1)
    delays = np.rint((distances - distances.min()) * SAMPLE_RATE / _SOUND_SPEED).astype(np.intp)
    reflection_counts = np.abs(_IMAGE_INDICES).sum(axis=1)
    # Speech is directional, so the reflections are weaker than those of a point source.
    reflection_gain = rng.uniform(0.4, 0.8)
    gains = np.where(reflection_counts, reflection_gain * (-wall_gain) ** reflection_counts, 1) / distances
    early_response = np.bincount(delays, gains, sample_count)[:sample_count]

    seconds = np.arange(sample_count) / SAMPLE_RATE
    bin_positions = np.linspace(0, 1, sample_count // 2 + 1)
    tail = np.zeros(sample_count)
    for band_center in np.linspace(0, 1, 5):  # high frequencies decay faster
        band_filter = np.maximum(0, 1 - 4 * abs(bin_positions - band_center))
        band_noise = np.fft.irfft(np.fft.rfft(rng.normal(size=sample_count)) * band_filter, sample_count)
        tail += band_noise * 10 ** (-3 * seconds / (rt60_seconds * (1 - band_center * rng.uniform(0.2, 0.7))))
    tail *= reflection_gain * np.sqrt(16 * np.pi / absorption_area) / np.linalg.norm(tail)
    tail_weight = np.minimum(1, seconds / rng.uniform(0.02, 0.05))
    return np.asarray(early_response * np.sqrt(1 - tail_weight**2) + tail * tail_weight)


def generate_wind(rng: Generator, sample_count: int) -> Doubles:
    """Return noise with a random spectral slope and a random amplitude envelope."""
    frequencies_hz = np.fft.rfftfreq(sample_count, 1 / SAMPLE_RATE)
    slope = (frequencies_hz + rng.uniform(20, 400)) ** -rng.uniform(0, 1.5)
    noise = np.fft.irfft(np.fft.rfft(rng.normal(size=sample_count)) * slope, sample_count)
    log_envelope = rng.uniform(0, 0.8) * generate_random_curve(rng, sample_count, int(rng.integers(2, 30)))
    return np.asarray(noise * np.exp(log_envelope))


def _synthesize_harmonics(rng: Generator, fundamental_hz: Doubles, harmonic_gains: Doubles) -> Doubles:
    phase = (2 * np.pi * np.cumsum(fundamental_hz) / SAMPLE_RATE) % (2 * np.pi)
    harmonic_count = min(len(harmonic_gains), max(1, int(SAMPLE_RATE / 2 / fundamental_hz.max())))
    phases = np.outer(np.arange(1, harmonic_count + 1), phase) + rng.uniform(0, 2 * np.pi, (harmonic_count, 1))
    return np.asarray(harmonic_gains[:harmonic_count] @ np.sin(phases.astype(np.float32)))


def _generate_harmonic_gains(rng: Generator) -> Doubles:
    harmonics = np.arange(1, rng.integers(2, 25))
    return np.asarray(harmonics ** -rng.uniform(0.3, 2) * rng.uniform(0.2, 1, len(harmonics)))


def generate_hum(rng: Generator, sample_count: int) -> Doubles:
    """Return a harmonic tone with a constant or drifting frequency: mains hum, a motor or a siren."""
    drift = rng.choice([0, 0.02, 0.2]) * generate_random_curve(rng, sample_count, int(rng.integers(2, 12)))
    fundamental_hz = np.exp(rng.uniform(np.log(48), np.log(900)) + drift)
    return _synthesize_harmonics(rng, fundamental_hz, _generate_harmonic_gains(rng))


def generate_music(rng: Generator, sample_count: int) -> Doubles:
    """Return one to three instruments that play plucked or sustained notes."""
    mix = np.zeros(sample_count)
    for _ in range(rng.integers(1, 4)):
        harmonic_gains = _generate_harmonic_gains(rng)
        lowest_note_hz = rng.uniform(70, 500)
        note_samples = int(rng.uniform(0.1, 0.6) * SAMPLE_RATE)
        notes_hz = lowest_note_hz * 2 ** (rng.integers(0, 15, sample_count // note_samples + 1) / 12)
        note_seconds = np.arange(sample_count) % note_samples / SAMPLE_RATE
        vibrato = 1 + rng.choice([0, 0.01]) * np.sin(2 * np.pi * 5.5 * note_seconds)
        envelope = np.minimum(1, note_seconds / rng.uniform(0.003, 0.05)) * np.exp(-note_seconds * rng.uniform(0, 10))
        fundamental_hz: Doubles = np.repeat(notes_hz, note_samples)[:sample_count] * vibrato
        mix += envelope * _synthesize_harmonics(rng, fundamental_hz, harmonic_gains)
    return mix


def generate_birdsong(rng: Generator, sample_count: int) -> Doubles:
    """Return intermittent frequency-modulated chirps."""
    knot_count = int(rng.uniform(5, 60) * sample_count / SAMPLE_RATE)
    fundamental_hz = rng.uniform(1200, 5000) * np.exp(0.15 * generate_random_curve(rng, sample_count, knot_count))
    envelope = np.maximum(0, generate_random_curve(rng, sample_count, knot_count // 2 + 2))
    return envelope * _synthesize_harmonics(rng, np.minimum(7500, fundamental_hz), np.array([1, 0.2]))


def generate_pulses(rng: Generator, sample_count: int) -> Doubles:
    """Return a periodically interrupted band of noise: an insect, an alarm or an engine."""
    frequencies_hz = np.fft.rfftfreq(sample_count, 1 / SAMPLE_RATE)
    center_hz = 100 * 70 ** np.sqrt(rng.random())
    band_filter = 1 / (1 + ((frequencies_hz / center_hz - 1) / 10 ** rng.uniform(-2.5, -0.3)) ** 2)
    noise = np.fft.irfft(np.fft.rfft(rng.normal(size=sample_count)) * band_filter, sample_count)
    phase = 2 * np.pi * 40 ** rng.random() * np.arange(sample_count) / SAMPLE_RATE
    return np.asarray(noise * np.maximum(0, np.sin(phase) + rng.uniform(-0.5, 1.5)))


def generate_impacts(rng: Generator, sample_count: int) -> Doubles:
    """Return repeated strikes of one object with inharmonic resonances: from knocks and steps to a bell."""
    seconds = np.arange(sample_count) / SAMPLE_RATE
    frequencies_hz = np.minimum(7500, 80 * 15 ** rng.random() * (1 + 8 * rng.random((8, 1)) ** 2))
    decay_rates = 100 ** rng.random() * rng.uniform(1, 3, (8, 1))
    strike = rng.random(8) @ (np.sin(2 * np.pi * frequencies_hz * seconds) * np.exp(-decay_rates * seconds))
    strike += rng.uniform(0, 2) * rng.normal(size=sample_count) * np.exp(-rng.uniform(15, 150) * seconds)
    onsets = rng.integers(sample_count, size=rng.integers(2, 14))
    return np.asarray(np.sum([rng.uniform(0.3, 1) * np.roll(strike, onset) for onset in onsets], axis=0))
