from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgeverify.common.errors import EdgeVerifyError
from edgeverify.schema.schedule import is_within_schedule, normalize_window

MONDAY = datetime(2030, 6, 3)
DAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")


@pytest.mark.parametrize(
    ("text", "expected_window"),
    [
        ("mon-fri 09:00-12:00", "mon-fri 09:00-12:00"),
        (" Monday - FRIDAY\N{NO-BREAK SPACE}9:00 \N{EN DASH} 12:00 ", "mon-fri 09:00-12:00"),
        ("tues, thurs,sat-sun 22:00-2:00", "tue,thu,sat-sun 22:00-02:00"),
        ("daily 0:00-24:00", "mon-sun 00:00-24:00"),
    ],
)
def test_window_is_normalized(text, expected_window):
    assert normalize_window(text) == expected_window


@pytest.mark.parametrize(
    "text",
    [
        "",
        "mon",
        "09:00-12:00",
        "t 09:00-12:00",
        "month 09:00-12:00",
        "mon 9-12",
        "mon 9:00am-5:00pm",
        "mon 09:00-09:00",
        "mon 24:00-02:00",
        "mon 09:00-24:01",
        "mon 09:60-12:00",
        "mon 09:00-12:00 tue 09:00-12:00",
    ],
)
def test_invalid_window_is_rejected(text):
    with pytest.raises(EdgeVerifyError, match="window"):
        normalize_window(text)


@given(st.integers(0, 6), st.integers(1, 7), st.integers(0, 47), st.integers(1, 47))
def test_window_covers_its_duration_from_each_start_day(first_day, day_count, start_index, duration):
    """Times are in half hours."""
    half_hour = timedelta(minutes=30)
    times = "-".join(f"{MONDAY + index * half_hour:%H:%M}" for index in (start_index, start_index + duration))
    window = normalize_window(f"{DAYS[first_day]}-{DAYS[(first_day + day_count - 1) % 7]} {times}")
    expected_indices = {
        ((first_day + day) * 48 + start_index + offset) % (7 * 48)
        for day in range(day_count)
        for offset in range(duration)
    }
    for delay in timedelta(0), half_hour - timedelta(microseconds=1):
        indices = {index for index in range(7 * 48) if is_within_schedule([window], MONDAY + index * half_hour + delay)}
        assert indices == expected_indices


@pytest.mark.parametrize(
    ("window", "saturday", "expected_hours"),
    [
        ("sat 22:00-06:00", datetime(2030, 3, 30, tzinfo=UTC), 7),
        ("sat 22:00-06:00", datetime(2030, 10, 26, tzinfo=UTC), 9),
        ("sun 00:00-24:00", datetime(2030, 10, 26, tzinfo=UTC), 25),
        ("sun 02:00-03:00", datetime(2030, 3, 30, tzinfo=UTC), 0),
    ],
)
def test_window_follows_wall_clock_across_daylight_saving_change(window, saturday, expected_hours):
    times = [(saturday + timedelta(hours=hour)).astimezone(ZoneInfo("Europe/Berlin")) for hour in range(72)]
    assert sum(is_within_schedule([window], time) for time in times) == expected_hours
