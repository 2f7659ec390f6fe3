"""Per-trial scores and decisions under given calibrations, and their TSV output."""

import csv
import io
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgeverify.common.arrays import Bools, Doubles, Floats
from edgeverify.common.atomic import write_atomically
from edgeverify.evaluation.scoring import ScoredTrials
from edgeverify.model.calibration import ModeCalibration
from edgeverify.schema.events import Decision, Reason

# Each calibration with the (trials,) mask of the trials that it scores. The masks partition the trial set.
CalibrationAssignment = list[tuple[ModeCalibration, Bools]]


@dataclass(frozen=True)
class EvaluationResults:
    scored_trials: ScoredTrials
    assignment: CalibrationAssignment  # empty if the model has no calibration
    false_accept_rate: float | None  # None selects each calibration's default rate
    scores: Floats  # (trials,) in nats
    has_text_match: Bools  # (trials,) whether any hypothesis reached the text threshold
    decisions: list[Decision]  # per trial, with one enrolled profile

    @property
    def is_accepted(self) -> Bools:
        """(trials,) whether each decision is an accept."""
        return np.array([decision.accepted for decision in self.decisions])

    def compute_accept_thresholds(self, household_size: int) -> Doubles:
        """Return the (trials,) accept thresholds for `household_size` enrolled profiles."""
        return np.select(
            [trial_mask for _, trial_mask in self.assignment],
            [
                calibration.get_accept_threshold(self.false_accept_rate, household_size)
                for calibration, _ in self.assignment
            ],
        )


def assign_to_all_trials(scored_trials: ScoredTrials, calibration: ModeCalibration) -> CalibrationAssignment:
    """Return the assignment in which `calibration` scores every trial."""
    return [(calibration, np.ones(scored_trials.trial_count, np.bool_))]


def evaluate_trials(
    scored_trials: ScoredTrials, assignment: CalibrationAssignment, false_accept_rate: float | None
) -> EvaluationResults:
    """Score and decide each trial with its calibration, at `false_accept_rate` or the calibration's default rate."""
    trial_count = scored_trials.trial_count
    scores = np.zeros(trial_count, np.float32)
    has_text_match = np.zeros(trial_count, np.bool_)
    decisions_by_index: dict[int, Decision] = {}
    for calibration, trial_mask in assignment:
        fused_scores = scored_trials.compute_fused_scores(calibration)
        scores[trial_mask] = scored_trials.compute_trial_maxima(fused_scores["score"])[trial_mask]
        matching_trials = scored_trials.trial_indices[fused_scores["is_text_match"]]
        has_text_match[matching_trials[trial_mask[matching_trials]]] = True
        accept_threshold = calibration.get_accept_threshold(false_accept_rate)
        trial_decisions = scored_trials.decide_trials(calibration, accept_threshold, trial_mask)
        decisions_by_index.update(zip(np.flatnonzero(trial_mask).tolist(), trial_decisions, strict=True))
    decisions = [decisions_by_index[index] for index in range(trial_count)]
    return EvaluationResults(scored_trials, assignment, false_accept_rate, scores, has_text_match, decisions)


def evaluate_uncalibrated(scored_trials: ScoredTrials) -> EvaluationResults:
    """Score each trial by its mean frame LLR. Without a threshold, every trial is rejected at the end of its file."""
    decisions = [Decision("reject", Reason.UNKNOWN_VOICE, duration) for duration in scored_trials.durations]
    has_text_match = np.zeros(scored_trials.trial_count, np.bool_)
    return EvaluationResults(scored_trials, [], None, scored_trials.compute_mean_llrs(), has_text_match, decisions)


def compute_household_false_accept_rate(results: EvaluationResults, household_size: int) -> float | None:
    """Return the probability that an impostor file is accepted as any of `household_size` random profiles.

    The profiles are drawn without replacement from those that the file was scored against. Returns None if no file
    has that many impostor trials.
    """
    is_accepted = results.scores >= results.compute_accept_thresholds(household_size)
    trial_counts: Counter[tuple[str, str | None]] = Counter()
    reject_counts: Counter[tuple[str, str | None]] = Counter()
    for trial, accepted in zip(results.scored_trials.trial_set.trials, is_accepted, strict=True):
        if trial.label == "impostor":
            trial_counts[trial.path, trial.prompt] += 1
            reject_counts[trial.path, trial.prompt] += not accepted
    probabilities = [
        1 - np.prod([max(0, reject_counts[key] - draw) / (trial_count - draw) for draw in range(household_size)])
        for key, trial_count in trial_counts.items()
        if trial_count >= household_size
    ]
    return float(np.mean(probabilities)) if probabilities else None


def write_scores(results: EvaluationResults, path: Path) -> None:
    """Write one TSV row per trial to `path`: profile, path, score, decision, and the decision time in seconds."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, delimiter="\t", lineterminator="\n")
    writer.writerow(("profile", "path", "score", "decision", "seconds"))
    scored_trials = results.scored_trials
    for trial, score, decision, duration in zip(
        scored_trials.trial_set.trials, results.scores, results.decisions, scored_trials.durations, strict=True
    ):
        seconds = min(decision.seconds, duration)
        writer.writerow(
            (*map(_escape_formula, (trial.profile, trial.path)), f"{score:.4f}", decision.decision, f"{seconds:.3f}")
        )
    write_atomically(path, buffer.getvalue().encode(), 0o644)


def _escape_formula(text: str) -> str:
    """Prefix an apostrophe if a spreadsheet would evaluate `text`."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
