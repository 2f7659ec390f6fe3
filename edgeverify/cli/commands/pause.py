"""`edgeverify pause`."""

from pathlib import Path

from edgeverify.cli import options
from edgeverify.cli.services import open_door_state
from edgeverify.cli.views.door import format_pause
from edgeverify.common.errors import EdgeVerifyError
from edgeverify.storage.pause_file import save_pause_request


def run_command(state_directory: options.StateOption = None) -> None:
    """Keep the door locked for everyone, immediately and across restarts, until `resume`."""
    set_paused(state_directory, True)


def set_paused(state_directory: Path | None, is_paused: bool) -> None:
    """Store or withdraw the pause request, and print the result."""
    with open_door_state(state_directory) as door:
        if isinstance(door, Path):
            if not door.is_dir():
                raise EdgeVerifyError(f"no door uses {door}: give the door's directory with --state")
            save_pause_request(door, is_paused)
            print(
                f"No daemon is running on {door}. It will start {'paused' if is_paused else 'without a pause request'}."
            )
        elif sources := door.set_paused(is_paused).pause_sources:
            print(f"{'Paused' if is_paused else 'Still paused'}: {format_pause(sources)}.")
        else:
            print("Resumed.")
