"""Persistence of the lockout snapshot across restarts."""

from pathlib import Path
from typing import Literal

import msgspec

from edgeverify.common.atomic import write_atomically
from edgeverify.common.constants import DAY_SECONDS
from edgeverify.schema.status import LockoutSnapshot

LOCKOUT_FILE = "lockout.json"

_MAX_REMAINING_SECONDS = DAY_SECONDS + 1  # the extra second allows for rounding


class _LockoutFile(msgspec.Struct, forbid_unknown_fields=True):
    format: Literal[1]
    failures: dict[str, list[float]]
    hold_seconds: float


def load_lockout_snapshot(state_directory: Path) -> LockoutSnapshot | None:
    """Return the stored snapshot: an empty one if the file is absent, and None if it is unreadable or corrupt."""
    try:
        stored = msgspec.json.decode((state_directory / LOCKOUT_FILE).read_bytes(), type=_LockoutFile)
    except FileNotFoundError:
        return LockoutSnapshot()
    except (OSError, ValueError):
        return None
    durations = [stored.hold_seconds, *(seconds for remaining in stored.failures.values() for seconds in remaining)]
    if not all(0 <= seconds <= _MAX_REMAINING_SECONDS for seconds in durations):
        return None
    return LockoutSnapshot(stored.failures, stored.hold_seconds)


def save_lockout_snapshot(state_directory: Path, snapshot: LockoutSnapshot) -> None:
    """Replace `LOCKOUT_FILE` in `state_directory` atomically. Raises OSError if the write fails."""
    stored = _LockoutFile(1, snapshot.failures, snapshot.hold_seconds)
    write_atomically(state_directory / LOCKOUT_FILE, msgspec.json.encode(stored))
