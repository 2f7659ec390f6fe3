"""The training corpus, decoded once into a memory-mapped PCM file."""

from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from edgeverify.audio.files import read_audio
from edgeverify.common.arrays import Floats
from edgeverify.common.atomic import write_atomically
from edgeverify.common.constants import SAMPLE_RATE
from edgeverify.common.errors import EdgeVerifyError
from edgeverify.evaluation.directories import SpeakerFile
from edgeverify.training.parallel import map_in_processes

INDEX_FILE = "corpus.json"
_PCM_FILE = "corpus.pcm"
_MIN_UTTERANCE_SAMPLES = SAMPLE_RATE // 2
_PCM_PEAK = 32000  # every utterance is peak-normalized to this value


class Utterance(msgspec.Struct, frozen=True):
    """One audio file of the corpus. `start` and `end` are sample indices into `Corpus.pcm`."""

    speaker: str
    session: str
    start: int
    end: int

    @property
    def sample_count(self) -> int:
        return self.end - self.start


Session = list[Utterance]


def count_samples(sessions: Sequence[Session]) -> int:
    """Return the total length of `sessions`, in samples."""
    return sum(utterance.sample_count for session in sessions for utterance in session)


@dataclass(frozen=True)
class Corpus:
    utterances: list[Utterance]  # in the order of their samples in `pcm`
    pcm: NDArray[np.int16]

    @cached_property
    def sessions_by_speaker(self) -> dict[str, list[Session]]:
        """Each speaker's sessions, with the speakers in sorted order."""
        grouped: dict[str, dict[str, Session]] = {}
        for utterance in self.utterances:
            grouped.setdefault(utterance.speaker, {}).setdefault(utterance.session, []).append(utterance)
        return {speaker: list(grouped[speaker].values()) for speaker in sorted(grouped)}

    def read_utterance(self, utterance: Utterance) -> Floats:
        """Return all samples of `utterance`, with a peak of 1."""
        return self.read_segment(utterance, 0, utterance.sample_count)

    def read_segment(self, utterance: Utterance, offset: int, sample_count: int) -> Floats:
        """Return `sample_count` samples of `utterance` from sample `offset`, wrapping around at its end."""
        pcm = self.pcm[utterance.start : utterance.end]
        segment = pcm[offset : offset + sample_count]
        if len(segment) < sample_count:
            segment = np.resize(np.roll(pcm, -offset), sample_count)
        return np.asarray(segment / np.float32(_PCM_PEAK), np.float32)

    def sample_utterance(self, rng: Generator) -> Utterance:
        """Return a random utterance, with a probability proportional to its length."""
        sample_index = int(rng.integers(len(self.pcm)))
        return self.utterances[bisect(self.utterances, sample_index, key=lambda utterance: utterance.end)]

    def sample_segment(self, sample_count: int, rng: Generator, utterance: Utterance | None = None) -> Floats:
        """Return `sample_count` samples from a random offset in `utterance`, or in a random utterance."""
        utterance = utterance or self.sample_utterance(rng)
        length = utterance.sample_count
        offset = int(rng.integers(length - sample_count if length > 2 * sample_count else length))
        return self.read_segment(utterance, offset, sample_count)


def open_corpus(files: Sequence[SpeakerFile], work_directory: Path) -> Corpus:
    """Decode `files` into `work_directory`, unless an earlier run has done so, and map the result."""
    index_path = work_directory / INDEX_FILE
    pcm_path = work_directory / _PCM_FILE
    if not index_path.exists():
        write_atomically(index_path, msgspec.json.encode(_decode_files(files, pcm_path)))
    utterances = msgspec.json.decode(index_path.read_bytes(), type=list[Utterance])
    return Corpus(utterances, np.asarray(np.memmap(pcm_path, np.int16, "r")))


def _decode_files(files: Sequence[SpeakerFile], pcm_path: Path) -> list[Utterance]:
    utterances = []
    offset = 0
    with pcm_path.open("wb") as pcm_file:
        recordings = map_in_processes(read_audio, [file.path for file in files], "Decoding the corpus")
        for (speaker, session, _), samples in zip(files, recordings, strict=True):
            if len(samples) >= _MIN_UTTERANCE_SAMPLES and samples.any():
                pcm_file.write((samples * (_PCM_PEAK / np.abs(samples).max())).round().astype(np.int16).tobytes())
                utterances.append(Utterance(speaker, session, offset, offset + len(samples)))
                offset += len(samples)
    speaker_count = len({utterance.speaker for utterance in utterances})
    if speaker_count < 2:
        raise EdgeVerifyError(
            f"Training requires 2 or more speakers with a recording of at least 0.5 s, and found {speaker_count}."
        )
    return utterances
