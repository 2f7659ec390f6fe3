"""Detection metrics and their confidence intervals. A trial is accepted when its score reaches the threshold."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgeverify.common.arrays import Bools, Doubles, Floats

_BOOTSTRAP_REPLICATES = 200


class DetCurve(NamedTuple):
    """Both error rates at each threshold, from the highest threshold to the lowest."""

    false_accept_rates: Doubles
    false_reject_rates: Doubles

    def compute_eer(self) -> float:
        """Return the equal error rate of the empirical curve, which is never below that of its convex hull."""
        return float(np.interp(0, self.false_accept_rates - self.false_reject_rates, self.false_accept_rates))

    def compute_false_reject_rate(self, false_accept_rate: float) -> float:
        """Return the lowest false-reject rate among the thresholds that meet `false_accept_rate`."""
        return float(self.false_reject_rates[self.false_accept_rates <= false_accept_rate].min(initial=1))

    def compute_min_dcf(self, target_prior: float) -> float:
        """Return the minimum detection cost at unit costs, normalized by that of the best constant decision."""
        costs = target_prior * self.false_reject_rates + (1 - target_prior) * self.false_accept_rates
        return float(costs.min() / min(target_prior, 1 - target_prior))


class RankedScores:
    """Scores sorted once, for DET curves under many trial weightings. All arrays have shape (trials,)."""

    def __init__(self, scores: Floats | Doubles, is_target: Bools, is_impostor: Bools) -> None:
        self._order = np.argsort(-scores)
        self._is_target = is_target[self._order]
        self._is_impostor = is_impostor[self._order]
        self._tie_ends = np.append(np.flatnonzero(np.diff(scores[self._order])), len(scores) - 1)

    def compute_det_curve(self, trial_weights: Doubles | None = None) -> DetCurve:
        """Return the curve in which each trial counts `trial_weights` times, or once by default."""
        weights = np.ones(len(self._order)) if trial_weights is None else trial_weights[self._order]
        accepted_impostors = np.append(0, np.cumsum(weights * self._is_impostor)[self._tie_ends])
        accepted_targets = np.append(0, np.cumsum(weights * self._is_target)[self._tie_ends])
        return DetCurve(accepted_impostors / accepted_impostors[-1], 1 - accepted_targets / accepted_targets[-1])


def compute_cllr(scores: Floats | Doubles, is_target: Bools, is_impostor: Bools) -> float:
    """Return the log-likelihood-ratio cost in bits, for `scores` in nats. A constant score of 0 costs 1."""
    target_cost = np.logaddexp(0, -scores[is_target]).mean()
    impostor_cost = np.logaddexp(0, scores[is_impostor]).mean()
    return float((target_cost + impostor_cost) / np.log(4))


class Estimate(NamedTuple):
    """A point estimate and the bounds of its 95% confidence interval."""

    value: float
    low: float
    high: float


class SpeakerBootstrap:
    """Confidence intervals by resampling speakers, because trials that share a speaker are correlated.

    Both arguments have shape (trials,). An unknown test speaker is the empty string.
    """

    def __init__(self, enrolled_speakers: NDArray[np.str_], test_speakers: NDArray[np.str_]) -> None:
        names, indices = np.unique(np.stack([enrolled_speakers, test_speakers]), return_inverse=True)
        self._enrolled_indices, self._test_indices = indices.reshape(2, -1)
        self._has_two_speakers = (enrolled_speakers != test_speakers) & (test_speakers != "")
        probabilities = np.full(len(names), 1 / len(names))
        self._speaker_counts = np.random.default_rng(0).multinomial(len(names), probabilities, _BOOTSTRAP_REPLICATES)

    def estimate_statistic(self, compute_statistic: Callable[[Doubles], float]) -> Estimate:
        """Estimate a statistic. `compute_statistic` takes the (trials,) weights of one replicate."""
        with np.errstate(invalid="ignore", divide="ignore"):  # a replicate may lack all trials of one label
            replicates = [compute_statistic(self._compute_trial_weights(counts)) for counts in self._speaker_counts]
        low, high = np.nanquantile(replicates, (0.025, 0.975))
        return Estimate(compute_statistic(np.ones(len(self._enrolled_indices))), float(low), float(high))

    def estimate_rate(self, is_error: Bools, trial_mask: Bools) -> Estimate:
        """Estimate the fraction of the trials in `trial_mask` for which `is_error` is true."""
        return self.estimate_statistic(
            lambda weights: float(weights @ (is_error & trial_mask) / (weights @ trial_mask))
        )

    def _compute_trial_weights(self, speaker_counts: NDArray[np.int64]) -> Doubles:
        test_counts = np.where(self._has_two_speakers, speaker_counts[self._test_indices], 1.0)
        return np.asarray(speaker_counts[self._enrolled_indices] * test_counts)
