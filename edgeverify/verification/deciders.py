"""Sequential decisions: from the scored hypotheses of an attempt to `Started` and `Decision` events."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from edgeverify.common.arrays import Bools
from edgeverify.common.constants import HOP_SAMPLES, SAMPLE_RATE, STEP_SAMPLES, WINDOW_SAMPLES
from edgeverify.common.errors import EdgeVerifyError
from edgeverify.model.calibration import ModeCalibration
from edgeverify.schema.events import NO_SCORE, NOISY_SNR_DB, Decision, Event, Reason, Started
from edgeverify.schema.modes import MODE_CONFIGS, Mode
from edgeverify.schema.prompts import PROMPT_DIGITS
from edgeverify.verification.early_rejection import (
    REJECT_DELAY_STEPS,
    REJECT_THRESHOLD,
    EarlyRejection,
    compute_reject_threshold,
)
from edgeverify.verification.fusion import FusedScore, FusedScores
from edgeverify.verification.hypotheses import AttemptSummary, Hypotheses, Hypothesis, HypothesisBatch

_SUFFICIENT_FREE_SPEECH_SECONDS = 2.0  # with less speech, a positive score is rejected as too short
_MIN_TEXT_SPEECH_SECONDS = 0.2
_MIN_ANSWER_SECONDS = 1.0
# From this speaker LLR, a rejected utterance may be the target's in noise, and a recording of it might be accepted.
_MIN_ATTRIBUTED_SPEAKER_LLR = -3.0
_MASKED_TEXT_MARGIN_NATS = 3.0  # below the text threshold, within which such speech in noise is probably the text

# The conditions under which a text mismatch is reported as an impostor who spoke the correct text.
_IMPOSTOR_MIN_SPEECH_FRACTION = 0.75
_IMPOSTOR_MIN_STATE_COUNT = 20  # a single word is too easily confused with other words
_IMPOSTOR_MIN_VAD_LOGIT = 2.2  # above the values of babble and barking
_IMPOSTOR_MAX_SPEAKER_LLR = -2.0
_IMPOSTOR_TEXT_MARGIN_NATS = 3.5


def convert_step_to_seconds(step: int) -> float:
    """Return the duration of audio that is required to score stream step `step`, including lookahead."""
    return ((step + 2) * STEP_SAMPLES + WINDOW_SAMPLES - HOP_SAMPLES) / SAMPLE_RATE


def is_challenge_answer(summary: AttemptSummary) -> bool:
    """Return whether the attempt counts as a challenge's one answer. A cough or a bark does not."""
    return summary.digit_count > 0 or summary.speech_seconds >= _MIN_ANSWER_SECONDS


class ScoredHypothesis(NamedTuple):
    """A hypothesis record and its fused score record."""

    hypothesis: Hypothesis
    fused: FusedScore

    @property
    def middle_step(self) -> int:
        return int(self.hypothesis["first_step"] + self.hypothesis["end_step"]) // 2


class ProfileScore(NamedTuple):
    """A profile and its current score in nats."""

    profile_index: int
    score: float


class Utterance(NamedTuple):
    """Speech that is attributed to one profile. Steps are counted from the start of the stream."""

    profile_index: int
    first_step: int
    end_step: int
    current_step: int  # the last step that has been scored
    is_accepted: bool  # by the speaker and text checks


