"""`edgeverify import`."""

from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from edgeverify.cli import options
from edgeverify.cli.services import open_local_service, open_store
from edgeverify.cli.views.report import format_profile, print_warnings, report_unchecked_profiles
from edgeverify.common.paths import get_state_directory
from edgeverify.schema.profiles import ProfileInfo
from edgeverify.storage.archive import read_archive


def run_command(
    archive_path: Annotated[Path, typer.Argument(metavar="FILE", help="An archive made by `edgeverify export`.")],
    replace: Annotated[bool, typer.Option("--replace", help="Overwrite profiles of the same name.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show who would gain access; change nothing.")] = False,
    check_all: options.CheckOption = False,
    state_directory: options.StateOption = None,
) -> None:
    """Add the profiles in FILE, and show who gains access. A corrupt archive or a name conflict imports nothing."""
    store = open_store(state_directory)
    archive = read_archive(archive_path)
    if dry_run:
        archive.check_importable(store, replace)
    else:
        archive.import_profiles(store, replace)
    for profile in archive.profiles:
        description = format_profile(ProfileInfo.from_profile(profile, datetime.now()))
        print("Would import" if dry_run else "Imported", description)
    service = open_local_service(get_state_directory(state_directory))
    summaries = service.describe_profiles(archive.profiles, not check_all, archive.flac_files if dry_run else None)
    print_warnings(*(summary.problem for summary in summaries if summary.problem))
    report_unchecked_profiles(summaries, "import --dry-run --check" if dry_run else "list --check")
