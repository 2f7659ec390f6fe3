"""`edgeverify run`."""

from pathlib import Path
from typing import Annotated

import typer

from edgeverify.cli import options
from edgeverify.common.paths import get_state_directory
from edgeverify.common.text import escape_control_characters
from edgeverify.daemon.startup import run_daemon


def run_command(
    config_path: Annotated[Path, typer.Option("--config", metavar="FILE", help="The daemon's TOML configuration.")],
    state_directory: options.StateOption = None,
    runtime_directory: options.RuntimeOption = None,
    check_only: Annotated[
        bool, typer.Option("--check", help="Only test the configuration, model and profiles. Uses no hardware.")
    ] = False,
) -> None:
    """Run the door daemon until it is stopped. It logs one JSON line per event to standard output."""
    state_directory = get_state_directory(state_directory)
    if not check_only:
        run_daemon(config_path, state_directory, runtime_directory or state_directory)
        return

    from edgeverify.daemon.self_test import run_self_test  # loads numba, which must not delay `run_daemon`

    for line in run_self_test(config_path, state_directory):
        print(escape_control_characters(line))
    print("The self-test passed.")
