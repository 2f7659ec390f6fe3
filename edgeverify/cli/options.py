"""Arguments and options that several commands share."""

from collections.abc import Sequence
from datetime import date
from pathlib import Path
from typing import Annotated

import typer
from msgspec import UNSET

from edgeverify.common.errors import EdgeVerifyError
from edgeverify.common.paths import STATE_VARIABLE
from edgeverify.schema.modes import Mode
from edgeverify.schema.profiles import AccessLimits
from edgeverify.schema.requests import OnExisting
from edgeverify.schema.schedule import MAX_WINDOWS, Schedule, normalize_window

_NO_LAST_DAY = "forever"
_NO_SCHEDULE = "always"


def parse_access_limits(until: str | None, windows: Sequence[str] | None) -> AccessLimits:
    """Convert the values of --until and --schedule. Each is None if the option was not given."""
    return AccessLimits(
        UNSET if until is None else _parse_last_day(until), _parse_schedule(windows) if windows else UNSET
    )


def parse_on_existing(add: bool, replace: bool) -> OnExisting:
    """Convert the flags --add and --replace."""
    if add and replace:
        raise EdgeVerifyError("--add and --replace are mutually exclusive: give one")
    return "add" if add else "replace" if replace else "refuse"


def _parse_last_day(text: str) -> date | None:
    if text.strip().lower() == _NO_LAST_DAY:
        return None
    try:
        last_day = date.fromisoformat(text)
    except ValueError:
        raise EdgeVerifyError(
            f"--until {text!r} is not a date: write it like {date.today()}, or write {_NO_LAST_DAY}"
        ) from None
    if last_day < date.today():
        raise EdgeVerifyError(f"--until {last_day} has passed: give {date.today()} or later")
    return last_day


def _parse_schedule(windows: Sequence[str]) -> Schedule | None:
    if any(window.strip().lower() == _NO_SCHEDULE for window in windows):
        if len(windows) > 1:
            raise EdgeVerifyError(f"--schedule {_NO_SCHEDULE} removes the schedule: give no window with it")
        return None
    if len(windows) > MAX_WINDOWS:
        raise EdgeVerifyError(f"a schedule holds at most {MAX_WINDOWS} windows, not {len(windows)}: combine some")
    return tuple(dict.fromkeys(map(normalize_window, windows)))


NameArgument = Annotated[str, typer.Argument(metavar="NAME", help="The person's name, in any script.")]
RecordingArgument = Annotated[
    Path | None, typer.Argument(metavar="FILE", help="A recording, or - for a pipe. Default: the microphone.")
]

StateOption = Annotated[
    Path | None, typer.Option("--state", metavar="DIR", envvar=STATE_VARIABLE, help="The state directory.")
]
RuntimeOption = Annotated[
    Path | None,
    typer.Option(
        "--runtime", metavar="DIR", help="Holds the control socket and the lock's pin settings. Default: --state."
    ),
]
ModelOption = Annotated[
    str | None,
    typer.Option(
        "--model", metavar="MODEL", help="A name from `model list`, or a model directory. Default: the selected model."
    ),
]
ModeOption = Annotated[
    Mode | None,
    typer.Option(
        "--mode", help="Any speech, the passphrase, or five digits. Default: free, or a mode that the door uses."
    ),
]
NameOption = Annotated[str | None, typer.Option("--name", metavar="NAME", help="Verify against this profile only.")]
PromptOption = Annotated[
    str | None, typer.Option("--prompt", metavar="DIGITS", help="The challenge that the recording answers.")
]
LlrOnlyOption = Annotated[bool, typer.Option("--llr-only", help="Decide on the GMM-UBM's prefix average alone.")]
FalseAcceptRateOption = Annotated[
    float | None,
    typer.Option("--false-accept-rate", metavar="RATE", help="The fraction of impostor attempts that may be accepted."),
]
DeviceOption = Annotated[
    str | None, typer.Option("--device", metavar="NAME", help="The microphone, by a substring of its name.")
]
ChannelOption = Annotated[
    int | None,
    typer.Option("--channel", metavar="N", help="One channel, from 1. Default: a microphone's first, a file's mean."),
]
UntilOption = Annotated[
    str | None,
    typer.Option("--until", metavar="YYYY-MM-DD", help=f'The last day of access. "{_NO_LAST_DAY}" removes it.'),
]
ScheduleOption = Annotated[
    list[str] | None,
    typer.Option(
        "--schedule",
        metavar="WINDOW",
        help='A weekly access window in local time, such as "mon-fri 09:00-12:00". Repeat the option for more. '
        f'The windows replace the stored ones, and "{_NO_SCHEDULE}" removes them.',
    ),
]
CheckOption = Annotated[
    bool, typer.Option("--check", help="Run the enrollment checks on every unchecked profile, however many there are.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
