"""The entry point. Only the selected command's module is imported, which keeps the startup time low."""

import io
import sys
import traceback
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated, NamedTuple

import typer

from edgeverify.cli.exit_codes import EXIT_ERROR
from edgeverify.cli.hints import format_error
from edgeverify.common.errors import EdgeVerifyError


class Command(NamedTuple):
    module_name: str  # in `cli.commands`
    summary: str


COMMANDS = {
    "demo": Command("demo", "Verify synthetic voices, with the meter running."),
    "enroll": Command("enroll", "Enroll a person, at the microphone or from files."),
    "verify": Command("verify", "Accept or reject a voice."),
    "scan": Command("scan", "List every attempt in a long recording."),
    "meter": Command("meter", "Show the scores live."),
    "list": Command("list_", "List the enrolled profiles."),
    "remove": Command("remove", "Delete a profile and its audio."),
    "disable": Command("disable", "Stop accepting a person, but keep their profile."),
    "enable": Command("enable", "Accept a person again, or change their schedule."),
    "export": Command("export", "Write profiles to an archive."),
    "import": Command("import_", "Add the profiles in an archive."),
    "model": Command("model", "Install, list or remove pretrained second-pass models."),
    "run": Command("run", "Run the door daemon."),
    "status": Command("status", "Show the daemon's status."),
    "history": Command("history", "Show who came to the door, and why anyone was refused."),
    "pause": Command("pause", "Keep the door locked for everyone."),
    "resume": Command("resume", "End a pause."),
    "doctor": Command("doctor", "Check the microphone, loudspeaker, lock and model."),
    "relock": Command("relock", "Drive the lock's output to locked."),
    "lockout": Command("lockout", "Show or clear lockouts."),
    "wyoming": Command("wyoming", "Tell Home Assistant who spoke each voice command."),
    "train": Command("train", "Train a model on a directory of speech."),
    "calibrate": Command("calibrate", "Fit the calibration to your own recordings."),
    "eval": Command("evaluate", "Measure error rates on a trial set."),
    "bench": Command("bench", "Time the verifier on this machine."),
}


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command in `arguments` (default: `sys.argv[1:]`), then raise SystemExit with its exit code."""
    arguments = sys.argv[1:] if arguments is None else arguments
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Flush each line even to a pipe, and escape characters that the output encoding lacks.
        sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")
    try:
        _build_app(arguments[0] if arguments else None)(arguments, prog_name="edgeverify")
    except (EdgeVerifyError, OSError) as error:
        print(f"edgeverify: {format_error(error)}", file=sys.stderr, flush=True)
        sys.exit(EXIT_ERROR)
    except Exception:
        traceback.print_exc()
        sys.exit(EXIT_ERROR)  # Python's default code for an uncaught exception, 1, means a reject here


def _build_app(selected_name: str | None) -> typer.Typer:
    app = typer.Typer(
        help="A streaming speaker verifier and voice lock. Try `edgeverify demo`.",
        add_completion=False,
        no_args_is_help=True,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_declare_global_options)
    for name, command in COMMANDS.items():
        if name == selected_name:
            callback = import_module(f"edgeverify.cli.commands.{command.module_name}").run_command
        else:
            callback = _reject_unselected_command
        app.command(name, short_help=command.summary)(callback)
    return app


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print("edgeverify", version("edgeverify"))
        raise typer.Exit


def _declare_global_options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Each option is handled by its own callback."""


def _reject_unselected_command() -> None:
    raise EdgeVerifyError("the command must be the first argument: see `edgeverify --help`")
