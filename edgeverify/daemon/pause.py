"""The two independent causes of a pause: a stored request, from a command or MQTT, and the GPIO input."""

from pathlib import Path

from edgeverify.common.errors import EdgeVerifyError
from edgeverify.hardware.gpio import LevelInput
from edgeverify.schema.status import PauseSource
from edgeverify.storage.pause_file import is_pause_requested, save_pause_request


class PauseControl:
    """Takes no lock, so the MQTT thread may call it while the main thread waits for the broker."""

    def __init__(self, state_directory: Path, pause_input: LevelInput | None) -> None:
        self._state_directory = state_directory
        self._input = pause_input
        self._has_unsaved_request = False

    def read_sources(self) -> tuple[PauseSource, ...]:
        """Return the active causes. The door is paused if there is any."""
        is_active: dict[PauseSource, bool] = {
            "request": self._has_unsaved_request or is_pause_requested(self._state_directory),
            "input": self._input is not None and self._input.read_level(),
        }
        return tuple(source for source in is_active if is_active[source])

    def set_requested(self, is_paused: bool) -> None:
        """Store or withdraw the request. If the disk fails, raise EdgeVerifyError and leave the door paused."""
        try:
            save_pause_request(self._state_directory, is_paused)
        except OSError as error:
            self._has_unsaved_request = True
            action = "pause, so it lasts only until the daemon restarts" if is_paused else "resume"
            raise EdgeVerifyError(f"cannot store the {action} ({error.strerror}): check the disk") from None
        self._has_unsaved_request = False
