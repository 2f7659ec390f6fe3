"""`edgeverify lockout`."""

from typing import Annotated, Literal

import typer

from edgeverify.cli import options
from edgeverify.cli.views.report import format_lockouts
from edgeverify.common.errors import EdgeVerifyError
from edgeverify.ipc.client import require_daemon


def run_command(
    action: Annotated[Literal["show", "clear"], typer.Argument(metavar="[show|clear]", show_default=False)] = "show",
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="The profile to clear. Default: all.")] = None,
    state_directory: options.StateOption = None,
) -> None:
    """Show each person's failure count and remaining lockout. `clear` resets both."""
    if action == "show" and name is not None:
        raise EdgeVerifyError("only `lockout clear` takes a name: omit it")
    daemon = require_daemon(state_directory)
    if action == "clear":
        daemon.clear_lockout(name)
    print("\n".join(format_lockouts(daemon.get_status())))
