"""The events of a `Verifier`. Each `seconds` field is the audio time since the verifier's first sample."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Literal

from msgspec import Struct

DEFAULT_FALSE_ACCEPT_RATE = 0.001
NOISY_SNR_DB = 10.0  # below this, noise is a likely cause of a target's reject
NO_SCORE = -1000.0  # the score of an attempt that had no hypothesis eligible for acceptance


class Reason(StrEnum):
    """The cause of a `Decision`."""

    MATCH = "match"
    NO_SPEECH = "no-speech"
    TOO_SHORT = "too-short"
    TOO_NOISY = "too-noisy"
    REPEATING = "repeating"
    UNKNOWN_VOICE = "unknown-voice"
    WRONG_VOICE = "wrong-voice"
    WRONG_WORDS = "wrong-words"
    EXTRA_DIGITS = "extra-digits"
    REPLAY = "replay"
    EXPIRED = "expired"
    INTERRUPTED = "interrupted"
    DISABLED = "disabled"
    OUTSIDE_SCHEDULE = "outside-schedule"
    CLOCK_NOT_SET = "clock-not-set"

    @property
    def advice(self) -> str:
        """A user-facing description of the cause and the fix."""
        return _ADVICE[self]


_ADVICE = {
    Reason.MATCH: "the voice matches",
    Reason.NO_SPEECH: "no speech was heard: speak up, or check the microphone",
    Reason.TOO_SHORT: "too little speech: keep talking for about three seconds",
    Reason.TOO_NOISY: "too noisy to tell: come closer, or wait for quiet",
    Reason.REPEATING: "the audio repeats itself: check the microphone and its driver",
    Reason.UNKNOWN_VOICE: "the voice is not close enough to an enrolled one: speak for longer, or enrol here",
    Reason.WRONG_VOICE: "right words, wrong voice: stand and speak as you did when you enrolled",
    Reason.WRONG_WORDS: "wrong words: say exactly the passphrase or the digits asked for",
    Reason.EXTRA_DIGITS: "extra digits were heard: say only the five asked for",
    Reason.REPLAY: "this is a recording of speech that was heard before: speak in person",
    Reason.EXPIRED: "the challenge expired: ask for a new one and answer at once",
    Reason.INTERRUPTED: "the audio had a gap: try again",
    Reason.DISABLED: "the profile is disabled, past its date or removed: see `edgeverify list`",
    Reason.OUTSIDE_SCHEDULE: "outside the profile's schedule: see `edgeverify list`, or give `enable` a new --schedule",
    Reason.CLOCK_NOT_SET: "a schedule or a last day needs a synchronized clock: check the network and `timedatectl`",
}


class Started(Struct, frozen=True, tag="started"):
    """A speech onset started an attempt."""

    seconds: float


class Progress(Struct, frozen=True, tag="progress"):
    """The state after each 40 ms step. Sent only by a verifier created with `progress=True`."""

    seconds: float
    level_dbfs: float
    speech: bool
    accept_at: float  # the accept threshold for `score`
    reject_at: float  # the early-rejection threshold for `score`
    speech_seconds: float = 0.0  # in this attempt
    candidate: str | None = None  # the best-scoring profile so far; None outside an attempt
    frame_llrs: tuple[float, ...] = ()  # the candidate's LLR for each speech hop of this step
    llr: float = 0.0  # the prefix average of the candidate's frame LLRs
    score: float | None = None  # the fused score; None before the first hypothesis
    first_pass_score: float | None = None  # the candidate's latest first-pass speaker LLR; None without a second pass


class Decision(Struct, frozen=True, tag="decision"):
    """The result of an attempt."""

    decision: Literal["accept", "reject"]
    reason: Reason
    seconds: float
    name: str | None = None  # the accepted profile
    candidate: str | None = None  # the best-scoring profile; with `wrong-voice`, the one whose text matched
    score: float = NO_SCORE  # calibrated log-likelihood ratio, in nats
    llr: float = 0.0  # prefix-average frame LLR of the candidate
    speech_seconds: float = 0.0
    threshold: float | None = None  # the score that an accept required
    snr_db: float | None = None  # of the scored speech; None if there was none
    is_masked_by_noise: bool = False  # a reject of speech that was probably the candidate's text, in noise
    text_matches: tuple[str, ...] = ()  # with `wrong-voice`, each profile whose text matched, best first

    @property
    def accepted(self) -> bool:
        return self.decision == "accept"


Event = Started | Progress | Decision

# After one of these rejects, live verification stops, so that an impostor gets one attempt per request.
_TERMINAL_REASONS = (
    Reason.UNKNOWN_VOICE,
    Reason.WRONG_VOICE,
    Reason.DISABLED,
    Reason.OUTSIDE_SCHEDULE,
    Reason.CLOCK_NOT_SET,
)


def select_final_decision(events: Iterable[object], is_live: bool = False, default: Decision | None = None) -> Decision:
    """Return the first accept or replay in `events`, else the reject with the highest (`score`, `speech_seconds`).

    If `is_live`, the first reject of the speaker's identity is also final. `events` is consumed only up to a final
    decision. If it contains no decision, return `default`, or raise ValueError if `default` is None.
    """
    rejects = []
    for event in events:
        if isinstance(event, Decision):
            if event.accepted or event.reason is Reason.REPLAY or (is_live and event.reason in _TERMINAL_REASONS):
                return event
            rejects.append(event)
    decision = max(rejects, key=lambda reject: (reject.score, reject.speech_seconds), default=default)
    if decision is None:
        raise ValueError("events contains no Decision and default is None")
    return decision
