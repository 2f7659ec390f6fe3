"""The door's history: one entry for each time that it opened or refused."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from edgeverify.schema.events import NOISY_SNR_DB, Reason

# The reasons that only a door gives, and those for which it has more specific advice than `Reason.advice`.
_DOOR_ADVICE = {
    Reason.WRONG_VOICE: "right words, wrong voice: if it was them, stand as when enrolling, or run `enroll --add`",
    "locked-out": "too many failures: wait, or run `edgeverify lockout clear`",
    "paused": "the door was paused: run `edgeverify resume`, or release the pause input",
    "not-enrolled": "the profile lacks a mode that the door needs: run `edgeverify enroll NAME`",
    "nobody-enrolled": "no profile can open the door: see `edgeverify list`",
    "profiles-changed": "a profile changed during the attempt: try again",
    "lockout-cleared": "a lockout was cleared during the attempt: try again",
    "fault": "the disk, the loudspeaker or the smart lock failed: see `edgeverify status` and the event log",
}
_NOISE_SENSITIVE_REASONS = (Reason.WRONG_VOICE, Reason.UNKNOWN_VOICE, Reason.WRONG_WORDS)


class HistoryEntry(Struct, frozen=True, kw_only=True):
    """One result of the door. The field names are public JSON keys."""

    format: Literal[1] = 1
    time: Annotated[datetime, Meta(tz=True)]
    clock_synchronized: bool
    outcome: Literal["opened", "refused"]
    reason: str
    name: str | None  # the speaker, only if verified at the door's false-accept rate
    claimed: str | None  # the profile whose passphrase was said, or that scored best
    score: float | None = None
    threshold: float | None = None
    snr_db: float | None = None

    @property
    def advice(self) -> str:
        """A user-facing description of the cause and the fix; empty if the door opened."""
        if self.outcome == "opened":
            return ""
        advice = _DOOR_ADVICE.get(self.reason)
        if advice is None:
            try:
                advice = Reason(self.reason).advice
            except ValueError:  # written by a later release
                advice = "see the event log"
        is_noisy = self.reason in _NOISE_SENSITIVE_REASONS and self.snr_db is not None and self.snr_db < NOISY_SNR_DB
        return f"{advice}; noise may be the cause, so come closer" if is_noisy else advice


class History(Struct, frozen=True):
    """The stored entries, oldest first."""

    entries: list[HistoryEntry]
    skipped_line_count: int  # corrupt, or of an unknown format
