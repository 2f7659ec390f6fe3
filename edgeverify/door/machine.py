"""The door state machine.

    listening -- passphrase --+                               +-> open ----+
                              +-> prompting -> answering -----+            +-> cooling-down -> listening or waiting
    waiting ---- button ------+       ^            |          +------------+
                                      +------------+ up to three challenges

In `phrase` mode without a button, an accepted passphrase goes directly to `open`. Every state except `listening` and
`waiting` has a deadline, and only `_open_door` emits `Unlock`.

A barred profile is scored like any other, so that its speaker is refused by name and causes no failure for a
similar voice. It has its own lockout, so that its voiceprint cannot be probed while it is barred.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from edgeverify.door.lockout import Lockout
from edgeverify.door.messages import (
    AccessListChanged,
    ActionFailed,
    ButtonPressed,
    DoorAction,
    DoorEvent,
    DoorEventType,
    DoorInput,
    LockoutCleared,
    MicrophoneLeased,
    PlaybackFinished,
    PlaySound,
    RestrictionsChanged,
    SaveLockout,
    Tone,
    Unlock,
    VerifierConfig,
)
from edgeverify.schema.events import NO_SCORE, Decision, Reason
from edgeverify.schema.modes import MODE_CONFIGS, Mode
from edgeverify.schema.prompts import ANSWER_TIMEOUT_SECONDS, CHALLENGES_PER_ROUND
from edgeverify.schema.status import DoorState

PROMPTING_TIMEOUT_SECONDS = 20.0
ANSWERING_TIMEOUT_SECONDS = ANSWER_TIMEOUT_SECONDS + 2.0  # the verifier times out first, unless the audio stalls
COOL_DOWN_SECONDS = 2.0
WAKE_MODE: Mode = "phrase"  # what an idle door without a button verifies

# The rejects of speech that was attributed to one profile, the decision's `candidate`.
_SPEAKER_REJECTS = (Reason.WRONG_VOICE, Reason.UNKNOWN_VOICE, Reason.REPLAY)


@dataclass(frozen=True)
class DoorPolicy:
    """The part of the configuration that the state machine depends on."""

    mode: Mode
    has_button: bool
    false_accept_rate: float | None  # of the decision that unlocks; None selects the calibration's default
    passphrase_false_accept_rate: float  # of a passphrase that only starts a challenge
    unlock_seconds: float

    @property
    def requires_prompt(self) -> bool:
        """Whether the door unlocks only for the answer to a prompt."""
        return MODE_CONFIGS[self.mode].requires_prompt

    @property
    def required_modes(self) -> tuple[Mode, ...]:
        """The modes that a profile must be enrolled in to open this door, in order of use."""
        return (WAKE_MODE, self.mode) if self.requires_prompt and not self.has_button else (self.mode,)

    def get_false_accept_rate(self, mode: Mode) -> float | None:
        """Return the false-accept rate at which this door verifies speech in `mode`."""
        starts_challenge = self.requires_prompt and MODE_CONFIGS[mode].uses_passphrase
        return self.passphrase_false_accept_rate if starts_challenge else self.false_accept_rate


@dataclass(frozen=True)
class _Attempt:
    """An attempt in progress. A failure is already recorded for each of `verifier_config.names`."""

    verifier_config: VerifierConfig
    number: int  # within the round, from 1


class DoorStateMachine:
    """Maps inputs to actions. `generate_prompt` returns the digits of each new challenge."""

    def __init__(self, policy: DoorPolicy, lockout: Lockout, generate_prompt: Callable[[], str]) -> None:
        self.policy = policy
        self.lockout = lockout
        self.names: frozenset[str] = frozenset()  # including barred profiles
        self.restrictions = RestrictionsChanged()
        self.locked_out_names: frozenset[str] = frozenset()
        self.state: DoorState
        # Compared by identity: a new object requires a new verifier. None suspends verification.
        self.verifier_config: VerifierConfig | None
        self._generate_prompt = generate_prompt
        self._attempt: _Attempt | None = None
        self._admitted_name: str | None = None
        self._saved_failure_counts: dict[str, int] = {}
        self._enter_idle_state()

    @property
    def is_idle(self) -> bool:
        return self.state in ("listening", "waiting")

    @property
    def is_paused(self) -> bool:
        return bool(self.restrictions.pause_sources)

    @property
    def authorized_names(self) -> frozenset[str]:
        """The profiles that are not barred."""
        return self.names.difference(self.restrictions.denial_reasons)

    @property
    def prompt(self) -> str | None:
        """The digits of the challenge in progress."""
        return self._attempt.verifier_config.prompt if self._attempt else None

    def handle_input(self, event: DoorInput, now: float) -> list[DoorAction]:
        """Apply `event` at `now`, in monotonic seconds, and return the actions to execute in order."""
        # The deadline is checked first, so that a delayed decision cannot unlock.
        is_overdue = now >= self._deadline
        actions = self._handle_timeout(now) if is_overdue else []
        if not (is_overdue and isinstance(event, Decision | PlaybackFinished)):
            actions += self._dispatch_input(event, now)
        return actions if self._attempt else actions + self._update_lockouts(now)

    def _dispatch_input(self, event: DoorInput, now: float) -> list[DoorAction]:
        attempt = self._attempt
        match event:
            case Decision() if self.state == "listening":
                return self._report_replay(event) + self._handle_passphrase(event, now)
            case Decision() if self.state == "answering" and attempt:
                return self._report_replay(event) + self._handle_answer(event, attempt, now)
            case ButtonPressed() if self.state == "waiting":
                return self._refuse_entry("paused", now) if self.is_paused else self._start_attempt(self.names, 1, now)
            case PlaybackFinished(succeeded=True) if self.state == "prompting" and attempt:
                self._enter_state("answering", now + ANSWERING_TIMEOUT_SECONDS, attempt, attempt.verifier_config)
            case PlaybackFinished(succeeded=False) | ActionFailed() if self.state == "prompting" and attempt:
                self.lockout.revert_failure(attempt.verifier_config.names)  # no answer was verified
                return self._refuse_entry("fault", now)
            case ActionFailed() if self.state == "open":
                return self._refuse_entry("fault", now, self._admitted_name)
            case RestrictionsChanged():
                return self._apply_restrictions(event, now)
            case AccessListChanged(names):
                self.names = names
                if attempt:
                    return self._refuse_entry("profiles-changed", now)
                if self.is_idle:
                    self._enter_idle_state()
            case MicrophoneLeased(until) if self.is_idle or self.state in ("cooling-down", "borrowed"):
                self._enter_state("borrowed", until)
            case LockoutCleared(name):
                abort_actions = self._refuse_entry("lockout-cleared", now) if attempt else []
                self.lockout.clear_failures(name)
                return [*abort_actions, self._request_save(now)]
        return []

    def _apply_restrictions(self, restrictions: RestrictionsChanged, now: float) -> list[DoorAction]:
        """Only a pause ends an attempt. A profile that becomes barred during one is refused by `_open_door`."""
        previous = self.restrictions
        self.restrictions = restrictions
        if self.is_idle and restrictions.denial_reasons.keys() != previous.denial_reasons.keys():
            self._enter_idle_state()
        if restrictions.pause_sources == previous.pause_sources:
            return []
        if not self.is_paused:
            return [DoorEvent("resumed")]
        abort_actions = self._refuse_entry("paused", now) if self._attempt else []
        return [DoorEvent("paused", reason=", ".join(restrictions.pause_sources)), *abort_actions]

    def _report_replay(self, decision: Decision) -> list[DoorAction]:
        """Return a `replay` event, which precedes the refusal and is also raised during a lockout."""
        return [_create_decision_event("replay", decision)] if decision.reason == Reason.REPLAY else []

    def _handle_passphrase(self, decision: Decision, now: float) -> list[DoorAction]:
        name = decision.name or decision.candidate
        if name not in self.names:
            return []
        if decision.is_masked_by_noise:
            return [replace(_create_decision_event("refused", decision), reason=Reason.TOO_NOISY)]
        if decision.reason not in (Reason.MATCH, Reason.WRONG_VOICE, Reason.REPLAY):
            return []
        if name not in self.authorized_names:
            # A barred profile must not absorb an impostor's failures against one with the same passphrase.
            other_names = [other for other in decision.text_matches if other in self.authorized_names]
            if other_names and not self.lockout.get_wait_seconds(other_names[0], now):
                self.lockout.record_failure(other_names[:1], now)
        if self.lockout.get_wait_seconds(name, now):
            # Announced for any speaker: otherwise it would be an oracle for testing voices with no failure recorded.
            return self._refuse_entry("locked-out", now, name, "locked-out")
        if not decision.accepted:
            # No tone: it would confirm to an impostor that the passphrase text is correct.
            self.lockout.record_failure([name], now)
            return [_create_decision_event("refused", decision)]
        if MODE_CONFIGS[self.policy.mode].uses_passphrase:
            return self._open_door(decision, now)
        if denial_actions := self._deny_access(decision, now, is_verified=False):
            return denial_actions
        return [_create_decision_event("woken", decision), *self._start_attempt(frozenset([name]), 1, now)]

    def _start_attempt(
        self, names: frozenset[str], number: int, now: float, previous_scores: tuple[float, ...] = ()
    ) -> list[DoorAction]:
        """Record and save a failure before the attempt starts, so that cutting the power cannot discard it."""
        # The backoff applies only between rounds. The daily limit also ends a round in progress.
        is_blocked = self.lockout.get_wait_seconds if number == 1 else self.lockout.is_limit_reached
        eligible_names = frozenset(name for name in names if not is_blocked(name, now))
        if not names:
            return self._refuse_entry("nobody-enrolled", now)
        claimed_names = names & self.authorized_names or names
        if claimed_names.isdisjoint(eligible_names):
            return self._refuse_entry("locked-out", now, _get_single_name(claimed_names), "locked-out")
        prompt = self._generate_prompt() if self.policy.requires_prompt else None
        barred_names = eligible_names - self.authorized_names
        verifier_config = VerifierConfig(
            self.policy.mode, eligible_names, self.policy.false_accept_rate, prompt, previous_scores, barred_names
        )
        self.lockout.record_failure(eligible_names, now)
        self._enter_state("prompting", now + PROMPTING_TIMEOUT_SECONDS, _Attempt(verifier_config, number))
        tone: Tone = "ready" if number == 1 else "refused"
        return [
            self._request_save(now),
            DoorEvent("challenged", _get_single_name(eligible_names), prompt=prompt),
            PlaySound(tone, prompt),
        ]

    def _handle_answer(self, decision: Decision, attempt: _Attempt, now: float) -> list[DoorAction]:
        names = attempt.verifier_config.names
        is_challenge = attempt.verifier_config.prompt is not None
        if decision.accepted and decision.name in names:
            self.lockout.revert_failure(names)
            return self._open_door(decision, now)
        if decision.reason == Reason.TOO_NOISY and not is_challenge:
            # A noisy challenge stays a failure: otherwise noise could skip prompts until one matched a recording.
            self.lockout.revert_failure(names)
        elif decision.reason in _SPEAKER_REJECTS and decision.candidate in names:
            self.lockout.revert_failure(names - self._select_failed_names(decision, names, now))
        event = _create_decision_event("refused", decision, _get_single_name(names))
        if is_challenge and decision.speech_seconds > 0 and attempt.number < CHALLENGES_PER_ROUND:
            if decision.candidate in self.authorized_names:
                names &= self.authorized_names  # so that a barred profile does not prevent scores from adding up
            # Only the prompted digits add evidence, so that no recording of the target lowers the next threshold.
            score = decision.score if decision.reason == Reason.WRONG_VOICE else NO_SCORE
            scores = (*attempt.verifier_config.previous_scores, score) if len(names) == 1 else ()
            return [event, *self._start_attempt(names, attempt.number + 1, now, scores)]
        self._start_cool_down(now)
        are_all_locked_out = all(self.lockout.get_wait_seconds(name, now) for name in names)
        return [event, PlaySound("locked-out" if are_all_locked_out else "refused")]

    def _select_failed_names(self, reject: Decision, names: frozenset[str], now: float) -> set[str | None]:
        """Return those of `names` that keep the failure of `reject`: the best-scoring profile, and an authorized one.

        If a barred profile alone kept it, each barred profile would give an impostor more attempts per day.
        """
        authorized_names = sorted(
            names & self.authorized_names, key=lambda name: (self.lockout.count_failures(name, now), name)
        )
        preferred_names = (reject.candidate, *reject.text_matches, *authorized_names)
        return {reject.candidate, next((name for name in preferred_names if name in authorized_names), None)}

    def _open_door(self, decision: Decision, now: float) -> list[DoorAction]:
        if denial_actions := self._deny_access(decision, now, is_verified=True):
            return denial_actions
        until = now + self.policy.unlock_seconds
        self._admitted_name = decision.name
        self._enter_state("open", until)
        # `SaveLockout` precedes `Unlock`, so the door stays locked while failures cannot be persisted.
        return [self._request_save(now), Unlock(until), _create_decision_event("opened", decision), PlaySound("opened")]

    def _deny_access(self, accept: Decision, now: float, is_verified: bool) -> list[DoorAction]:
        """Refuse `accept` if its profile is barred or the door is paused. Otherwise return no action."""
        reason = self.restrictions.denial_reasons.get(accept.name or "", "paused" if self.is_paused else None)
        if reason is None:
            return []
        self._start_cool_down(now)
        event = replace(_create_decision_event("refused", accept), reason=reason, verified=is_verified)
        return [event, PlaySound("refused")]

    def _refuse_entry(
        self, reason: str, now: float, name: str | None = None, tone: Tone = "refused"
    ) -> list[DoorAction]:
        if self._attempt:
            name = name or _get_single_name(self._attempt.verifier_config.names)
        self._start_cool_down(now)
        return [DoorEvent("refused", name, reason), PlaySound(tone)]

    def _handle_timeout(self, now: float) -> list[DoorAction]:
        if self._attempt:
            return self._refuse_entry(Reason.EXPIRED, now)
        if self.state == "open":
            self._start_cool_down(now)
        else:
            self._enter_idle_state()
        return []

    def _update_lockouts(self, now: float) -> list[DoorAction]:
        """Return an event for each lockout that started or ended, and `SaveLockout` if the lockout state changed."""
        wait_seconds = {name: math.ceil(self.lockout.get_wait_seconds(name, now)) for name in self.names}
        locked_out_names = frozenset(name for name, seconds in wait_seconds.items() if seconds)
        started_names = locked_out_names - self.locked_out_names
        ended_names = (self.locked_out_names - locked_out_names) & self.names
        actions: list[DoorAction] = [
            *(DoorEvent("locked-out", name, wait_seconds=wait_seconds[name]) for name in sorted(started_names)),
            *(DoorEvent("lockout-ended", name) for name in sorted(ended_names)),
        ]
        self.locked_out_names = locked_out_names
        if actions or self._count_failures(now) != self._saved_failure_counts:
            actions.append(self._request_save(now))
        return actions

    def _request_save(self, now: float) -> SaveLockout:
        self._saved_failure_counts = self._count_failures(now)
        return SaveLockout()

    def _count_failures(self, now: float) -> dict[str, int]:
        return {name: len(failures) for name, failures in self.lockout.create_snapshot(now).failures.items()}

    def _enter_idle_state(self) -> None:
        if self.policy.has_button:
            self._enter_state("waiting", math.inf)
            return
        rate = self.policy.get_false_accept_rate(WAKE_MODE)
        config = VerifierConfig(WAKE_MODE, self.names, rate, barred_names=self.names - self.authorized_names)
        self._enter_state("listening", math.inf, verifier_config=config if self.names else None)

    def _start_cool_down(self, now: float) -> None:
        self._enter_state("cooling-down", now + COOL_DOWN_SECONDS)

    def _enter_state(
        self,
        state: DoorState,
        deadline: float,
        attempt: _Attempt | None = None,
        verifier_config: VerifierConfig | None = None,
    ) -> None:
        self.state = state
        self.verifier_config = verifier_config
        self._deadline = deadline
        self._attempt = attempt


def _get_single_name(names: frozenset[str]) -> str | None:
    """Return the only element of `names`, or None if it does not have exactly one."""
    return next(iter(names)) if len(names) == 1 else None


def _create_decision_event(event_type: DoorEventType, decision: Decision, name: str | None = None) -> DoorEvent:
    return DoorEvent(
        event_type,
        name=decision.name or name or decision.candidate,
        reason=decision.reason,
        score=None if decision.score == NO_SCORE else round(decision.score, 2),
        llr=round(decision.llr, 3),
        speech_seconds=round(decision.speech_seconds, 2),
        threshold=None if decision.threshold is None else round(decision.threshold, 2),
        snr_db=decision.snr_db,
    )
