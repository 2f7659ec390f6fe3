"""Verification of an audio stream against the stored profiles."""

import math
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import datetime

from msgspec.structs import replace

from edgeverify.audio.stream import AudioStream, Discontinuity
from edgeverify.common.arrays import Floats
from edgeverify.common.constants import SAMPLE_RATE
from edgeverify.common.errors import (
    EdgeVerifyError,
    LivePromptError,
    NotEnrolledError,
    PromptNotApplicableError,
    PromptRequiredError,
)
from edgeverify.model.voiceprint import Voiceprint
from edgeverify.schema.events import Decision, Event, Reason
from edgeverify.schema.modes import DEFAULT_MODE, MODE_CONFIGS, Mode
from edgeverify.schema.prompts import new_prompt
from edgeverify.schema.requests import VerificationEvent, VerificationReady, VerificationRequest
from edgeverify.service.stored_replay_history import StoredReplayHistory
from edgeverify.service.voiceprint_cache import VoiceprintCache
from edgeverify.service.warm_up import compile_kernels
from edgeverify.verification.replay_history import ReplayDetector
from edgeverify.verification.verifier import Verifier

AudioStreamFactory = Callable[[], AbstractContextManager[AudioStream]]


@dataclass(frozen=True)
class _UtteranceRecorder:
    """A `ReplayDetector` that adds each utterance to `history`, and rejects none."""

    history: StoredReplayHistory

    def check_utterance(self, name: str, mode: Mode, samples: Floats, is_accepted: bool) -> bool:
        self.history.check_utterance(name, mode, samples, is_accepted)
        return False


class VerificationService:
    """Runs a `Verifier` on the profiles of `cache`. `get_local_time` returns None if the clock is not trusted."""

    def __init__(
        self, cache: VoiceprintCache, replay_history: StoredReplayHistory, get_local_time: Callable[[], datetime | None]
    ) -> None:
        self._replay_history = replay_history
        self._cache = cache
        self._get_local_time = get_local_time

    def verify_stream(
        self, request: VerificationRequest, open_stream: AudioStreamFactory, is_live: bool, is_trial: bool = False
    ) -> Generator[VerificationEvent, None, None]:
        """Yield `VerificationReady`, then the verifier's events. A prompted mode stops after its first decision.

        Args:
            request: The mode, the candidate profiles and the verifier's options.
            open_stream: Called once `request` is validated.
            is_live: Whether the stream is a microphone. If so, the service generates the prompt.
            is_trial: Whether this ends an enrollment. It is spoken aloud at the door, so the replay history stores it.
                It grants no access, so the profile's schedule does not apply.
        """
        mode = request.mode or DEFAULT_MODE
        prompt = _resolve_prompt(mode, request.prompt, is_live)
        voiceprints, problems = self._load_candidates(mode, request.name)
        replay_detector: ReplayDetector | None = None
        if request.rejects_replays or is_trial:
            self._replay_history.load_profiles([self._cache.store.read_profile(item.name) for item in voiceprints])
            problems = problems + self._replay_history.problems
            replay_detector = (
                self._replay_history if request.rejects_replays else _UtteranceRecorder(self._replay_history)
            )
        verifier = Verifier(
            self._cache.model,
            voiceprints,
            mode,
            prompt=prompt,
            false_accept_rate=request.false_accept_rate,
            llr_only=request.llr_only,
            progress=request.is_monitoring,
            replay_history=replay_detector,
        )
        if is_live:
            compile_kernels(self._cache.model)  # compiling with the microphone open would drop audio
        with open_stream() as stream:
            yield VerificationReady(mode, [voiceprint.name for voiceprint in voiceprints], prompt, problems)
            for event in _generate_events(verifier, stream, request.max_seconds or math.inf):
                if replay_detector and isinstance(event, Decision):
                    self._replay_history.save_changes()  # first, so that no accept is reported if this fails
                yield self._authorize_decision(event) if isinstance(event, Decision) and not is_trial else event
                if isinstance(event, Decision) and MODE_CONFIGS[mode].requires_prompt:
                    return

    def _load_candidates(self, mode: Mode, name: str | None) -> tuple[list[Voiceprint], list[str]]:
        """Return the voiceprints enrolled in `mode`, restricted to `name` if given, and the store's error messages."""
        if name is None:
            voiceprints, problems = self._cache.load_all_voiceprints()
        else:
            voiceprints = [self._cache.load_voiceprint(self._cache.store.read_profile(name))]
            problems = []
        candidates = [voiceprint for voiceprint in voiceprints if mode in voiceprint.modes]
        if candidates:
            return candidates, problems
        if problems:
            raise EdgeVerifyError(problems[0])
        subject = "nobody is" if name is None else f"{name!r} is not"
        raise NotEnrolledError(f"{subject} enrolled in {mode} mode")

    def _authorize_decision(self, decision: Decision) -> Decision:
        """Turn an accept into a reject if the profile is removed or denied access at the time of the decision."""
        if decision.name is None:
            return decision
        try:
            reason = self._cache.store.read_profile(decision.name).get_reject_reason(self._get_local_time())
        except EdgeVerifyError:
            reason = Reason.DISABLED
        return replace(decision, decision="reject", reason=reason, name=None) if reason else decision


def _resolve_prompt(mode: Mode, prompt: str | None, is_live: bool) -> str | None:
    """Return `prompt` for a recorded challenge, a random prompt for a live one, and None in the other modes."""
    if not MODE_CONFIGS[mode].requires_prompt:
        if prompt is not None:
            raise PromptNotApplicableError(f"a prompt does not apply to {mode} mode")
        return None
    if is_live and prompt is not None:
        raise LivePromptError("a live challenge draws its own random prompt")
    if not is_live and prompt is None:
        raise PromptRequiredError("a recorded challenge requires the prompted digits")
    return new_prompt() if is_live else prompt


def _generate_events(verifier: Verifier, stream: AudioStream, max_seconds: float) -> Iterator[Event]:
    """Feed `stream` to `verifier` until it ends or `max_seconds` of audio are consumed."""
    sample_count = 0
    for block in stream:
        if isinstance(block, Discontinuity):
            yield from verifier.interrupt()
            continue
        yield from verifier.feed(block)
        sample_count += len(block)
        if sample_count >= max_seconds * SAMPLE_RATE:
            break
    yield from verifier.finish()
