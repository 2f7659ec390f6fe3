"""Measure replay detection: replay.py SHARED [--held-out] [--only NAME ...] [--scores FILE]

Reports how many copies pass the check, and how many live utterances it refuses. The speech boundaries are known, and
the speaker and text checks do not run, so a copy that passes here must still pass those.

The thresholds were chosen without every third speaker and without three street noises. --held-out uses only those.
"""

import argparse
import json
from functools import cache
from pathlib import Path

import numpy as np
import soxr

from edgeverify import read_audio
from edgeverify.common.constants import HOP_SAMPLES, SAMPLE_RATE
from edgeverify.features.fingerprint import compute_fine_spectrogram
from edgeverify.model.fingerprints import MAX_HISTORY_FRAMES
from edgeverify.verification.replay_score import REPLAY_CONFIGS, compute_replay_score, extract_fingerprint

HELD_OUT_NOISES = ("chirping-birds", "crow", "insects")
DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
MARGIN_SAMPLES = SAMPLE_RATE // 5
EQUALIZER_HZ = [0, 300, 800, 1600, 3200, 5600, 8000]
ENROLLMENT_TAKES = 3
# Steady sound at 10 dB SNR. Every take gets the same samples, which is the worst case.
STEADY_CHANNELS = ("hum", "same noise")
SPEED_RANGES = (
    ("original speed", 0, 0),
    ("up to 3% off", 0, 0.03),
    ("3% to 4% off", 0.03, 0.04),
    ("6% to 10% off", 0.06, 0.1),
)


def list_directory(directory):
    return sorted(directory.iterdir()) if directory.is_dir() else []