class Decider(ABC):
    """The attempt life cycle that both deciders share.

    Attributes:
        accept_threshold: The score in nats from which a hypothesis is accepted.
        reject_threshold: The speaker LLR in nats at which free mode excludes a profile.
        is_finished: Whether a challenge has had its one answer. Later batches are then ignored.
        leading_profile: The best profile at present, for progress reports; None if it has no score.
        check_replay: If set, returns whether an utterance is a replay. It is called before each accept, and before
            each reject of speech that may be the target's.
    """

    def __init__(self, mode: Mode, names: Sequence[str], accept_threshold: float, reject_threshold: float) -> None:
        self.accept_threshold = accept_threshold
        self.reject_threshold = reject_threshold
        self.check_replay: Callable[[Utterance], bool] | None = None
        self._names = names
        self._mode_config = MODE_CONFIGS[mode]
        self._allows_one_answer = MODE_CONFIGS[mode].requires_prompt
        self._early_rejection = EarlyRejection(mode, len(names), reject_threshold)
        self.reset()

    @property
    def ignores_attempt(self) -> bool:
        """Whether free mode has made its one decision on the current attempt."""
        return self._is_decided and not self._mode_config.is_text_dependent

    def find_excluded_profiles(self, batch: HypothesisBatch) -> Bools | None:
        """Return the (profiles,) mask of those that free mode can no longer accept in the next `batch`, if any."""
        if batch.is_first or self._mode_config.is_text_dependent:
            return None
        return self._early_rejection.has_last_step | self._is_decided

    def reset(self) -> None:
        """Return to the initial state."""
        self.is_finished = False
        self._start_attempt(origin_step=0)

    def end_stream(self) -> None:
        """Record the end of the audio, which ends a challenge whether or not it was answered."""
        self.is_finished = self._allows_one_answer

    def decide(self, batch: HypothesisBatch, scores: FusedScores, abort_reason: Reason | None = None) -> list[Event]:
        """Return the events that `batch` completes.

        Args:
            batch: The next batch of the stream.
            scores: One record for each of `batch.hypotheses`. Early rejection modifies it in place.
            abort_reason: The reject reason if `batch` ends the attempt prematurely.
        """
        events: list[Event] = []
        if self.is_finished:
            return events
        last_step = batch.end_step - 1
        if batch.is_first:
            self._start_attempt(batch.origin_step)
            events.append(Started(self._get_stream_seconds(last_step)))
        if len(scores):
            self._early_rejection.apply(batch.hypotheses, scores)
            events += self._process_hypotheses(batch.hypotheses, scores)
        events += self._reject_if_due(last_step)
        if batch.summary and not self._is_decided:
            events += self._reject_at_end(last_step, batch.summary, abort_reason)
        return events

    @abstractmethod
    def _process_hypotheses(self, hypotheses: Hypotheses, scores: FusedScores) -> list[Event]:
        """Accept a hypothesis, or update `_best` and `_reject_step`."""

    @abstractmethod
    def _get_reject_reason(self, candidate: ScoredHypothesis) -> Reason:
        """Return why `candidate` was not accepted."""

    @abstractmethod
    def _get_end_reason(self, summary: AttemptSummary) -> Reason | None:
        """Return the reject reason of an attempt that ended undecided, or None to report no decision."""

    def _is_masked_by_noise(self, candidate: ScoredHypothesis, reason: Reason) -> bool:
        """Return whether `candidate`, rejected for `reason`, was probably the correct text in noise."""
        return False

    def _start_attempt(self, origin_step: int) -> None:
        self.leading_profile: ProfileScore | None = None
        self._origin_step = origin_step
        self._is_decided = False
        self._text_match_scores: dict[int, float] = {}  # the best score of each profile whose text matched
        self._best: ScoredHypothesis | None = None  # the hypothesis that a reject reports
        self._reject_step: int | None = None  # the step at which _best is rejected, unless an accept comes first
        self._is_replay = False  # whether _best would have been accepted, but is a replay
        self._early_rejection.reset()

    def _get_stream_seconds(self, attempt_step: int) -> float:
        return convert_step_to_seconds(self._origin_step + attempt_step)

    def _accept_hypothesis(self, candidate: ScoredHypothesis) -> Decision:
        return self._decide_on_hypothesis(candidate, Reason.MATCH, int(candidate.hypothesis["step"]))

    def _reject_hypothesis(self, candidate: ScoredHypothesis, step: int) -> Decision:
        is_replay = self._is_replay or self._detect_replay(candidate, step, is_accepted=False)
        reason = Reason.REPLAY if is_replay else self._get_reject_reason(candidate)
        return self._decide_on_hypothesis(candidate, reason, step)

    def _detect_replay(self, candidate: ScoredHypothesis, step: int, is_accepted: bool) -> bool:
        if self.check_replay is None:
            return False
        hypothesis, fused = candidate
        # Speech other than the passphrase is not stored. Wrong digits are, since they can be spliced.
        is_relevant = fused["is_text_match"] or not self._mode_config.uses_passphrase
        is_target = fused["speaker_llr"] >= _MIN_ATTRIBUTED_SPEAKER_LLR and not fused["is_too_noisy"]
        if not (is_accepted or (is_relevant and is_target)):
            return False
        end_step = int(hypothesis["end_step"]) if self._mode_config.is_text_dependent else step + 1
        first_step, end_step, step = (
            self._origin_step + value for value in (int(hypothesis["first_step"]), end_step, step)
        )
        return self.check_replay(Utterance(int(hypothesis["profile_index"]), first_step, end_step, step, is_accepted))

    def _reject_if_due(self, step: int) -> list[Event]:
        if self._reject_step is None or step < self._reject_step or self._best is None:
            return []
        return [self._reject_hypothesis(self._best, self._reject_step)]

    def _reject_at_end(self, step: int, summary: AttemptSummary, abort_reason: Reason | None) -> list[Event]:
        is_looped = summary.looped_seconds > summary.speech_seconds
        reason = abort_reason or (Reason.REPEATING if is_looped else self._get_end_reason(summary))
        if reason is None:
            return []
        if self._best:
            if self._is_replay or self._detect_replay(self._best, step, is_accepted=False):
                reason = Reason.REPLAY
            profile = ProfileScore(int(self._best.hypothesis["profile_index"]), float(self._best.fused["score"]))
        else:
            profile = ProfileScore(int(summary.mean_llrs.argmax()), NO_SCORE)
        llr = float(summary.mean_llrs[profile.profile_index])
        return [self._record_decision(reason, step, profile, llr, summary.speech_seconds, self._best)]

    def _decide_on_hypothesis(self, candidate: ScoredHypothesis, reason: Reason, step: int) -> Decision:
        hypothesis = candidate.hypothesis
        profile = ProfileScore(int(hypothesis["profile_index"]), float(candidate.fused["score"]))
        return self._record_decision(
            reason, step, profile, float(hypothesis["llr"]), float(hypothesis["speech_seconds"]), candidate
        )

    def _record_decision(
        self,
        reason: Reason,
        step: int,
        profile: ProfileScore,
        llr: float,
        speech_seconds: float,
        candidate: ScoredHypothesis | None,
    ) -> Decision:
        self._is_decided = True
        self._is_replay = False
        self._reject_step = None
        self.is_finished = self._allows_one_answer
        self.leading_profile = profile if profile.score > NO_SCORE else None
        name = self._names[profile.profile_index]
        is_accepted = reason is Reason.MATCH
        match_scores = self._text_match_scores if reason is Reason.WRONG_VOICE else {}
        matching_indices = sorted(match_scores, key=lambda index: -match_scores[index])
        self._text_match_scores = {}
        return Decision(
            "accept" if is_accepted else "reject",
            reason,
            self._get_stream_seconds(step),
            name=name if is_accepted else None,
            candidate=name,
            score=profile.score,
            llr=llr,
            speech_seconds=round(speech_seconds, 2),
            threshold=self.accept_threshold,
            snr_db=round(float(candidate.hypothesis["snr_db"]), 1) if candidate else None,
            is_masked_by_noise=candidate is not None and self._is_masked_by_noise(candidate, reason),
            text_matches=tuple(self._names[index] for index in matching_indices),
        )


