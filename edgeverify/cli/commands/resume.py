"""`edgeverify resume`."""

from edgeverify.cli import options
from edgeverify.cli.commands.pause import set_paused


def run_command(state_directory: options.StateOption = None) -> None:
    """End a pause that `pause` or Home Assistant requested. An active pause input still keeps the door locked."""
    set_paused(state_directory, False)
