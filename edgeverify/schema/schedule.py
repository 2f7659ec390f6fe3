"""Weekly access windows, such as `mon-fri 09:00-12:00`.

A window is compared with the local wall-clock time, so it follows daylight-saving changes. One that ends before it
starts continues into the next day, and belongs to the day on which it starts.
"""

import re
from collections.abc import Iterable
from datetime import datetime
from typing import Annotated

from msgspec import Meta

from edgeverify.common.errors import EdgeVerifyError

MAX_WINDOWS = 50  # per profile

_DAY_NAMES = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DAY_ABBREVIATIONS = tuple(name[:3] for name in _DAY_NAMES)
_DAY_MINUTES = 24 * 60

_DAY_PATTERN = f"({'|'.join(_DAY_ABBREVIATIONS)})"
_DAY_RANGE_PATTERN = f"{_DAY_PATTERN}(-{_DAY_PATTERN})?"
_TIME_PATTERN = "([01][0-9]|2[0-3]):[0-5][0-9]"
_WINDOW_PATTERN = rf"\A{_DAY_RANGE_PATTERN}(,{_DAY_RANGE_PATTERN}){{0,6}} {_TIME_PATTERN}-({_TIME_PATTERN}|24:00)\Z"

Window = Annotated[str, Meta(pattern=_WINDOW_PATTERN)]  # as `normalize_window` returns it
Schedule = Annotated[tuple[Window, ...], Meta(min_length=1, max_length=MAX_WINDOWS)]


def normalize_window(text: str) -> Window:
    """Return `text` in the stored form. Raises EdgeVerifyError if it is not a valid window."""
    window = " ".join(text.lower().replace("\N{EN DASH}", "-").split())
    window = re.sub(r" ?([-,]) ?", r"\1", window)
    window = re.sub(r"\b(?=[0-9]:)", "0", window)
    window = re.sub("[a-z]+", lambda match: _abbreviate_day(match[0]), window)
    if not re.match(_WINDOW_PATTERN, window):
        raise EdgeVerifyError(
            f"{text[:80]!r} is not a weekly window: write days and 24-hour times, "
            'like "mon-fri 09:00-12:00", "sat,sun 22:00-02:00" or "daily 00:00-24:00"'
        )
    _, start_minute, end_minute = _parse_window(window)
    if start_minute == end_minute:
        raise EdgeVerifyError(f"the window {window!r} is empty: write 00:00-24:00 for a whole day")
    return window


def is_within_schedule(schedule: Iterable[Window], now: datetime) -> bool:
    """Return whether the local time `now` is in any window of `schedule`. Each window excludes its end."""
    week_minute = now.weekday() * _DAY_MINUTES + now.hour * 60 + now.minute
    for weekdays, start_minute, end_minute in map(_parse_window, schedule):
        duration_minutes = end_minute - start_minute + (_DAY_MINUTES if end_minute < start_minute else 0)
        for weekday in weekdays:
            if (week_minute - weekday * _DAY_MINUTES - start_minute) % (7 * _DAY_MINUTES) < duration_minutes:
                return True
    return False


def _abbreviate_day(word: str) -> str:
    if word == "daily":
        return "mon-sun"
    return word[:3] if any(name.startswith(word) for name in _DAY_NAMES) else word


def _parse_window(window: Window) -> tuple[list[int], int, int]:
    """Return the weekdays (Monday is 0), and the start and end in minutes since midnight."""
    day_ranges, time_range = window.split()
    weekdays: list[int] = []
    for day_range in day_ranges.split(","):
        first_day = _DAY_ABBREVIATIONS.index(day_range[:3])
        day_count = (_DAY_ABBREVIATIONS.index(day_range[-3:]) - first_day) % 7 + 1
        weekdays += [(first_day + offset) % 7 for offset in range(day_count)]
    start_minute, end_minute = (int(time[:2]) * 60 + int(time[3:]) for time in time_range.split("-"))
    return weekdays, start_minute, end_minute
