"""Prompted enrollment as a state machine: it consumes samples, emits events, and collects the usable takes."""

import random
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgeverify.audio.levels import compute_level_dbfs
from edgeverify.common.arrays import Floats
from edgeverify.common.constants import HOP_SECONDS, STEP_SAMPLES, STEP_SECONDS
from edgeverify.common.errors import EdgeVerifyError, UnsafeEnrollmentError
from edgeverify.enrollment.capture import find_capture_fault
from edgeverify.enrollment.digit_segmentation import DigitSegmenter
from edgeverify.enrollment.passphrase_checks import find_passphrase_problem
from edgeverify.enrollment.quality import find_outlier_take, inspect_take, select_peers
from edgeverify.features.vad import VoiceActivityDetector
from edgeverify.model.model import Model
from edgeverify.model.voiceprint import Voiceprint
from edgeverify.schema.enrollment_events import (
    EnrollmentSessionEvent,
    TakeProblem,
    TakeProgress,
    TakePrompt,
    TakeRejected,
)
from edgeverify.schema.modes import MODE_CONFIGS, Mode
from edgeverify.schema.prompts import ANSWER_TIMEOUT_SECONDS, DIGITS, PROMPT_DIGITS
from edgeverify.schema.takes import MIN_TAKES, RECOMMENDED_FREE_SPEECH_SECONDS, RECOMMENDED_PHRASE_TAKES, Take

NO_SPEECH_TIMEOUT_SECONDS = 10.0  # after which the prompt is repeated
MAX_CONSECUTIVE_REJECTIONS = 5

_PRE_ROLL_STEPS = 10  # non-speech kept before a take, for the noise floor estimate
_MIN_ONSET_SECONDS = 0.1  # less speech than this is treated as a click or a breath
_MIN_FINAL_FREE_TAKE_SECONDS = 3.0  # the last free-speech take is not ended with less speech than this
_EARLY_CHECK_SPEECH_SECONDS = 3.0  # after which a free-speech take is checked for capture faults, before it ends
_MIN_CHECKED_DIGIT_COUNT = 5  # fewer digits may include no fricative
_FULL_CHECK_TAKE_COUNT = 10  # one of each digit; fewer takes get only the preliminary capture check
_GROUP_TRAILING_SILENCE_SECONDS = 1.6  # ends a group in which a digit is still missing
_MIN_RECOGNIZED_GROUP_DIGITS = 3  # with fewer, the alignment is unreliable
_LEVEL_POWER_FLOOR = 1e-10  # -100 dBFS


@dataclass(frozen=True)
class _PendingPrompt:
    """A prompt that has not been answered yet. It yields one take, or one for each of several `digits`."""

    mode: Mode
    digits: tuple[int, ...] = ()

    @property
    def is_group(self) -> bool:
        return len(self.digits) > 1


