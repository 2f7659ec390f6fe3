"""The metrics that `edgeverify eval` reports. Their names are part of its JSON output."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from edgeverify.common.arrays import Doubles
from edgeverify.common.errors import EdgeVerifyError, HouseholdSizeError
from edgeverify.evaluation.metrics import Estimate, RankedScores, SpeakerBootstrap, compute_cllr
from edgeverify.evaluation.results import EvaluationResults, compute_household_false_accept_rate
from edgeverify.evaluation.tables import read_table
from edgeverify.evaluation.trials import LABELS, TrialSet
from edgeverify.verification.early_rejection import REJECT_THRESHOLD

_REPORTED_FALSE_ACCEPT_RATE = 0.001
_DCF_TARGET_PRIOR = 0.01


class Metric(NamedTuple):
    """A named value, with the bounds of its 95% confidence interval if it has one."""

    name: str
    value: float
    unit: str
    low: float | None = None
    high: float | None = None

    def __str__(self) -> str:
        interval = "" if self.low is None else f"  ({self.low:.2f} to {self.high:.2f})"
        return f"{self.name:<52}{self.value:8.3f} {self.unit}{interval}".rstrip()


def read_file_column(trial_set: TrialSet, column: str) -> Doubles:
    """Return the (trials,) values of `column` in the optional `files.tsv`, with NaN for missing values."""
    path = trial_set.directory / "files.tsv"
    value_by_path = {}
    for location, row in read_table(path, ("path",)) if path.exists() else ():
        try:
            value_by_path[row["path"]] = float(row.get(column) or "nan")
        except ValueError:
            raise EdgeVerifyError(
                f"{location}: `{column}` is {row[column]!r}, and must be a number such as 1.5."
            ) from None
    return np.array([value_by_path.get(trial.path, np.nan) for trial in trial_set.trials])


def compute_metrics(results: EvaluationResults, household_size: int) -> Iterator[Metric]:
    """Yield every metric that the trial labels allow. A `household_size` above 1 adds the household's error rates."""
    bootstrap = SpeakerBootstrap(*results.scored_trials.speakers)
    yield from _compute_detection_metrics(results, bootstrap)
    if not results.assignment:  # the other metrics need calibrated scores or decisions
        return
    yield from _compute_label_error_rates(results, bootstrap)
    yield from _compute_reject_reason_rates(results, bootstrap)
    if household_size > 1:
        yield from _compute_household_metrics(results, household_size, bootstrap)
    yield from _compute_latency_metrics(results)


def _create_percent_metric(name: str, estimate: Estimate) -> Metric:
    return Metric(name, 100 * estimate.value, "%", 100 * estimate.low, 100 * estimate.high)


def _compute_detection_metrics(results: EvaluationResults, bootstrap: SpeakerBootstrap) -> Iterator[Metric]:
    is_target = results.scored_trials.labels == "target"
    is_impostor = results.scored_trials.labels == "impostor"
    if not (is_target.any() and is_impostor.any()):
        return
    compute_curve = RankedScores(results.scores, is_target, is_impostor).compute_det_curve
    eer = bootstrap.estimate_statistic(lambda weights: compute_curve(weights).compute_eer())
    yield _create_percent_metric("EER", eer)
    false_reject_rate = bootstrap.estimate_statistic(
        lambda weights: compute_curve(weights).compute_false_reject_rate(_REPORTED_FALSE_ACCEPT_RATE)
    )
    yield _create_percent_metric(f"False rejects at {_REPORTED_FALSE_ACCEPT_RATE:.1%} false accepts", false_reject_rate)
    min_dcf = bootstrap.estimate_statistic(lambda weights: compute_curve(weights).compute_min_dcf(_DCF_TARGET_PRIOR))
    yield Metric(f"minDCF at a target prior of {_DCF_TARGET_PRIOR}", min_dcf.value, "", min_dcf.low, min_dcf.high)
    if results.assignment:
        yield Metric("Cllr", compute_cllr(np.maximum(results.scores, REJECT_THRESHOLD), is_target, is_impostor), "bits")


def _compute_label_error_rates(results: EvaluationResults, bootstrap: SpeakerBootstrap) -> Iterator[Metric]:
    is_accepted = results.is_accepted
    for label in LABELS:
        if (trial_mask := results.scored_trials.labels == label).any():
            outcome = "rejected" if label == "target" else "accepted"
            is_error = ~is_accepted if label == "target" else is_accepted
            name = f"{label}: {outcome} ({(is_error & trial_mask).sum()} of {trial_mask.sum()})"
            yield _create_percent_metric(name, bootstrap.estimate_rate(is_error, trial_mask))


def _compute_reject_reason_rates(results: EvaluationResults, bootstrap: SpeakerBootstrap) -> Iterator[Metric]:
    is_target = results.scored_trials.labels == "target"
    if not is_target.any():
        return
    if results.scored_trials.trial_set.mode_config.is_text_dependent:
        text_reject_rate = bootstrap.estimate_rate(~results.has_text_match, is_target)
        yield _create_percent_metric("target: rejected by the words gate", text_reject_rate)
    reasons = Counter(results.decisions[index].reason for index in np.flatnonzero(is_target & ~results.is_accepted))
    for reason, count in reasons.most_common():
        yield Metric(f"target: reason {reason}", 100 * count / int(is_target.sum()), "%")


def _compute_household_metrics(
    results: EvaluationResults, household_size: int, bootstrap: SpeakerBootstrap
) -> Iterator[Metric]:
    false_accept_rate = compute_household_false_accept_rate(results, household_size)
    if false_accept_rate is None:
        raise HouseholdSizeError(f"No file has impostor trials against {household_size} profiles")
    yield Metric(f"Household of {household_size}: strangers accepted", 100 * false_accept_rate, "%")
    if (is_target := results.scored_trials.labels == "target").any():
        is_rejected = results.scores < results.compute_accept_thresholds(household_size)
        name = f"Household of {household_size}: targets rejected"
        yield _create_percent_metric(name, bootstrap.estimate_rate(is_rejected, is_target))


def _compute_latency_metrics(results: EvaluationResults) -> Iterator[Metric]:
    is_true_accept = (results.scored_trials.labels == "target") & results.is_accepted
    if not is_true_accept.any():
        return
    speech_seconds = np.array([decision.speech_seconds for decision in results.decisions])[is_true_accept]
    yield Metric("Speech heard before an accept, median", float(np.median(speech_seconds)), "s")
    trial_set = results.scored_trials.trial_set
    boundary = "end" if trial_set.mode_config.is_text_dependent else "start"
    decision_seconds = np.array([decision.seconds for decision in results.decisions])
    latencies = (decision_seconds - read_file_column(trial_set, f"speech_{boundary}"))[is_true_accept]
    if not np.isnan(latencies).all():
        yield Metric(f"Accept after the {boundary} of speech, median", float(np.nanmedian(latencies)), "s")
