"""`edgeverify history`."""

from datetime import date, datetime, time, timedelta
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from edgeverify.cli import options
from edgeverify.cli.services import open_door_state
from edgeverify.cli.views.door import format_score, format_speaker
from edgeverify.cli.views.report import print_warnings
from edgeverify.cli.views.tables import print_table
from edgeverify.common.errors import EdgeVerifyError
from edgeverify.common.text import escape_control_characters, normalize_name
from edgeverify.schema.history import HistoryEntry
from edgeverify.storage.history_files import read_history

_DAYS_AGO = {"today": 0, "yesterday": 1}
_TIME_FORMATS = 'today, yesterday, 2030-06-01 or "2030-06-01 14:30"'


def run_command(
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="Only the entries in which this profile was claimed.")
    ] = None,
    since: Annotated[str | None, typer.Option(metavar="TIME", help=f"From this time: {_TIME_FORMATS}.")] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Up to this time, or through this day.")] = None,
    as_json: options.JsonOption = False,
    state_directory: options.StateOption = None,
) -> None:
    """Show each time that the door opened or refused, oldest first. The daemon need not be running."""
    claimed_name = None if name is None else normalize_name(name).casefold()
    start_time = None if since is None else _parse_time("--since", since, time.min)
    end_time = None if until is None else _parse_time("--until", until, time.max)
    if start_time and end_time and start_time > end_time:
        raise EdgeVerifyError(f"--since {since} is after --until {until}: swap them")
    with open_door_state(state_directory) as door:
        history = read_history(door) if isinstance(door, Path) else door.get_history()
    if history.skipped_line_count:
        print_warnings(f"skipped {history.skipped_line_count} unreadable line(s) of the history")
    entries = [
        entry
        for entry in history.entries
        if claimed_name in (None, (entry.claimed or "").casefold())
        and (start_time or entry.time) <= entry.time <= (end_time or entry.time)
    ]
    if as_json:
        print(msgspec.json.encode(list(map(_convert_to_json_fields, entries))).decode())
    elif entries:
        header = ["TIME", "WHO", "OUTCOME", "REASON", "SCORE", "SNR", "ADVICE"]
        print_table([header, *map(_format_row, entries)], right_aligned_columns=(5,))
        if not all(entry.clock_synchronized for entry in entries):
            print("? marks a time from an unsynchronized clock.")
    else:
        print("No entry matches." if history.entries else "The door has no history yet.")


def _parse_time(option: str, text: str, default_time: time) -> datetime:
    """Return `text` as an aware time. A day without a time of day gets `default_time`."""
    text = text.strip()
    if text.lower() in _DAYS_AGO:
        text = str(date.today() - timedelta(days=_DAYS_AGO[text.lower()]))
    try:
        parsed_time = datetime.fromisoformat(text)
        is_whole_day = len(text) <= len("2030-06-01")
        return (datetime.combine(parsed_time, default_time) if is_whole_day else parsed_time).astimezone()
    except (ValueError, OverflowError):
        raise EdgeVerifyError(f"{option} {text!r} is not a time: write {_TIME_FORMATS}") from None


def _convert_to_json_fields(entry: HistoryEntry) -> dict[str, object]:
    fields = msgspec.structs.asdict(entry)
    del fields["format"]
    return fields | {"advice": entry.advice}


def _format_row(entry: HistoryEntry) -> list[str]:
    return [
        entry.time.astimezone().isoformat(" ")[:19] + ("" if entry.clock_synchronized else "?"),
        format_speaker(entry),
        entry.outcome,
        escape_control_characters(entry.reason),
        format_score(entry),
        "-" if entry.snr_db is None else f"{entry.snr_db:.0f} dB",
        entry.advice,
    ]
