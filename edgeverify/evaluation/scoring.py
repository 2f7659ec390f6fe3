"""Runs the verifier's passes over a trial set once, and keeps the hypotheses for scoring by any calibration."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from edgeverify.audio.files import read_audio
from edgeverify.common.arrays import Bools, Floats, Ints
from edgeverify.common.constants import SAMPLE_RATE
from edgeverify.common.errors import EdgeVerifyError
from edgeverify.common.text import escape_control_characters
from edgeverify.enrollment.builder import build_voiceprint
from edgeverify.enrollment.enroll import enroll
from edgeverify.evaluation.progress import track_progress
from edgeverify.evaluation.scorer_pool import Query, ScorerPool
from edgeverify.evaluation.trials import AudioReader, EnrollmentEntry, TrialSet
from edgeverify.model.calibration import ModeCalibration
from edgeverify.model.model import Model
from edgeverify.model.voiceprint import Voiceprint
from edgeverify.schema.events import NO_SCORE, Decision, Reason, select_final_decision
from edgeverify.schema.takes import Take
from edgeverify.verification.deciders import create_decider, is_challenge_answer
from edgeverify.verification.early_rejection import EarlyRejection
from edgeverify.verification.fusion import FusedScores, ScoreFusion
from edgeverify.verification.hypotheses import NO_HYPOTHESES, Hypotheses, HypothesisBatch
from edgeverify.verification.second_pass import SecondPassScorer, create_span_embedder, discard_skipped_cosines

_logger = logging.getLogger(__name__)

_MIN_UNCHECKED_SPEECH_SECONDS = 0.3


@dataclass(frozen=True)
class ScoredTrials:
    """The hypotheses of each trial of `trial_set`. They do not depend on the calibration that decides."""

    trial_set: TrialSet
    attempts: list[list[HypothesisBatch]]  # per trial: one batch per attempt, as if no other profile were enrolled
    durations: list[float]  # per trial: the length of its file, in seconds

    @property
    def trial_count(self) -> int:
        return len(self.attempts)

    @cached_property
    def labels(self) -> NDArray[np.str_]:
        return np.array([trial.label for trial in self.trial_set.trials])

    @cached_property
    def speakers(self) -> tuple[NDArray[np.str_], NDArray[np.str_]]:
        """The (trials,) enrolled speakers and the (trials,) test speakers. See `TrialSet.infer_speakers`."""
        enrolled_speakers, test_speakers = self.trial_set.infer_speakers()
        return np.array(enrolled_speakers), np.array(test_speakers)

    @cached_property
    def hypotheses(self) -> Hypotheses:
        """All hypotheses, concatenated. Each attempt gets its own `profile_index`, for independent early rejection."""
        per_attempt = [attempt.hypotheses for attempts in self.attempts for attempt in attempts]
        hypotheses = np.concatenate([NO_HYPOTHESES, *per_attempt], dtype=NO_HYPOTHESES.dtype)
        hypotheses["profile_index"] = np.repeat(np.arange(len(per_attempt)), [len(rows) for rows in per_attempt])
        return hypotheses

    @cached_property
    def trial_indices(self) -> Ints:
        """The index of the trial that each of `hypotheses` belongs to."""
        counts = [sum(len(attempt.hypotheses) for attempt in attempts) for attempts in self.attempts]
        return np.repeat(np.arange(self.trial_count), counts)

    def compute_fused_scores(self, calibration: ModeCalibration) -> FusedScores:
        """Return the scores of each of `hypotheses` under `calibration`, after early rejection."""
        scores = ScoreFusion(calibration).compute_scores(self.hypotheses)
        # Without text weights every hypothesis matches, and a challenge would end at its first, partial alignment.
        if calibration.text or not self.trial_set.mode_config.is_text_dependent:
            EarlyRejection(self.trial_set.mode, sum(map(len, self.attempts))).apply(self.hypotheses, scores)
        return scores

    def compute_trial_maxima(self, values: Floats) -> Floats:
        """Reduce (hypotheses,) `values` to (trials,) maxima. A trial without hypotheses gets `NO_SCORE`."""
        maxima = np.full(self.trial_count, NO_SCORE, np.float32)
        # `maximum.at` is much slower on a field of a structured array than on a contiguous copy.
        np.maximum.at(maxima, self.trial_indices, np.ascontiguousarray(values))
        return maxima

    def compute_trial_scores(self, calibration: ModeCalibration) -> Floats:
        """Return the (trials,) highest fused score of each trial, in nats."""
        return self.compute_trial_maxima(self.compute_fused_scores(calibration)["score"])

    def compute_mean_llrs(self) -> Floats:
        """Return the (trials,) mean frame LLR over each file's speech, which needs no calibration, or `NO_SCORE`."""
        mean_llrs = np.full(self.trial_count, NO_SCORE, np.float32)
        for index, attempts in enumerate(self.attempts):
            summaries = [attempt.summary for attempt in attempts if attempt.summary]
            weights = [summary.speech_seconds + summary.looped_seconds for summary in summaries]
            if any(weights):
                mean_llrs[index] = np.average([summary.mean_llrs[0] for summary in summaries], weights=weights)
        return mean_llrs

    def decide_trials(
        self, calibration: ModeCalibration, accept_threshold: float, trial_mask: Bools
    ) -> Iterator[Decision]:
        """Yield, for each trial in `trial_mask`, the decision that `edgeverify verify` reports for its file."""
        fusion = ScoreFusion(calibration)
        decider = create_decider(calibration, self.trial_set.mode, [""], accept_threshold)
        for trial_index in np.flatnonzero(trial_mask):
            decider.reset()
            events = []
            for attempt in self.attempts[trial_index]:
                attempt = discard_skipped_cosines(attempt, accept_threshold)
                events += decider.decide(attempt, fusion.compute_scores(attempt.hypotheses))
            no_speech = Decision("reject", Reason.NO_SPEECH, self.durations[trial_index])
            yield select_final_decision(events, default=no_speech)


