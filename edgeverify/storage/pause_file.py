"""The stored pause request. The file is empty, so that creating it needs no free data block."""

from pathlib import Path

from edgeverify.common.atomic import sync_directory, write_atomically

PAUSE_FILE = "paused"


def is_pause_requested(state_directory: Path) -> bool:
    """Return whether `PAUSE_FILE` exists. If that cannot be determined, return True."""
    try:
        (state_directory / PAUSE_FILE).lstat()
    except OSError as error:
        return not isinstance(error, FileNotFoundError)
    return True


def save_pause_request(state_directory: Path, is_paused: bool) -> None:
    """Create or delete `PAUSE_FILE` durably. Raises OSError on failure."""
    if is_paused:
        write_atomically(state_directory / PAUSE_FILE, b"")
    else:
        (state_directory / PAUSE_FILE).unlink(missing_ok=True)
        sync_directory(state_directory)