class TextIndependentDecider(Decider):
    """A sequential probability ratio test, with one decision per attempt.

    Accepts the best profile at the first step where a score reaches `accept_threshold`, and rejects once early
    rejection has excluded every profile. Requires one hypothesis per profile at each nominated step.
    """

    def _process_hypotheses(self, hypotheses: Hypotheses, scores: FusedScores) -> list[Event]:
        if self._is_decided:
            return []
        profile_count = len(self._names)
        score_values = scores["score"]
        best_index = int(score_values.argmax())
        if score_values[best_index] >= self.accept_threshold:
            first_index = int((score_values >= self.accept_threshold).argmax())
            step_offset = first_index - first_index % profile_count
            index = step_offset + int(score_values[step_offset : step_offset + profile_count].argmax())
            candidate = ScoredHypothesis(hypotheses[index], scores[index])
            step = int(candidate.hypothesis["step"])
            self._is_replay = self._detect_replay(candidate, step, is_accepted=True)
            return [self._reject_hypothesis(candidate, step) if self._is_replay else self._accept_hypothesis(candidate)]

        if self._best is None or score_values[best_index] > self._best.fused["score"]:
            self._best = ScoredHypothesis(hypotheses[best_index], scores[best_index])
        self._reject_step = self._early_rejection.final_step
        leading_index = int(scores["speaker_llr"][-profile_count:].argmax())
        leading_score = float(score_values[leading_index - profile_count])
        self.leading_profile = ProfileScore(leading_index, max(leading_score, REJECT_THRESHOLD))
        return []

    def _get_reject_reason(self, candidate: ScoredHypothesis) -> Reason:
        return Reason.TOO_NOISY if candidate.fused["is_too_noisy"] else Reason.UNKNOWN_VOICE

    def _get_end_reason(self, summary: AttemptSummary) -> Reason:
        if self._best is None:
            return Reason.TOO_SHORT
        if self._best.fused["score"] > 0 and summary.speech_seconds < _SUFFICIENT_FREE_SPEECH_SECONDS:
            return Reason.TOO_SHORT
        return self._get_reject_reason(self._best)


