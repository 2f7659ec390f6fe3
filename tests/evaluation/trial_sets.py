"""Builders of small trial sets, shared by the evaluation and training tests."""

import csv

import pytest
import soundfile

from edgeverify import read_audio
from edgeverify.common.constants import SAMPLE_RATE
from edgeverify.demo.clips import get_clip_path

_SPEAKER_COUNT = 12
_TEST_FILES_PER_SPEAKER = 5


def read_tsv_rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file, delimiter="\t"))


class TrialSetWriter:
    """Collects the audio files and rows of a trial set in `directory`."""

    def __init__(self, directory, mode):
        directory.mkdir(parents=True, exist_ok=True)
        self._directory = directory
        self._mode = mode
        self._enrollment_rows = [("profile", "mode", "path", "digit")]
        self._trial_rows = [("profile", "path", "label", "prompt")]

    def write_audio(self, stem, samples):
        """Write `samples` as a WAV file, and return its path relative to the set."""
        soundfile.write(self._directory / f"{stem}.wav", samples, SAMPLE_RATE)
        return f"{stem}.wav"

    def add_enrollment(self, profile, path, digit=""):
        self._enrollment_rows.append((profile, self._mode, path, digit))

    def add_trial(self, profile, path, label, prompt=""):
        self._trial_rows.append((profile, path, label, prompt))

    def add_speaker_trials(self, profiles, test_speaker, path, prompt=""):
        """Add a target trial for `test_speaker`, and an impostor trial for each of the other `profiles`."""
        for profile in profiles:
            self.add_trial(profile, path, "target" if profile == test_speaker else "impostor", prompt)

    def write_tables(self):
        for name, rows in (("enroll.tsv", self._enrollment_rows), ("trials.tsv", self._trial_rows)):
            with (self._directory / name).open("w", newline="") as file:
                csv.writer(file, delimiter="\t", lineterminator="\n").writerows(rows)


def write_free_set(corpus_directory, output_directory, apply_channel=lambda samples: samples):
    """Write a free-mode set of read speech: 20 s of one session enroll, and 3 s segments of another are tested."""
    writer = TrialSetWriter(output_directory, "free")
    sessions = {path.name: sorted(path.iterdir()) for path in sorted((corpus_directory / "dev/read").iterdir())}
    speakers = [speaker for speaker, paths in sessions.items() if len(paths) > 1][:_SPEAKER_COUNT]
    for speaker in speakers:
        enrollment_speech = read_audio(sessions[speaker][0])[: 20 * SAMPLE_RATE]
        writer.add_enrollment(speaker, writer.write_audio(speaker, apply_channel(enrollment_speech)))
        test_speech = read_audio(sessions[speaker][1])[: 3 * SAMPLE_RATE * _TEST_FILES_PER_SPEAKER]
        for index, segment in enumerate(test_speech.reshape(_TEST_FILES_PER_SPEAKER, -1)):
            path = writer.write_audio(f"{speaker}-{index}", apply_channel(segment))
            writer.add_speaker_trials(speakers, speaker, path)
    writer.write_tables()


@pytest.fixture(scope="session")
def free_set_directory(corpus_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("free-set")
    write_free_set(corpus_directory, directory)
    return directory


@pytest.fixture
def librispeech_directory(tmp_path):
    """Three demo speakers, named 0 to 2, in LibriSpeech's directory layout."""
    root = tmp_path / "LibriSpeech"
    for speaker, clip_name in enumerate(("ada-enroll-free", "ben-enroll-free", "stranger-free")):
        chapter_directory = root / "train-clean-100" / str(speaker) / "7"
        chapter_directory.mkdir(parents=True)
        (chapter_directory / f"{speaker}-7-0000.opus").symlink_to(get_clip_path(clip_name))
        (chapter_directory / f"{speaker}-7.trans.txt").write_text("WORDS")
    return root
