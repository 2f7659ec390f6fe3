"""The requests and responses of a `SpeakerService`. All are msgspec structs, so `ipc` can serialize them."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from edgeverify.schema.enrollment_events import EnrollmentSessionEvent
from edgeverify.schema.events import Decision, Event
from edgeverify.schema.modes import Mode
from edgeverify.schema.profiles import AccessLimits, ProfileInfo
from edgeverify.schema.takes import MAX_PHRASE_TAKES, MIN_TAKES, RECOMMENDED_PHRASE_TAKES

LIVE_TIMEOUT_SECONDS = 15.0  # the maximum duration of one verification at the microphone

OnExisting = Literal["refuse", "replace", "add"]


class EnrollmentRequest(Struct, frozen=True, forbid_unknown_fields=True):
    """Creates or updates the profile `name`."""

    name: str
    modes: tuple[Mode, ...] = ()  # to record at the microphone; empty selects those that the service requires
    on_existing: OnExisting = "refuse"  # applies to stored takes of the same mode
    limits: AccessLimits = AccessLimits()
    phrase_take_count: Annotated[int, Meta(ge=MIN_TAKES, le=MAX_PHRASE_TAKES)] = RECOMMENDED_PHRASE_TAKES


class EnrollmentResult(Struct, frozen=True, tag="enrolled"):
    """Sent after the profile is durably stored."""

    profile: ProfileInfo
    warnings: list[str]


class VerificationRequest(Struct, frozen=True, forbid_unknown_fields=True):
    """Verifies a recording or the microphone input."""

    mode: Mode | None = None  # None selects the service's default mode
    name: str | None = None  # None scores all profiles
    prompt: str | None = None  # the digits of a recorded challenge; a live challenge generates its own
    false_accept_rate: float | None = None  # None selects the calibration's default
    llr_only: bool = False
    is_monitoring: bool = False  # send `Progress` events, and share the microphone with a running door
    max_seconds: float | None = None  # stop after this duration of audio
    rejects_replays: bool = False  # check and extend the state directory's replay history


class VerificationReady(Struct, frozen=True, tag="ready"):
    """The first event of a verification. It is sent again whenever the door generates a new prompt."""

    mode: Mode
    names: list[str]  # the profiles being scored
    prompt: str | None
    problems: list[str]  # one message for each corrupt profile or replay history


VerificationEvent = VerificationReady | Event
EnrollmentEvent = EnrollmentSessionEvent | EnrollmentResult | Decision
