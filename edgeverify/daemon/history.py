"""Converts the door's events to history entries."""

from datetime import datetime

from edgeverify.door.messages import DoorEvent
from edgeverify.hardware.clock import get_trusted_time
from edgeverify.schema.history import HistoryEntry


def create_history_entry(event: DoorEvent) -> HistoryEntry | None:
    """Return the entry for `event` at the current time, or None unless the door opened or refused."""
    if event.event not in ("opened", "refused"):
        return None
    is_opened = event.event == "opened"
    return HistoryEntry(
        time=datetime.now().astimezone().replace(microsecond=0),
        clock_synchronized=get_trusted_time() is not None,
        outcome="opened" if is_opened else "refused",
        reason=event.reason or "",
        name=event.name if is_opened or event.verified else None,
        claimed=event.name,
        score=event.score,
        threshold=event.threshold,
        snr_db=event.snr_db,
    )