class TextDependentDecider(Decider):
    """Decides on each utterance of the passphrase, or on the one answer to a prompt.

    Accepts a text match whose score reaches `accept_threshold`. A text match with a lower score is rejected after
    `REJECT_DELAY_STEPS`. `text_threshold` is the text LLR that defines a text match.
    """

    def __init__(self, mode: Mode, names: Sequence[str], accept_threshold: float, text_threshold: float) -> None:
        self._text_threshold = text_threshold
        super().__init__(mode, names, accept_threshold, REJECT_THRESHOLD)

    def _start_attempt(self, origin_step: int) -> None:
        super()._start_attempt(origin_step)
        # A hypothesis that starts before one of these steps overlaps the last accepted or rejected utterance.
        self._accepted_until_step = 0
        self._rejected_until_step = 0

    def _process_hypotheses(self, hypotheses: Hypotheses, scores: FusedScores) -> list[Event]:
        events: list[Event] = []
        for index in np.lexsort((-scores["score"], hypotheses["step"])):  # by step, then by decreasing score
            candidate = ScoredHypothesis(hypotheses[index], scores[index])
            events += self._reject_if_due(int(candidate.hypothesis["step"]) - 1)
            if not self.is_finished and candidate.hypothesis["first_step"] >= self._accepted_until_step:
                events += self._process_candidate(candidate)
        return events

    def _process_candidate(self, candidate: ScoredHypothesis) -> list[Event]:
        events: list[Event] = []
        step = int(candidate.hypothesis["step"])
        is_text_match = candidate.fused["is_text_match"]
        is_acceptable = is_text_match and candidate.fused["score"] >= self.accept_threshold
        if self._is_replay:
            return events
        if self._is_decided:
            is_new_utterance = is_text_match and candidate.hypothesis["first_step"] >= self._rejected_until_step
            if not (is_acceptable or is_new_utterance):
                return events
            # The passphrase was repeated without a pause, which is reported as a new attempt.
            self._is_decided = False
            self._best = None
            events.append(Started(self._get_stream_seconds(step)))

        if is_acceptable:
            self._accepted_until_step = candidate.middle_step
            if not self._detect_replay(candidate, step, is_accepted=True):
                return [*events, self._accept_hypothesis(candidate)]
            # Rejected after the usual delay, so that the timing does not reveal that the speaker matched.
            self._is_replay = True
            self._best = candidate
        if self._best is None or _get_rank(candidate) > _get_rank(self._best):
            self._best = candidate
            profile = ProfileScore(int(candidate.hypothesis["profile_index"]), float(candidate.fused["score"]))
            self.leading_profile = profile if is_text_match else None
        if is_text_match:
            index = int(candidate.hypothesis["profile_index"])
            self._text_match_scores[index] = max(self._text_match_scores.get(index, NO_SCORE), candidate.fused["score"])
        if is_text_match and self._reject_step is None:
            self._reject_step = step + REJECT_DELAY_STEPS
        return events

    def _reject_hypothesis(self, candidate: ScoredHypothesis, step: int) -> Decision:
        self._rejected_until_step = candidate.middle_step
        return super()._reject_hypothesis(candidate, step)

    def _get_reject_reason(self, candidate: ScoredHypothesis) -> Reason:
        if candidate.fused["is_too_noisy"]:
            return Reason.TOO_NOISY
        if not candidate.fused["is_text_match"]:
            return Reason.WRONG_WORDS
        if candidate.fused["has_extra_digits"]:
            return Reason.EXTRA_DIGITS
        return Reason.WRONG_VOICE

    def _get_end_reason(self, summary: AttemptSummary) -> Reason | None:
        if self._is_replay:
            return Reason.REPLAY
        if self._allows_one_answer and not is_challenge_answer(summary):
            return None
        if summary.digit_count > PROMPT_DIGITS:
            return Reason.EXTRA_DIGITS
        if self._best is None:
            return Reason.NO_SPEECH if summary.speech_seconds < _MIN_TEXT_SPEECH_SECONDS else Reason.WRONG_WORDS
        reason = self._get_reject_reason(self._best)
        if reason is Reason.WRONG_WORDS and self._is_likely_impostor(self._best, summary):
            return Reason.WRONG_VOICE
        return reason

    def _is_masked_by_noise(self, candidate: ScoredHypothesis, reason: Reason) -> bool:
        hypothesis, fused = candidate
        is_near_match = fused["is_text_match"] or (
            fused["text_llr"] >= self._text_threshold - _MASKED_TEXT_MARGIN_NATS
            and fused["speaker_llr"] >= _MIN_ATTRIBUTED_SPEAKER_LLR
        )
        is_noisy = hypothesis["snr_db"] < NOISY_SNR_DB
        return bool(reason in (Reason.TOO_NOISY, Reason.WRONG_WORDS) and is_noisy and is_near_match)

    def _is_likely_impostor(self, candidate: ScoredHypothesis, summary: AttemptSummary) -> bool:
        """Return whether a text mismatch is probably the correct text from an impostor.

        Its text LLR is little higher than that of unrelated speech, but its span covers most of the attempt.
        """
        hypothesis = candidate.hypothesis
        return bool(
            hypothesis["speech_seconds"] >= _IMPOSTOR_MIN_SPEECH_FRACTION * summary.speech_seconds
            and hypothesis["state_count"] >= _IMPOSTOR_MIN_STATE_COUNT
            and hypothesis["mean_vad_logit"] >= _IMPOSTOR_MIN_VAD_LOGIT
            and candidate.fused["speaker_llr"] < _IMPOSTOR_MAX_SPEAKER_LLR
            and candidate.fused["text_llr"] >= self._text_threshold - _IMPOSTOR_TEXT_MARGIN_NATS
        )


def _get_rank(candidate: ScoredHypothesis) -> tuple[bool, float, float]:
    return candidate.fused["is_text_match"], candidate.fused["score"], candidate.fused["text_llr"]


def create_decider(calibration: ModeCalibration, mode: Mode, names: Sequence[str], accept_threshold: float) -> Decider:
    """Return the decider for `mode`. `names` is indexed by `profile_index`, and `accept_threshold` is in nats."""
    if not MODE_CONFIGS[mode].is_text_dependent:
        reject_threshold = compute_reject_threshold(calibration, accept_threshold)
        return TextIndependentDecider(mode, names, accept_threshold, reject_threshold)
    if calibration.text is None:
        raise EdgeVerifyError(
            f"The calibration of {mode} mode has no text weights: delete the calibration file and calibrate again."
        )
    return TextDependentDecider(mode, names, accept_threshold, calibration.text.threshold)
