"""The choice between a running daemon and an in-process service. Importing this module loads no numpy."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from edgeverify.audio.stream import AudioStream
from edgeverify.common.errors import EdgeVerifyError, ServiceNotRunningError
from edgeverify.common.paths import get_state_directory
from edgeverify.common.service_paths import SERVICE_STATE_DIRECTORY
from edgeverify.ipc.client import DaemonClient, find_daemon
from edgeverify.schema.service import SpeakerService
from edgeverify.service.local import LocalSpeakerService
from edgeverify.storage.profiles import ProfileStore

if TYPE_CHECKING:
    from edgeverify.model.model import Model


def open_service(
    state_directory: Path | None, model_name: str | None = None, device: str | None = None, channel: int | None = None
) -> SpeakerService:
    """Return a client of the daemon that serves `state_directory` if one is running, else a local service.

    A daemon uses its own microphone and model: `device` and `channel` apply only to a local service, and a
    `model_name` other than the daemon's is an error.
    """
    resolved_directory = get_state_directory(state_directory)
    daemon = find_daemon(state_directory)
    if daemon is None:
        return open_local_service(resolved_directory, model_name, device, channel)
    if model_name is not None and model_name != (daemon_model_name := daemon.get_status().model):
        raise EdgeVerifyError(
            f"the running daemon uses the model {daemon_model_name}, not {model_name}: omit --model, or stop the daemon"
        )
    return daemon


def open_local_service(
    state_directory: Path, model: "str | Model | None" = None, device: str | None = None, channel: int | None = None
) -> LocalSpeakerService:
    """Return an in-process service that records `channel` (from 1; default 1) of the microphone matching `device`."""

    def open_microphone() -> AbstractContextManager[AudioStream]:
        from edgeverify.audio.microphone import Microphone  # loads numpy

        return Microphone(device, 1 if channel is None else channel)

    return LocalSpeakerService(state_directory, model, open_microphone)


def open_store(state_directory: Path | None) -> ProfileStore:
    """Return the profile store itself, for `export` and `import`: the daemon never sends stored audio to a client."""
    if state_directory is None and find_daemon(state_directory):
        raise EdgeVerifyError("the daemon does not share stored audio: run this as the service's user, with --state")
    return ProfileStore(get_state_directory(state_directory))


@contextmanager
def open_door_state(state_directory: Path | None) -> Iterator[DaemonClient | Path]:
    """Yield a client of the door's daemon, or the door's state directory if the daemon is not running."""
    try:
        daemon = find_daemon(state_directory)
        directory = get_state_directory(state_directory)
    except ServiceNotRunningError:
        daemon = None
        directory = SERVICE_STATE_DIRECTORY
    try:
        yield daemon or directory
    except PermissionError:
        raise EdgeVerifyError(f"the daemon is not running, and {directory} is private: run this with sudo") from None
