"""Discovery of audio files and their speakers in a directory tree."""

from pathlib import Path
from typing import NamedTuple

from edgeverify.common.errors import EdgeVerifyError

_AUDIO_SUFFIXES = {".wav", ".flac", ".ogg", ".opus", ".mp3", ".m4a", ".aac", ".webm", ".aif", ".aiff", ".sph"}


class SpeakerFile(NamedTuple):
    speaker: str
    session: str  # the entry of the speaker's directory that is, or contains, the file
    path: Path


def find_audio_files(directory: Path) -> list[Path]:
    """Return the audio files under `directory`, recursively and in a stable order. Hidden entries are skipped."""
    if not directory.is_dir():
        raise EdgeVerifyError(f"{directory} is not a directory.")
    entries = sorted(entry for entry in directory.iterdir() if not entry.name.startswith("."))
    nested_files = [path for entry in entries if entry.is_dir() for path in find_audio_files(entry)]
    return [entry for entry in entries if entry.suffix.lower() in _AUDIO_SUFFIXES] + nested_files


def find_speaker_files(directory: Path) -> list[SpeakerFile]:
    """Return the recordings under `directory`, which has one subdirectory per speaker or LibriSpeech's layout."""
    speaker_files = []
    for path in find_audio_files(directory):
        parts = path.relative_to(directory).parts
        # LibriSpeech unpacks to LibriSpeech/SUBSET/SPEAKER/CHAPTER/SPEAKER-CHAPTER-N.flac.
        if len(parts) >= 3 and path.name.startswith(f"{parts[-3]}-{parts[-2]}-"):
            parts = parts[-3:]
        if len(parts) >= 2:
            speaker_files.append(SpeakerFile(parts[0], parts[1], path))
    if len({file.speaker for file in speaker_files}) < 2:
        raise EdgeVerifyError(f"{directory} contains fewer than two speakers: arrange it as SPEAKER/.../audio files.")
    return speaker_files
