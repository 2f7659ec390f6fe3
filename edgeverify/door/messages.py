"""The inputs and actions of the door state machine. Every `until` is in monotonic seconds."""

from typing import Literal

from msgspec import Struct

from edgeverify.schema.events import Decision
from edgeverify.schema.modes import Mode
from edgeverify.schema.status import PauseSource


class Tick(Struct, frozen=True):
    """Triggers the deadline and lockout checks only."""


class ButtonPressed(Struct, frozen=True):
    """The button was pressed."""


class PlaybackFinished(Struct, frozen=True):
    """A `PlaySound` action completed or failed."""

    succeeded: bool = True


class ActionFailed(Struct, frozen=True):
    """A `SaveLockout` or `Unlock` action failed, and the actions after it were dropped."""


class AccessListChanged(Struct, frozen=True):
    """The profiles changed. `names` are now the ones that the door scores, including barred ones."""

    names: frozenset[str]


class RestrictionsChanged(Struct, frozen=True):
    """What prevents an accepted speaker from opening the door."""

    denial_reasons: dict[str, str] = {}  # by name, for each barred profile
    pause_sources: tuple[PauseSource, ...] = ()


class MicrophoneLeased(Struct, frozen=True):
    """A client has an exclusive lease on the microphone, expiring at `until`. A past `until` releases it."""

    until: float


class LockoutCleared(Struct, frozen=True):
    """Clears the failures of `name`, or of all profiles if it is None."""

    name: str | None = None


DoorInput = (
    Decision
    | Tick
    | ButtonPressed
    | PlaybackFinished
    | ActionFailed
    | AccessListChanged
    | RestrictionsChanged
    | MicrophoneLeased
    | LockoutCleared
)


class VerifierConfig(Struct, frozen=True):
    """The arguments of the verifier that the current state requires."""

    mode: Mode
    names: frozenset[str]
    false_accept_rate: float | None  # None selects the calibration's default
    prompt: str | None = None
    previous_scores: tuple[float, ...] = ()  # of this round's answers, while it has one name
    barred_names: frozenset[str] = frozenset()  # those of `names` that are scored only to be refused by name


class SaveLockout(Struct, frozen=True):
    """Persist the lockout snapshot and the replay history. On failure, the actions that follow must be dropped."""


Tone = Literal["ready", "opened", "refused", "locked-out"]


class PlaySound(Struct, frozen=True):
    """Play `tone`, then speak the digits of `prompt`, if any."""

    tone: Tone
    prompt: str | None = None


class Unlock(Struct, frozen=True):
    """Energize the strike until `until`, or send the smart lock's message before it."""

    until: float


DoorEventType = Literal[
    "started", "stopped", "fault", "recovered", "changed", "paused", "resumed",
    "woken", "challenged", "opened", "refused", "replay", "locked-out", "lockout-ended",
]  # fmt: skip


class DoorEvent(Struct, frozen=True, omit_defaults=True):
    """An entry for the event log and MQTT. The field names are public JSON keys."""

    event: DoorEventType
    name: str | None = None
    reason: str | None = None
    score: float | None = None
    llr: float | None = None
    speech_seconds: float | None = None
    prompt: str | None = None
    wait_seconds: int | None = None
    threshold: float | None = None
    snr_db: float | None = None
    verified: bool = False  # of a refusal: the speaker was accepted as `name`, at the rate that would unlock


DoorAction = SaveLockout | PlaySound | Unlock | DoorEvent