def enroll_profiles(
    model: Model,
    trial_set: TrialSet,
    read_samples: AudioReader = read_audio,
    enroll_profile: Callable[[Model, str, list[Take]], Voiceprint] = enroll,
) -> dict[str, Voiceprint]:
    """Return the voiceprints by profile name. A profile that fails to enroll is logged as a warning and omitted."""
    voiceprints = {}
    entries_by_profile: dict[str, list[EnrollmentEntry]] = {}
    for entry in trial_set.enrollment_entries:
        entries_by_profile.setdefault(entry.profile, []).append(entry)
    for profile, entries in track_progress(entries_by_profile.items(), "Enrolling"):
        takes = [
            Take(trial_set.read_utterance(path, read_samples), trial_set.mode, digit) for _, path, digit in entries
        ]
        try:
            voiceprints[profile] = enroll_profile(model, profile, takes)
        except EdgeVerifyError as error:
            message = f"{profile} is not enrolled, and is rejected in every trial. {error}"
            _logger.warning("%s", escape_control_characters(message))
    if not voiceprints:
        raise EdgeVerifyError(f"No profile in {trial_set.directory} could be enrolled.")
    return voiceprints


def score_trials(model: Model, trial_set: TrialSet, llr_only: bool) -> ScoredTrials:
    """Enroll the profiles of `trial_set` and run every pass of `model` on every trial.

    `llr_only` skips the speaker networks and the second pass. A profile that failed to enroll has no attempts.
    """
    read_samples = lru_cache(maxsize=1)(read_audio)  # consecutive Kaldi segments are cut from one file
    enroll_unchecked = partial(build_voiceprint, min_free_speech_seconds=_MIN_UNCHECKED_SPEECH_SECONDS)
    voiceprints = enroll_profiles(
        model, trial_set, read_samples, enroll if trial_set.checks_enrollment else enroll_unchecked
    )
    scored_trials = run_first_pass(model, trial_set, voiceprints, llr_only, read_samples)
    if model.second_pass and not llr_only:
        return run_second_pass(model, scored_trials, voiceprints, read_samples)
    return scored_trials


