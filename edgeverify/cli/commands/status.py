"""`edgeverify status`."""

from datetime import timedelta

import msgspec
import typer

from edgeverify.cli import options
from edgeverify.cli.exit_codes import EXIT_FAILURE
from edgeverify.cli.views.door import format_pause
from edgeverify.cli.views.report import format_lockouts
from edgeverify.common.text import escape_control_characters
from edgeverify.hardware.pin_config import DRY_RUN
from edgeverify.ipc.client import require_daemon


def run_command(state_directory: options.StateOption = None, as_json: options.JsonOption = False) -> None:
    """Show the daemon's status. Exits 0 without faults, 1 with a fault, and 2 if no daemon responds."""
    status = require_daemon(state_directory).get_status()
    if as_json:
        print(msgspec.json.encode(status).decode())
    else:
        rows = [
            ("door", f"{status.state}, in {status.mode} mode, up {timedelta(seconds=status.uptime_seconds)}"),
            *([("PAUSED", format_pause(status.pause_sources))] if status.paused else []),
            ("lock", "a dry run: no pin is driven" if status.lock_line == DRY_RUN else status.lock_line),
            ("microphone", f"{status.microphone}, {status.discontinuity_count} gaps"),
            ("model", status.model),
            *([("mqtt", status.mqtt)] if status.mqtt else []),
            *(("person", line) for line in format_lockouts(status)),
            *(("FAULT", fault) for fault in status.faults),
        ]
        for label, text in rows:
            print(f"{label:<11}{escape_control_characters(text)}")
    raise typer.Exit(EXIT_FAILURE if status.faults else 0)
