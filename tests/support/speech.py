"""Corpus speakers, audio transformations, and helpers that collect a verifier's decisions."""

import subprocess
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from edgeverify import Decision, Model, Take, Verifier, enroll, read_audio
from edgeverify.common.constants import SAMPLE_RATE
from edgeverify.demo.clips import get_clip_path
from tests.support.digits import DIGIT_WORDS
from tests.support.environment import require_programs

PHRASE = ["enable", "open", "forward"]
OTHER_PHRASE = ["previous", "options", "send"]

read_cached_audio = cache(read_audio)


def read_demo_clip(clip_name):
    return read_cached_audio(get_clip_path(clip_name))


def pad_and_add_noise(*segments):
    """Concatenate `segments`, pad with 0.5 s before and 1 s after, and add white noise at -80 dBFS."""
    samples = np.pad(np.concatenate(segments), (SAMPLE_RATE // 2, SAMPLE_RATE))
    return samples + np.random.default_rng(0).normal(0, 1e-4, len(samples)).astype(np.float32)


def change_tempo(samples, factor):
    """Multiply the speaking rate by `factor` without changing the pitch."""
    require_programs("sox")
    raw_format = ["-t", "f32", "-r", str(SAMPLE_RATE), "-c", "1", "-"]
    command = ["sox", "-V1", *raw_format, *raw_format, "tempo", "-s", str(factor)]
    return np.frombuffer(subprocess.check_output(command, input=samples.tobytes()), np.float32)


def collect_decisions(model, voiceprints, samples, mode="free", **options):
    """Return the decisions of a new `Verifier` on the whole recording `samples`."""
    verifier = Verifier(model, voiceprints, mode, **options)
    return [event for event in verifier.feed(samples) + verifier.finish() if isinstance(event, Decision)]


def get_accepted_names(decisions):
    return [decision.name for decision in decisions if decision.accepted]


@dataclass
class ReadSpeechSpeaker:
    """A speaker enrolled on 30 s of session 0, and tested on session 1."""

    model: Model
    directory: Path

    @cached_property
    def voiceprint(self):
        return enroll(self.model, self.directory.name, [Take(self.read_session(0)[: 30 * SAMPLE_RATE])])

    def read_session(self, index):
        return read_cached_audio(sorted(self.directory.iterdir())[index])

    def read_test_speech(self, seconds):
        return self.read_session(1)[: round(seconds * SAMPLE_RATE)]


@dataclass
class IsolatedWordSpeaker:
    """A speaker with ten takes of each word. Takes 1 to 5 enroll `PHRASE`, and takes 1 to 3 enroll the digits."""

    model: Model
    directory: Path

    @cached_property
    def voiceprint(self):
        phrase_takes = [Take(pad_and_add_noise(self.read_words(PHRASE, index)), "phrase") for index in range(1, 6)]
        digit_takes = [
            Take(pad_and_add_noise(self.read_digits([digit], index)), "challenge", digit)
            for digit in range(10)
            for index in (1, 2, 3)
        ]
        return enroll(self.model, self.directory.name, phrase_takes + digit_takes)

    def read_words(self, words, take_index=7):
        return np.concatenate([read_cached_audio(self.directory / word / f"{take_index:02}.opus") for word in words])

    def read_digits(self, digits, take_index=7):
        return self.read_words([DIGIT_WORDS[int(digit)] for digit in digits], take_index)

    def verify_audio(self, samples, prompt=None):
        """Return the 1:1 decisions against this speaker: in challenge mode with a `prompt`, else in phrase mode."""
        mode = "challenge" if prompt else "phrase"
        return collect_decisions(self.model, [self.voiceprint], samples, mode, prompt=prompt)
