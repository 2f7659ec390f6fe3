"""`edgeverify remove`."""

from edgeverify.cli import options
from edgeverify.cli.services import open_service


def run_command(name: options.NameArgument, state_directory: options.StateOption = None) -> None:
    """Delete a profile and its audio permanently. To deny access but keep the profile, use `disable`."""
    open_service(state_directory).remove_profile(name)
    print(f"Removed {name}")
