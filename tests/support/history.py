"""History entries for tests."""

from datetime import datetime

from edgeverify.schema.history import HistoryEntry


def create_entry(local_time="2030-06-01 12:00", **fields):
    """Return the refusal of an impostor who said ada's passphrase, with `fields` replaced."""
    defaults = {
        "clock_synchronized": True,
        "outcome": "refused",
        "reason": "wrong-voice",
        "name": None,
        "claimed": "ada",
    }
    return HistoryEntry(time=datetime.fromisoformat(local_time).astimezone(), **defaults | fields)