def run_second_pass(
    model: Model,
    scored_trials: ScoredTrials,
    voiceprints: dict[str, Voiceprint],
    read_samples: AudioReader = read_audio,
) -> ScoredTrials:
    """Return the first-pass result `scored_trials` after rescoring. Each span of a file is embedded once."""
    assert model.second_pass is not None
    trial_set = scored_trials.trial_set
    scorers = {
        name: SecondPassScorer(model, [voiceprint.speaker_models[trial_set.mode]], trial_set.mode)
        for name, voiceprint in voiceprints.items()
    }
    indices_by_path: dict[str, list[int]] = {}
    for index, trial in enumerate(trial_set.trials):
        if trial.profile in voiceprints:
            indices_by_path.setdefault(trial.path, []).append(index)
    attempts: list[list[HypothesisBatch]] = [[] for _ in trial_set.trials]
    for path, indices in track_progress(list(indices_by_path.items()), f"Rescoring {trial_set.directory.name}"):
        embed_span = create_span_embedder(model.second_pass, trial_set.read_utterance(path, read_samples).__getitem__)
        for index in indices:
            scorer = scorers[trial_set.trials[index].profile]
            attempts[index] = [scorer.rescore_batch(attempt, embed_span) for attempt in scored_trials.attempts[index]]
    return ScoredTrials(trial_set, attempts, scored_trials.durations)


def run_first_pass(
    model: Model,
    trial_set: TrialSet,
    voiceprints: dict[str, Voiceprint],
    llr_only: bool,
    read_samples: AudioReader = read_audio,
) -> ScoredTrials:
    """Run the networks once per file, for all of its prompts and profiles. Files share scorers where they can."""
    trials = trial_set.trials
    indices_by_path: dict[str, dict[str | None, list[int]]] = {}
    for index, trial in enumerate(trials):
        if trial.profile in voiceprints:
            indices_by_path.setdefault(trial.path, {}).setdefault(trial.prompt, []).append(index)
    queries_by_path = {
        path: [
            Query(sorted({trials[index].profile for index in indices}), prompt, indices)
            for prompt, indices in indices_by_prompt.items()
        ]
        for path, indices_by_prompt in indices_by_path.items()
    }
    paths = sorted(queries_by_path, key=lambda path: (sorted(query.profiles for query in queries_by_path[path]), path))

    attempts: list[list[HypothesisBatch]] = [[] for _ in trials]
    durations = [0.0] * len(trials)
    pool = ScorerPool(model, trial_set.mode, voiceprints, llr_only)
    for path in track_progress(paths, f"Scoring {trial_set.directory.name}"):
        samples = trial_set.read_utterance(path, read_samples)
        for query, batches in pool.score_clip(samples, queries_by_path[path]):
            file_attempts = list(_merge_batches(batches, trial_set.mode_config.requires_prompt))
            for index in query.trial_indices:
                profile_index = query.profiles.index(trials[index].profile)
                attempts[index] = [_select_profile(attempt, profile_index) for attempt in file_attempts]
                durations[index] = len(samples) / SAMPLE_RATE
    return ScoredTrials(trial_set, attempts, durations)


def _merge_batches(batches: list[HypothesisBatch], stop_after_answer: bool) -> Iterator[HypothesisBatch]:
    """Yield one batch per attempt. With `stop_after_answer`, the first answer to the challenge is the last attempt."""
    pending = []
    for batch in batches:
        pending.append(batch.hypotheses)
        if batch.summary:
            yield replace(batch, is_first=True, hypotheses=np.concatenate(pending, dtype=NO_HYPOTHESES.dtype))
            pending = []
            if stop_after_answer and is_challenge_answer(batch.summary):
                return


def _select_profile(attempt: HypothesisBatch, profile_index: int) -> HypothesisBatch:
    """Return `attempt` as if the profile at `profile_index` were the only one enrolled."""
    assert attempt.summary is not None
    hypotheses = attempt.hypotheses[attempt.hypotheses["profile_index"] == profile_index]
    hypotheses["profile_index"] = 0
    summary = attempt.summary._replace(mean_llrs=attempt.summary.mean_llrs[profile_index : profile_index + 1])
    return replace(attempt, hypotheses=hypotheses, summary=summary)
