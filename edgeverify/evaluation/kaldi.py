"""Kaldi data directories: `wav.scp`, and the optional `segments` and `utt2spk`."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from edgeverify.common.errors import EdgeVerifyError
from edgeverify.evaluation.tables import find_listed_file, read_records

RECORDINGS_FILE = "wav.scp"
SEGMENTS_FILE = "segments"
SPEAKERS_FILE = "utt2spk"
TRIALS_FILE = "trials"


class AudioSegment(NamedTuple):
    """The part of the file at `path` from `start_seconds` to `end_seconds`, which is None at the end of the file."""

    path: Path
    start_seconds: float = 0.0
    end_seconds: float | None = None


class KaldiData(NamedTuple):
    segment_by_utterance: dict[str, AudioSegment]
    utterances_by_speaker: dict[str, list[str]]


def read_kaldi_data(directory: Path) -> KaldiData:
    """Read the tables in `directory`. A command in `wav.scp` is an error, and is never run."""
    segment_by_id = {
        recording: AudioSegment(_resolve_recording(location, value, directory))
        for location, recording, value in _read_keyed_lines(directory / RECORDINGS_FILE)
    }
    if (directory / SEGMENTS_FILE).exists():
        segment_by_id = {
            utterance: _parse_segment(location, value, segment_by_id)
            for location, utterance, value in _read_keyed_lines(directory / SEGMENTS_FILE)
        }
    utterances_by_speaker: dict[str, list[str]] = {}
    if (directory / SPEAKERS_FILE).exists():
        for location, utterance, speaker in _read_keyed_lines(directory / SPEAKERS_FILE):
            if utterance not in segment_by_id:
                raise EdgeVerifyError(f"{location}: the utterance {utterance!r} has no audio in {directory}.")
            if len(speaker.split()) > 1:
                raise EdgeVerifyError(f"{location}: the speaker is {speaker!r}, and must be one word.")
            utterances_by_speaker.setdefault(speaker, []).append(utterance)
    return KaldiData(segment_by_id, utterances_by_speaker)


def _read_keyed_lines(path: Path) -> Iterator[tuple[str, str, str]]:
    """Yield each line's location, its first word, which must be unique, and the rest of it."""
    keys = set()
    for location, line in read_records(path):
        key, *values = line.split(maxsplit=1)
        if not values:
            raise EdgeVerifyError(f"{location}: {key!r} has no value: a line holds an ID, a space and a value.")
        if key in keys:
            raise EdgeVerifyError(f"{location}: the ID {key!r} occurs twice.")
        keys.add(key)
        yield location, key, values[0]


def _resolve_recording(location: str, value: str, directory: Path) -> Path:
    """Return the path `value`, relative to `directory` if the file is there, else as in Kaldi to the working one."""
    if value.endswith("|"):
        raise EdgeVerifyError(f"{location} holds a command, and commands are never run: give the audio file's path.")
    if path := find_listed_file(directory, value) or find_listed_file(Path(), value):
        return path
    raise EdgeVerifyError(f"{location}: there is no file {value!r}, in {directory} or in the working directory.")


def _parse_segment(location: str, value: str, segment_by_recording: dict[str, AudioSegment]) -> AudioSegment:
    try:
        recording, start_text, end_text = value.split()
        start_seconds = float(start_text)
        end_seconds = None if float(end_text) == -1 else float(end_text)
    except ValueError:
        raise EdgeVerifyError(f"{location}: a segment is `UTTERANCE RECORDING START END`, in seconds.") from None
    if recording not in segment_by_recording:
        raise EdgeVerifyError(f"{location}: the recording {recording!r} is not in {RECORDINGS_FILE}.")
    if not (0 <= start_seconds < math.inf and (end_seconds is None or start_seconds < end_seconds < math.inf)):
        raise EdgeVerifyError(f"{location}: {start_text} to {end_text} is not a time range in seconds.")
    return AudioSegment(segment_by_recording[recording].path, start_seconds, end_seconds)
