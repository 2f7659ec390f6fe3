"""Loads speech and enrollment takes from the `dev` corpus, whose layout CONTRIBUTING.md describes."""

from itertools import cycle

import numpy as np

from edgeverify.audio.files import read_audio
from edgeverify.common.constants import SAMPLE_RATE
from edgeverify.schema.takes import RECOMMENDED_PHRASE_TAKES, Take

PASSPHRASE_WORDS = ("enable", "open", "forward")


def list_directory(directory):
    """Return the paths in `directory`, sorted."""
    return sorted(directory.iterdir())


def read_sessions(session_paths, seconds):
    """Return the first `seconds` of `session_paths` concatenated, repeating them if they are too short."""
    sessions = []
    paths = cycle(session_paths)
    while sum(map(len, sessions)) < seconds * SAMPLE_RATE:
        sessions.append(read_audio(next(paths)))
    return np.concatenate(sessions)[: seconds * SAMPLE_RATE]


def list_sessions_by_speaker(corpus_directory):
    """Return a list of session paths for each read-speech speaker."""
    return [list_directory(directory) for directory in list_directory(corpus_directory / "read")]


def list_word_speakers(corpus_directory):
    """Return the directory of each speaker of isolated words, including the ten digits."""
    return list_directory(corpus_directory / "words" / "arabic")


def read_multi_speaker_audio(corpus_directory, seconds):
    """Return `seconds` of audio, concatenated from the last session of each read-speech speaker."""
    return read_sessions([sessions[-1] for sessions in list_sessions_by_speaker(corpus_directory)], seconds)


def load_phrase_takes(corpus_directory, speaker_count):
    """Return a list of takes of `PASSPHRASE_WORDS` for each of the first `speaker_count` speakers."""
    takes_by_speaker = []
    for directory in list_word_speakers(corpus_directory)[:speaker_count]:
        paths_by_word = [list_directory(directory / word)[:RECOMMENDED_PHRASE_TAKES] for word in PASSPHRASE_WORDS]
        paths_by_take = zip(*paths_by_word, strict=True)
        takes_by_speaker.append(
            [Take(np.concatenate([read_audio(path) for path in paths]), "phrase") for paths in paths_by_take]
        )
    return takes_by_speaker
