"""`edgeverify export`."""

from pathlib import Path
from typing import Annotated

import typer

from edgeverify.cli import options
from edgeverify.cli.exit_codes import EXIT_FAILURE
from edgeverify.cli.services import open_store
from edgeverify.cli.views.report import print_warnings
from edgeverify.common.errors import EdgeVerifyError
from edgeverify.storage.archive import Archive, write_archive


def run_command(
    archive_path: Annotated[Path, typer.Argument(metavar="FILE", help="The zip archive to write.")],
    names: Annotated[list[str] | None, typer.Argument(metavar="NAME...", help="Default: all profiles.")] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Overwrite FILE.")] = False,
    state_directory: options.StateOption = None,
) -> None:
    """Write profiles and their audio to FILE. That audio can open the door, so keep the file secret.

    If a profile is corrupt, an existing FILE is kept (exit 2), and a new FILE gets the other profiles (exit 1).
    """
    is_overwriting = archive_path.exists()
    if is_overwriting and not (replace and archive_path.is_file()):
        raise EdgeVerifyError(f"{archive_path} exists: choose another name, or give --replace to overwrite a file")
    store = open_store(state_directory)
    archive, problems = Archive.from_store(store, names or store.list_names())
    if problems and is_overwriting:
        raise EdgeVerifyError(f"{archive_path} was not overwritten, because {'; '.join(problems)}")
    if problems and (names or not archive.profiles):
        raise EdgeVerifyError("; ".join(problems))
    if not archive.profiles:
        raise EdgeVerifyError(f"there is no profile to export in {store.directory}: enroll someone, or give --state")
    write_archive(archive_path, archive)
    exported_names = ", ".join(profile.name for profile in archive.profiles)
    print(f"Exported {exported_names}. Keep the file secret: it can open the door.")
    print_warnings(*(f"the archive is incomplete, because {problem}" for problem in problems))
    raise typer.Exit(EXIT_FAILURE if problems else 0)
