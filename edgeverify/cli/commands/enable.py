"""`edgeverify enable`."""

from edgeverify.cli import options
from edgeverify.cli.services import open_service
from edgeverify.cli.views.report import format_profile, print_warnings


def run_command(
    name: options.NameArgument,
    until: options.UntilOption = None,
    windows: options.ScheduleOption = None,
    state_directory: options.StateOption = None,
) -> None:
    """Accept a disabled person again. Their last day and schedule are kept, unless an option replaces them."""
    limits = options.parse_access_limits(until, windows)
    profile = open_service(state_directory).set_profile_enabled(name, True, limits)
    print(format_profile(profile))
    if profile.denial_reason == "expired":
        print_warnings("the last day has passed: give a new one with --until")
    if profile.problem and profile.problem != profile.denial_reason:
        print_warnings(profile.problem)
