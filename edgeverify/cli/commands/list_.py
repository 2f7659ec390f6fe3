"""`edgeverify list`."""

import msgspec

from edgeverify.cli import options
from edgeverify.cli.services import open_service
from edgeverify.cli.views.report import format_access, print_warnings, report_unchecked_profiles
from edgeverify.cli.views.tables import print_table
from edgeverify.common.text import escape_control_characters
from edgeverify.schema.profiles import ProfileInfo


def run_command(
    as_json: options.JsonOption = False,
    check_all: options.CheckOption = False,
    state_directory: options.StateOption = None,
) -> None:
    """Show who is enrolled, in which modes, and whether they can be accepted now."""
    profile_list = open_service(state_directory).list_profiles(allow_unchecked=not check_all)
    print_warnings(*profile_list.problems)
    report_unchecked_profiles(profile_list.profiles, "list --check")
    if as_json:
        print(msgspec.json.encode(profile_list.profiles).decode())
    elif profile_list.profiles:
        has_problems = any(profile.problem or not profile.is_checked for profile in profile_list.profiles)
        header = ["NAME", "MODES", "ACCESS", "DOOR" if profile_list.is_from_daemon or has_problems else ""]
        print_table([header, *(_format_row(profile, profile_list.is_from_daemon) for profile in profile_list.profiles)])
    elif not profile_list.problems:
        print("Nobody is enrolled. Start with `edgeverify enroll NAME`.")


def _format_row(profile: ProfileInfo, is_from_daemon: bool) -> list[str]:
    default_access = "not checked yet" if not profile.is_checked else "opens" if is_from_daemon else ""
    door_access = escape_control_characters(profile.problem or default_access)
    return [profile.name, ", ".join(profile.modes), format_access(profile), door_access]
