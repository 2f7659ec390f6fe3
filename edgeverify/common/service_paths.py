"""Paths of the installed system service."""

from pathlib import Path

from edgeverify.common.paths import get_state_directory

SERVICE_CONFIG_PATH = Path("/etc/edgeverify/door.toml")
SERVICE_STATE_DIRECTORY = Path("/var/lib/edgeverify")
SERVICE_RUNTIME_DIRECTORY = Path("/run/edgeverify")


def is_service_selected(state_directory: Path | None) -> bool:
    """Return whether a command addresses the system service: it is installed and `state_directory` is None."""
    return state_directory is None and SERVICE_RUNTIME_DIRECTORY.exists()


def get_runtime_directory(state_directory: Path | None) -> Path:
    """Return the directory that contains the control socket of the daemon for `state_directory`."""
    return SERVICE_RUNTIME_DIRECTORY if is_service_selected(state_directory) else get_state_directory(state_directory)
