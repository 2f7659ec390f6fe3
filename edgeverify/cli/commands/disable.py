"""`edgeverify disable`."""

from edgeverify.cli import options
from edgeverify.cli.services import open_service
from edgeverify.cli.views.report import format_profile


def run_command(name: options.NameArgument, state_directory: options.StateOption = None) -> None:
    """Stop accepting a person, immediately, until `enable`."""
    print(format_profile(open_service(state_directory).set_profile_enabled(name, False)))
