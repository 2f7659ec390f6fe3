"""The state directory, which stores profiles, calibrations and lockouts."""

import os
from pathlib import Path

import platformdirs

from edgeverify.common.errors import StateDirectoryError

STATE_VARIABLE = "EDGEVERIFY_STATE"


def get_state_directory(state_directory: Path | None = None) -> Path:
    """Return `state_directory`, else $EDGEVERIFY_STATE, else the platform default. The directory is not created."""
    path = state_directory or os.environ.get(STATE_VARIABLE) or platformdirs.user_state_dir("edgeverify")
    directory = Path(path).expanduser()
    if directory.is_file():
        raise StateDirectoryError(f"the state directory {directory} is a file")
    return directory
