"""One-line text for the door's state, its pause and its history entries."""

from collections.abc import Sequence

from edgeverify.cli.views.report import format_prompt
from edgeverify.common.text import escape_control_characters
from edgeverify.schema.history import HistoryEntry
from edgeverify.schema.monitor import DoorSnapshot
from edgeverify.schema.status import DoorState, PauseSource

_PAUSE_DESCRIPTIONS: dict[PauseSource, str] = {
    "request": "until `edgeverify resume`",
    "input": "while the pause input is active",
}
_STATE_DESCRIPTIONS: dict[DoorState, str] = {
    "waiting": "Press the button.",
    "open": "",
    "cooling-down": "",
    "borrowed": "Another command has the microphone.",
}


def format_pause(sources: Sequence[PauseSource]) -> str:
    """Return how long the pause with `sources` lasts."""
    return f"the door stays locked {', and '.join(_PAUSE_DESCRIPTIONS[source] for source in sources)}"


def format_door_state(door: DoorSnapshot) -> str:
    """Return the door's state, and what it expects of a visitor."""
    instruction = _STATE_DESCRIPTIONS.get(door.state, format_prompt(door.mode, door.prompt))
    return f"Door {door.state}{', PAUSED' if door.is_paused else ''}. {instruction}".rstrip()


def format_speaker(entry: HistoryEntry) -> str:
    """Return the speaker's name only if it was verified, so that an impostor never reads as the person claimed."""
    if entry.name or not entry.claimed:
        return escape_control_characters(entry.name or "someone")
    return f"someone claiming {escape_control_characters(entry.claimed)}"


def format_score(entry: HistoryEntry) -> str:
    """Return the score and the threshold, or "-" if the attempt has no score."""
    if entry.score is None or entry.threshold is None:
        return "-"
    return f"{entry.score:+.1f} {'>=' if entry.score >= entry.threshold else '<'} {entry.threshold:+.1f}"


def format_entry_outcome(entry: HistoryEntry) -> str:
    """Return "OPENED <speaker>" or "REFUSED <reason> (<speaker>)"."""
    speaker = format_speaker(entry)
    return f"OPENED {speaker}" if entry.outcome == "opened" else f"REFUSED {entry.reason} ({speaker})"


def format_verdict(entry: HistoryEntry) -> str:
    """Return the outcome, the score if there is one, and the advice for a refusal."""
    score = "" if entry.score is None else f", evidence {format_score(entry)}"
    return f"{format_entry_outcome(entry)}{score}" + (entry.advice and f": {entry.advice}")
