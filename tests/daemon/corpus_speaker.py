"""Passphrases and digit strings, concatenated from a corpus speaker's isolated words."""

import numpy as np
import soundfile

from edgeverify.schema.takes import Take
from tests.support.digits import DIGIT_WORDS


class CorpusSpeaker:
    """The speaker recorded in `directory`. Take indices 0 to 4 are reserved for enrollment."""

    def __init__(self, directory, passphrase):
        self.directory = directory
        self.passphrase_words = passphrase.split()

    def read_words(self, words, take_index=6):
        paths = [sorted((self.directory / word).iterdir())[take_index] for word in words]
        speech = np.pad(np.concatenate([soundfile.read(path, dtype="float32")[0] for path in paths]), (4000, 10000))
        return speech + np.random.default_rng(take_index).normal(0, 3e-4, len(speech)).astype(np.float32)

    def read_passphrase(self, take_index=6):
        return self.read_words(self.passphrase_words, take_index)

    def read_digits(self, prompt, take_index=6):
        return self.read_words([DIGIT_WORDS[int(digit)] for digit in prompt], take_index)

    def read_enrollment_takes(self):
        phrase_takes = [Take(self.read_passphrase(index), "phrase") for index in range(5)]
        digit_takes = [
            Take(self.read_digits(str(digit), index), "challenge", digit) for digit in range(10) for index in range(3)
        ]
        return phrase_takes + digit_takes