class EnrollmentSession:
    """Collects takes for each of `modes` in order.

    Call `get_prompt`, then `feed_samples` until `is_complete`, then read `takes`. New takes must match the text of
    `earlier_takes`, the takes that the profile already has. A passphrase is recorded `phrase_take_count` times,
    and its first take is compared with the passphrases of `other_voiceprints`.
    """

    def __init__(
        self,
        model: Model,
        modes: Sequence[Mode],
        earlier_takes: Sequence[Take] = (),
        phrase_take_count: int = RECOMMENDED_PHRASE_TAKES,
        other_voiceprints: Sequence[Voiceprint] = (),
    ) -> None:
        self.takes: list[Take] = []
        self._model = model
        self._earlier_takes = list(earlier_takes)
        self._other_voiceprints = other_voiceprints
        self._pending_prompts = deque(prompt for mode in modes for prompt in _plan_prompts(mode, phrase_take_count))
        self._has_advised = False
        self._has_heard_group = False
        self._vad = VoiceActivityDetector(model)
        self._buffered_samples = np.empty(0, np.float32)
        self._free_speech_seconds = 0.0
        self._rejection_count = 0
        self._rejected_takes: deque[Take] = deque(maxlen=MAX_CONSECUTIVE_REJECTIONS)
        self._reset_take()

    @property
    def is_complete(self) -> bool:
        return not self._pending_prompts

    def get_prompt(self) -> TakePrompt:
        """Return the prompt for the next take. The session must not be complete."""
        pending = self._pending_prompts[0]
        recorded_count = sum(take.mode == pending.mode for take in self.takes)
        pending_count = sum(len(prompt.digits) or 1 for prompt in self._pending_prompts if prompt.mode == pending.mode)
        return TakePrompt(
            pending.mode,
            "".join(map(str, pending.digits)),
            recorded_count + 1,
            recorded_count + pending_count,
            is_first_group=pending.is_group and not self._has_heard_group,
        )

    def feed_samples(self, samples: Floats) -> list[EnrollmentSessionEvent]:
        """Consume 16 kHz `samples`.

        Raises:
            UnsafeEnrollmentError: The microphone has a capture fault, which another take would have too.
            EdgeVerifyError: MAX_CONSECUTIVE_REJECTIONS takes were rejected.
        """
        self._buffered_samples = np.concatenate([self._buffered_samples, samples])
        events: list[EnrollmentSessionEvent] = []
        while len(self._buffered_samples) >= STEP_SAMPLES and not self.is_complete:
            step_samples = self._buffered_samples[:STEP_SAMPLES]
            self._buffered_samples = self._buffered_samples[STEP_SAMPLES:]
            events += self._process_step(step_samples)
        return events

    def handle_discontinuity(self) -> list[EnrollmentSessionEvent]:
        """Discard the buffered audio after lost samples, and reject the current take if its speech has begun."""
        has_speech = self._speech_seconds >= _MIN_ONSET_SECONDS
        self._buffered_samples = self._buffered_samples[:0]
        self._vad = VoiceActivityDetector(self._model)
        self._reset_take()
        return self._reject_take(TakeProblem.AUDIO_GAP) if has_speech else []

    def _reset_take(self) -> None:
        self._take_steps: list[Floats] = []
        self._speech_seconds = 0.0
        self._trailing_silence_seconds = 0.0
        self._elapsed_seconds = 0.0

    def _process_step(self, samples: Floats) -> list[EnrollmentSessionEvent]:
        pending = self._pending_prompts[0]
        config = MODE_CONFIGS[pending.mode]
        was_endpoint = self._trailing_silence_seconds >= config.take_trailing_silence_seconds
        speech_seconds = int(self._vad.detect_speech(samples).sum()) * HOP_SECONDS
        self._take_steps.append(samples)
        self._speech_seconds += speech_seconds
        self._trailing_silence_seconds = 0.0 if speech_seconds else self._trailing_silence_seconds + STEP_SECONDS
        self._elapsed_seconds += STEP_SECONDS
        completed_fraction = self._compute_completed_fraction()
        progress = TakeProgress(compute_level_dbfs(samples, _LEVEL_POWER_FLOOR), speech_seconds > 0, completed_fraction)

        is_endpoint = self._trailing_silence_seconds >= config.take_trailing_silence_seconds
        if not self._speech_seconds or (is_endpoint and self._speech_seconds < _MIN_ONSET_SECONDS):
            self._speech_seconds = 0.0
            del self._take_steps[:-_PRE_ROLL_STEPS]
            if self._elapsed_seconds < NO_SPEECH_TIMEOUT_SECONDS:
                return [progress]
            self._reset_take()
            return [progress, *self._reject_take(TakeProblem.NO_SPEECH)]

        if pending.is_group:
            return [progress, *self._process_group(is_new_pause=is_endpoint and not was_endpoint)]

        if not config.is_text_dependent and (
            self._speech_seconds - speech_seconds < _EARLY_CHECK_SPEECH_SECONDS <= self._speech_seconds
        ):
            take = Take(np.concatenate(self._take_steps), pending.mode)
            # A problem that the speaker can correct is reported when the take ends, and the take is repeated.
            if not inspect_take(self._model, take).problem:
                self._check_capture([take], is_preliminary=True)

        has_enough_speech = (
            not config.is_text_dependent
            and completed_fraction == 1
            and self._speech_seconds >= _MIN_FINAL_FREE_TAKE_SECONDS
        )
        if is_endpoint or has_enough_speech or len(self._take_steps) * STEP_SECONDS >= config.max_take_seconds:
            return [progress, *self._finish_take(is_truncated=config.is_text_dependent and not is_endpoint)]
        return [progress]

    def _compute_completed_fraction(self) -> float:
        if not MODE_CONFIGS[self._pending_prompts[0].mode].is_text_dependent:
            return min((self._free_speech_seconds + self._speech_seconds) / RECOMMENDED_FREE_SPEECH_SECONDS, 1.0)
        prompt = self.get_prompt()
        return (prompt.take_number - 1) / prompt.take_count

    def _finish_take(self, is_truncated: bool) -> list[EnrollmentSessionEvent]:
        pending = self._pending_prompts[0]
        is_text_dependent = MODE_CONFIGS[pending.mode].is_text_dependent
        take = Take(np.concatenate(self._take_steps), pending.mode, *pending.digits)
        speech_seconds = self._speech_seconds
        self._reset_take()
        if problem := TakeProblem.TOO_LONG if is_truncated else self._add_take(take):
            return self._reject_take(problem)
        if not is_text_dependent:
            self._free_speech_seconds += speech_seconds
        if is_text_dependent or self._free_speech_seconds >= RECOMMENDED_FREE_SPEECH_SECONDS:
            self._pending_prompts.popleft()
        return self._continue_session(take.mode)

    def _process_group(self, is_new_pause: bool) -> list[EnrollmentSessionEvent]:
        """Segment the group at each pause. It ends once every digit is recognized, or at a timeout."""
        is_timed_out = (
            self._trailing_silence_seconds >= _GROUP_TRAILING_SILENCE_SECONDS
            or len(self._take_steps) * STEP_SECONDS >= ANSWER_TIMEOUT_SECONDS
        )
        if not (is_new_pause or is_timed_out):
            return []
        pending = self._pending_prompts[0]
        recording = Take(np.concatenate(self._take_steps), pending.mode)
        segmenter = DigitSegmenter(self._model, [take for take in self.takes if take.mode == pending.mode])
        takes = segmenter.extract_takes(recording.samples, pending.digits)
        if len(takes) < len(pending.digits) and not is_timed_out:
            return []
        self._reset_take()
        self._has_heard_group = True
        if problem := inspect_take(self._model, recording).problem:
            self._rejected_takes.append(recording)
            return self._reject_take(problem)

        is_recognized = len(takes) >= _MIN_RECOGNIZED_GROUP_DIGITS
        added_digits = [take.digit for take in takes if is_recognized and not self._add_take(take)]
        # Missing digits are asked singly, which needs no alignment and can replace a wrong reference take.
        self._pending_prompts.popleft()
        self._pending_prompts.extendleft(
            _PendingPrompt(pending.mode, (digit,)) for digit in pending.digits if digit not in added_digits
        )
        if not is_recognized:
            return self._reject_take(TakeProblem.DIGITS_NOT_FOUND)
        return self._continue_session(pending.mode)

    def _add_take(self, take: Take) -> TakeProblem | None:
        """Add `take` to `takes` and return None, or return why one more take of its text is required."""
        config = MODE_CONFIGS[take.mode]
        # A mismatch between two takes does not identify the wrong one, so texts are compared from the third take on.
        peers = select_peers(take, self._earlier_takes + self.takes)
        if problem := inspect_take(self._model, take, peers if len(peers) >= MIN_TAKES else ()).problem:
            self._rejected_takes.append(take)
            return problem
        if config.uses_passphrase and not peers and not self._has_advised:
            self._check_capture([take], is_preliminary=True)  # a capture fault can make a passphrase seem short
            if advice := find_passphrase_problem(self._model, take, self._other_voiceprints):
                self._has_advised = True
                return advice
        self.takes.append(take)
        if config.is_text_dependent and len(peers) + 1 == MIN_TAKES:
            return self._remove_outlier([*peers, take])
        return None

    def _continue_session(self, mode: Mode) -> list[EnrollmentSessionEvent]:
        """Check the takes of `mode` for capture faults after an accepted answer, and return the next prompt."""
        self._rejection_count = 0
        self._rejected_takes.clear()
        takes = [take for take in self.takes if take.mode == mode]
        min_take_count = _MIN_CHECKED_DIGIT_COUNT if MODE_CONFIGS[mode].requires_prompt else 1
        if len(takes) == _FULL_CHECK_TAKE_COUNT or all(pending.mode != mode for pending in self._pending_prompts):
            self._check_capture(takes, is_preliminary=False)
        elif min_take_count <= len(takes) < _FULL_CHECK_TAKE_COUNT:
            self._check_capture(takes, is_preliminary=True)
        return [] if self.is_complete else [self.get_prompt()]

    def _check_capture(self, takes: Sequence[Take], is_preliminary: bool) -> None:
        if fault := find_capture_fault(self._model, takes, is_preliminary):
            raise UnsafeEnrollmentError(f"enrollment aborted, and stored nothing: {fault}")

    def _remove_outlier(self, same_text_takes: Sequence[Take]) -> TakeProblem | None:
        """Remove the outlier among `same_text_takes` (newest last) from `takes`, and return the problem, if any."""
        index = find_outlier_take(self._model, same_text_takes)
        if index is None:
            return None
        outlier = same_text_takes[index]
        self.takes = [take for take in self.takes if take is not outlier]
        return TakeProblem.LAST_TAKE_OUTLIER if outlier is same_text_takes[-1] else TakeProblem.EARLIER_TAKE_OUTLIER

    def _reject_take(self, problem: TakeProblem) -> list[EnrollmentSessionEvent]:
        self._rejection_count += 1
        if self._rejection_count >= MAX_CONSECUTIVE_REJECTIONS:
            # A capture fault can be the true cause: the VAD misses much of a band-limited word, for example.
            self._check_capture([*self.takes, *self._rejected_takes], is_preliminary=True)
            raise EdgeVerifyError(
                f"enrollment aborted after {MAX_CONSECUTIVE_REJECTIONS} consecutive rejected takes, "
                f"and stored nothing: {problem}"
            )
        return [TakeRejected(problem), self.get_prompt()]


def _plan_prompts(mode: Mode, phrase_take_count: int) -> list[_PendingPrompt]:
    config = MODE_CONFIGS[mode]
    if not config.requires_prompt:
        return [_PendingPrompt(mode)] * (phrase_take_count if config.uses_passphrase else 1)
    # Shuffled, because digits spoken in counting order have an intonation that answers lack.
    first_round, *later_rounds = (random.sample(DIGITS, len(DIGITS)) for _ in range(MIN_TAKES))
    # The first round is asked singly: its takes are the references that segment the groups, in any language.
    return [_PendingPrompt(mode, (digit,)) for digit in first_round] + [
        _PendingPrompt(mode, tuple(digits[start : start + PROMPT_DIGITS]))
        for digits in later_rounds
        for start in range(0, len(digits), PROMPT_DIGITS)
    ]
