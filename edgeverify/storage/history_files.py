"""The door's history as JSON lines, in two files of bounded size. Readers take no lock."""

import os
from pathlib import Path

import msgspec

from edgeverify.schema.history import History, HistoryEntry

HISTORY_FILE = "history.jsonl"
PREVIOUS_HISTORY_FILE = "history.1.jsonl"
MAX_FILE_BYTES = 512 * 1024  # about 2,700 entries

_decoder = msgspec.json.Decoder(HistoryEntry)


def append_history_entry(state_directory: Path, entry: HistoryEntry) -> None:
    """Append `entry` durably. A full file first replaces the previous one. Raises OSError if the write fails."""
    path = state_directory / HISTORY_FILE
    line = msgspec.json.encode(entry) + b"\n"
    if path.exists() and path.stat().st_size + len(line) >= MAX_FILE_BYTES:
        path.replace(state_directory / PREVIOUS_HISTORY_FILE)
    with open(path, "a+b", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        if (size := file.tell()) and os.pread(file.fileno(), 1, size - 1) != b"\n":
            file.write(b"\n")  # ends a line that a power cut or a full disk truncated
        file.write(line)
        file.flush()
        os.fsync(file.fileno())


def read_history(state_directory: Path) -> History:
    """Return the entries of both files. Raises OSError if a file exists but is unreadable."""
    current_lines = _read_lines(state_directory / HISTORY_FILE)
    previous_lines = _read_lines(state_directory / PREVIOUS_HISTORY_FILE)
    if previous_lines[:1] == current_lines[:1]:  # the file was renamed between the two reads
        current_lines = []
    entries = []
    skipped_line_count = 0
    for line in previous_lines + current_lines:
        try:
            entries.append(_decoder.decode(line))
        except ValueError:
            skipped_line_count += 1
    return History(entries, skipped_line_count)


def _read_lines(path: Path) -> list[bytes]:
    try:
        return path.read_bytes().splitlines()
    except FileNotFoundError:
        return []