def normalize_speech(samples):
    """Scale `samples` so that the hops within 30 dB of the loudest have unit power."""
    power = samples[: len(samples) // HOP_SAMPLES * HOP_SAMPLES].reshape(-1, HOP_SAMPLES).var(axis=1)
    return samples / np.sqrt(power[power >= power.max() * 1e-3].mean())


def filter_samples(samples, compute_response):
    """Apply the frequency response `compute_response(fft_size)`."""
    size = 1 << (len(samples) + SAMPLE_RATE).bit_length()
    return np.fft.irfft(np.fft.rfft(samples, size) * compute_response(size).astype(np.complex64))[: len(samples)]


def change_speed(samples, speed):
    return soxr.resample(samples, SAMPLE_RATE * speed, SAMPLE_RATE)


class Simulator:
    """Lists one partition of the corpus, and renders speech as a microphone would capture it."""

    def __init__(self, corpus_directory, is_held_out):
        self.rng = np.random.default_rng(0)
        self.corpus_directory = corpus_directory
        self.is_held_out = is_held_out
        self.rooms = [read_audio(path) for path in list_directory(corpus_directory / "rooms")]
        street_paths = list_directory(corpus_directory / "street")
        self.noises = [read_audio(path) for path in street_paths if (path.stem in HELD_OUT_NOISES) == is_held_out]
        phase = 2 * np.pi * 50 * np.arange(SAMPLE_RATE) / SAMPLE_RATE
        hum = sum(np.sin(harmonic * phase) / harmonic**0.5 for harmonic in range(1, 70))
        self.steady_noises = {"hum": hum, "same noise": read_audio(corpus_directory / "noise" / "rain.opus")}
        self.move_door()

    def list_speakers(self, name):
        speakers = list_directory(self.corpus_directory / name)
        return [speaker for index, speaker in enumerate(speakers) if (index % 3 == 2) == self.is_held_out]

    def move_door(self):
        """Draw the position that all takes share in the `fixed` channel."""
        self.fixed_position = self.draw_position()

    def draw_position(self):
        room = self.rooms[self.rng.integers(len(self.rooms))]
        gains_db = self.rng.normal(0, 2, len(EQUALIZER_HZ))

        def compute_response(size):
            equalizer_db = np.interp(np.fft.rfftfreq(size, 1 / SAMPLE_RATE), EQUALIZER_HZ, gains_db)
            return np.fft.rfft(np.roll(np.pad(room, (0, size - len(room))), -np.abs(room).argmax())) * 10 ** (
                equalizer_db / 20
            )

        return cache(compute_response)

    def capture(self, samples, channel, min_snr_db=10):
        """Return `samples` with margins, through `clean`, `street`, `fixed` or one of `STEADY_CHANNELS`."""
        samples = np.pad(samples, MARGIN_SAMPLES)
        if channel in ("street", "fixed"):
            samples = filter_samples(samples, self.fixed_position if channel == "fixed" else self.draw_position())
            noise = self.noises[self.rng.integers(len(self.noises))]
            noise = noise.take(self.rng.integers(len(noise)) + np.arange(len(samples)), mode="wrap") / noise.std()
            noise *= 10 ** (-self.rng.uniform(min_snr_db, 25) / 20)
        elif channel in STEADY_CHANNELS:
            noise = np.resize(self.steady_noises[channel], len(samples))
            noise = noise / noise.std() * 10 ** (-10 / 20)
        else:
            noise = 0
        samples = normalize_speech(samples) + noise + 0.003 * self.rng.standard_normal(len(samples), np.float32)
        return (0.03 * samples).astype(np.float32)

    def record(self, samples):
        """Return what a hidden recorder at another position captures, aligned with `samples`."""
        return self.capture(samples, "street")[MARGIN_SAMPLES:]

    def play(self, recording, speed=1.0):
        """Return what the door captures when a small, overdriven loudspeaker plays `recording` at `speed`."""

        def compute_response(size):
            frequency_hz = np.fft.rfftfreq(size, 1 / SAMPLE_RATE) + 1e-3
            return ((1 + (400 / frequency_hz) ** 4) * (1 + (frequency_hz / 6000) ** 4)) ** -0.5

        samples = filter_samples(change_speed(recording, speed), compute_response)
        return self.capture(np.tanh(1.5 * samples / np.abs(samples).max()), "street")


class Scoreboard:
    """Collects scores by row title."""

    def __init__(self, filler):
        self.filler = filler
        self.rows = {}

    def add_trial(self, title, mode, spectrogram, fingerprints, is_full=True):
        """Score against `fingerprints`, which other speech extends to a full history if `is_full`."""
        frames = np.concatenate([*fingerprints, self.filler[:, : MAX_HISTORY_FRAMES * is_full]], axis=1)
        self.rows.setdefault((mode, title), []).append(compute_replay_score(spectrogram, mode, frames))

    def print_table(self):
        print("| Mode | Trials | Count | Called a replay | Lowest | Median | Highest |\n|---|---|---|---|---|---|---|")
        for (mode, title), scores in self.rows.items():
            count = np.sum(np.array(scores) >= REPLAY_CONFIGS[mode].threshold)
            quantiles = " | ".join(f"{score:.1f}" for score in np.quantile(scores, [0, 0.5, 1]))
            print(f"| {mode} | {title} | {len(scores)} | {count} ({count / len(scores):.1%}) | {quantiles} |")


def build_filler(corpus_directory):
    """Return a full history of speech by people who are in no trial."""
    fingerprints = []
    for path in sorted((corpus_directory.parent / "train" / "speech").glob("*/*"))[::3]:
        samples = read_audio(path)[: 8 * SAMPLE_RATE]
        fingerprints.append(extract_fingerprint(compute_fine_spectrogram(samples)))
        if sum(fingerprint.shape[1] for fingerprint in fingerprints) >= MAX_HISTORY_FRAMES:
            return np.concatenate(fingerprints, axis=1)
    raise ValueError(f"{corpus_directory} has too little training speech for {MAX_HISTORY_FRAMES} frames")


def score_live_takes(scoreboard, title, mode, spectrograms):
    """Score each take against all the others in a full history, and against a few others alone."""
    fingerprints = [extract_fingerprint(spectrogram, mode) for spectrogram in spectrograms]
    for index, spectrogram in enumerate(spectrograms):
        others = fingerprints[index + 1 :] + fingerprints[:index]
        scoreboard.add_trial(f"live, {title}, full history", mode, spectrogram, others)
        if index % 2:
            few = others[: ENROLLMENT_TAKES * (2 if mode == "challenge" else 1)]
            scoreboard.add_trial(f"live, {title}, new history", mode, spectrogram, few, is_full=False)
    return fingerprints


def read_digits(speaker):
    """Return the samples of each take, indexed by digit and then by take."""
    return [[read_audio(path) for path in list_directory(speaker / word)] for word in DIGITS]


def measure_answers(simulator, scoreboard, channels):
    rng = simulator.rng
    for name in ("digits", "words/arabic"):
        for speaker in simulator.list_speakers(name):
            simulator.move_door()
            takes = read_digits(speaker)
            # Two answers use up one take of each digit.
            prompts = [prompt for _ in takes[0] for prompt in rng.permutation(10).reshape(2, 5)]
            answers = [[takes[digit][index // 2] for digit in prompt] for index, prompt in enumerate(prompts)]
            for channel in channels if name == "digits" else ["street", "fixed"]:
                captures = [simulator.capture(np.concatenate(answer), channel) for answer in answers]
                spectrograms = [compute_fine_spectrogram(samples) for samples in captures]
                if channel != "street":
                    score_live_takes(scoreboard, f"{name}, {channel}", "challenge", spectrograms)
                else:
                    fingerprints = [extract_fingerprint(spectrogram, "challenge") for spectrogram in spectrograms]
                    score_splices(simulator, scoreboard, name, prompts, answers, fingerprints)


def score_splices(simulator, scoreboard, name, prompts, answers, fingerprints):
    rng = simulator.rng
    for _ in range(2):
        pieces = {}
        for index in rng.permutation(len(answers))[:3]:
            ends = np.cumsum([len(take) for take in answers[index]])
            recording = simulator.record(np.concatenate(answers[index]))
            pieces |= zip(prompts[index], np.split(recording, ends), strict=False)
        for title, low, high in SPEED_RANGES:
            for sign in (-1, 1):
                spliced = np.concatenate([pieces[digit] for digit in rng.permutation(list(pieces))[:5]])
                samples = simulator.play(spliced, 1 + sign * rng.uniform(low, high))
                spectrogram = compute_fine_spectrogram(samples)
                scoreboard.add_trial(f"spliced, {name}, {title}", "challenge", spectrogram, fingerprints)


def measure_short_phrases(simulator, scoreboard, channels):
    """One and three digits as a passphrase, and three as free speech: short, and closely repeated."""
    for speaker_index, speaker in enumerate(simulator.list_speakers("digits")):
        simulator.move_door()
        digit_takes = read_digits(speaker)
        for word_count, mode in ((1, "phrase"), (3, "phrase"), (3, "free")):
            words = [digit_takes[digit] for digit in simulator.rng.permutation(10)[:word_count]]
            takes = [np.concatenate(parts) for parts in zip(*words, strict=True)]
            title = f"{word_count} digits"
            for channel in channels[speaker_index % 2 :: 2]:
                spectrograms = [compute_fine_spectrogram(simulator.capture(take, channel)) for take in takes]
                fingerprints = score_live_takes(scoreboard, f"{title}, {channel}", mode, spectrograms)
                for take in takes[:4] if channel in ("fixed", "street") else ():
                    samples = simulator.play(simulator.record(take), simulator.rng.uniform(0.97, 1.03))
                    spectrogram = compute_fine_spectrogram(samples)
                    scoreboard.add_trial(f"played, {title}, up to 3% off", mode, spectrogram, fingerprints)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared_directory", type=Path)
    parser.add_argument("--held-out", action="store_true")
    parser.add_argument("--only", nargs="+", default=["answers", "short-phrases"])
    parser.add_argument("--scores", type=Path, help="write every score to this JSON file")
    arguments = parser.parse_args()
    simulator = Simulator(arguments.shared_directory / "speech" / "dev", arguments.held_out)
    scoreboard = Scoreboard(build_filler(simulator.corpus_directory))
    channels = ["clean", "fixed", "street", *STEADY_CHANNELS]
    if "answers" in arguments.only:
        measure_answers(simulator, scoreboard, channels)
    if "short-phrases" in arguments.only:
        measure_short_phrases(simulator, scoreboard, channels)
    scoreboard.print_table()
    if arguments.scores:
        arguments.scores.write_text(json.dumps({": ".join(key): scores for key, scores in scoreboard.rows.items()}))


if __name__ == "__main__":
    main()
