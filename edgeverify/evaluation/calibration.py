"""Fits a mode's calibration to scored trials: the fusion weights, the text threshold and the accept thresholds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from edgeverify.common.arrays import Bools, Doubles
from edgeverify.common.errors import EdgeVerifyError
from edgeverify.evaluation.logistic import fit_logistic_regression
from edgeverify.evaluation.scoring import ScoredTrials
from edgeverify.evaluation.trials import WRONG_TEXT_LABELS
from edgeverify.model.calibration import (
    MAX_FALSE_ACCEPT_RATE,
    MIN_FALSE_ACCEPT_RATE,
    ModeCalibration,
    TextCalibration,
    ThresholdCurve,
)
from edgeverify.schema.events import DEFAULT_FALSE_ACCEPT_RATE, NO_SCORE
from edgeverify.schema.modes import ModeConfig
from edgeverify.schema.prompts import CHALLENGES_PER_ROUND
from edgeverify.verification.fusion import compute_term_matrix
from edgeverify.verification.fusion_terms import BUILT_IN_EMBEDDING_INPUTS, SPEAKER_TERMS, TEXT_TERMS
from edgeverify.verification.hypotheses import Hypotheses

FALSE_ACCEPT_RATES = (1e-9, 1e-6, 1e-4, 1e-3, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5)

_MIN_TRIALS = 10
_MIN_REFIT_SPEAKERS = 10  # with fewer speakers or impostor trials, an existing calibration is only made stricter
_MIN_REFIT_IMPOSTOR_TRIALS = 2000
_MAX_TRAINING_ROWS = 60_000  # per subset and class

_TAIL_RATE = 0.01  # thresholds for lower rates are extrapolated with an exponential tail
_TEXT_INDEPENDENT_MISS_PROBABILITY = 0.5  # see _compute_tail_margin
_TEXT_DEPENDENT_MISS_PROBABILITY = 0.15
_NOISE_MARGIN = 0.5  # nats above the score that non-speech trials reach at each rate
_MIN_THRESHOLD = -5.0  # above the early rejection threshold

_MEAN_SCORE_MARGINS = (3.0, 2.5, 2.0, 1.5, 1.0, 0.5)  # candidates, in nats
_MEAN_SCORE_THRESHOLD_INCREASE = 0.3  # nats; compensates for the additional way to pass a round
_MIN_ROUND_COUNT = 300

_SPEAKER_PRIOR = 0.02
_SPEAKER_L2_PENALTY = 3e-5
_OTHER_PACE_WEIGHT = 2  # few sets have such trials, without which the fusion depends on the enrolled tempo
_CHALLENGE_L2_PENALTY_SCALE = 0.12  # divided by the number of target rows
_CHALLENGE_PRIMARY_TERMS = ("aligned_speaker_similarity", "expected_similarity", "second_pass_cosine")

_TEXT_PRIOR = 0.5
_TEXT_L2_PENALTY = 1e-4
_TEXT_LLR_SCALE = 0.7  # matches the scale of the speaker LLR
_MIN_TEXT_LLR_OFFSET = -5.6  # relative to the text threshold
_IMPOSTOR_TEXT_WEIGHT = 0.1  # an impostor trial is a positive example for the text LLR
_NEAR_MISS_EXTRA_WEIGHT = 10  # near misses are the hardest wrong-text trials
_TALK_WEIGHT = 10  # conversation is far more frequent at a door than attempts are
# The highest accept rate allowed for the target speaker's wrong text, at the default false-accept rate.
_MAX_WRONG_TEXT_ACCEPT_RATES = {"wrong-words": 0.009, "near-miss": 0.035, "near-replay": 0.007, "replay": 0.0}


class TrialSubset(NamedTuple):
    """The trials of `scored_trials` that a fit may use, selected by the (trials,) `trial_mask`."""

    scored_trials: ScoredTrials
    trial_mask: Bools

    def select_labels(self, *labels: str) -> Bools:
        """Return the (trials,) mask of this subset's trials that have one of `labels`."""
        return np.asarray(self.trial_mask & np.isin(self.scored_trials.labels, labels))


class _TrainingRows(NamedTuple):
    hypotheses: Hypotheses
    weights: Doubles


def select_all_trials(scored_trials: ScoredTrials) -> TrialSubset:
    """Return the subset that contains every trial."""
    return TrialSubset(scored_trials, np.ones(scored_trials.trial_count, np.bool_))


def can_refit(subsets: Sequence[TrialSubset]) -> bool:
    """Return whether `subsets` have enough speakers and trials to replace an existing calibration."""
    speakers = {speaker for scored_trials, mask in subsets for speaker in scored_trials.speakers[0][mask]}
    return (
        len(speakers) >= _MIN_REFIT_SPEAKERS
        and _count_trials(subsets, "impostor") >= _MIN_REFIT_IMPOSTOR_TRIALS
        and not _lacks_wrong_text_trials(subsets)
    )


def fit_calibration(
    subsets: Sequence[TrialSubset], current: ModeCalibration | None = None, base_text: TextCalibration | None = None
) -> ModeCalibration:
    """Fit one calibration to all `subsets`, which share a mode. It meets each false-accept rate on every subset.

    If `current` is given and `can_refit(subsets)` is false, the result is `current` with its thresholds raised
    wherever `subsets` require it. With `base_text`, the text LLR keeps those weights and can only get stricter.
    """
    if current and not can_refit(subsets):
        return current.raise_thresholds(ThresholdCurve(current.rates, estimate_thresholds(subsets, current)))
    _validate_trial_counts(subsets)
    if _lacks_wrong_text_trials(subsets):
        raise EdgeVerifyError(f"The text threshold needs trials labeled {' or '.join(WRONG_TEXT_LABELS)}: add some.")

    calibration = ModeCalibration(
        speaker_weights=_fit_speaker_weights(subsets),
        text=None,
        rates=FALSE_ACCEPT_RATES,
        thresholds=(0.0,) * len(FALSE_ACCEPT_RATES),  # estimated next, from scores that do not depend on them
        default_rate=DEFAULT_FALSE_ACCEPT_RATE,
    )
    thresholds = estimate_thresholds(subsets, calibration, _compute_tail_margin(subsets))
    calibration = replace(calibration, thresholds=thresholds)
    if _get_mode_config(subsets).requires_prompt:
        calibration = _add_mean_score_margin(subsets, calibration)
    if _get_mode_config(subsets).is_text_dependent:
        base_text = base_text or TextCalibration(_fit_text_weights(subsets), min_llr=0, threshold=0)
        return replace(calibration, text=_fit_text_calibration(subsets, calibration, base_text))
    return calibration


def estimate_thresholds(
    subsets: Sequence[TrialSubset], calibration: ModeCalibration, tail_margin: float = 0
) -> tuple[float, ...]:
    """Return, for each of `calibration.rates`, the score that impostor trials reach at that rate in the worst subset.

    Rates too low to measure are extrapolated with an exponential tail, to which `tail_margin` nats are added.
    In free mode, the thresholds also hold for the noise trials.
    """
    _validate_trial_counts(subsets)
    rates = np.array(calibration.rates)
    thresholds = np.full(len(rates), _MIN_THRESHOLD)
    for subset in subsets:
        trial_scores = subset.scored_trials.compute_trial_scores(calibration).astype(np.float64)
        if len(scores := trial_scores[subset.select_labels("impostor")]) >= _MIN_TRIALS:
            thresholds = np.maximum(thresholds, _estimate_quantiles(scores, rates, tail_margin))
        noise_scores = trial_scores[subset.select_labels("noise")]
        if len(noise_scores) and not _get_mode_config(subsets).is_text_dependent:  # no text check rejects noise
            margins = _NOISE_MARGIN - np.log(np.minimum(1, len(noise_scores) * rates))  # grows at unmeasurable rates
            thresholds = np.maximum(thresholds, np.quantile(noise_scores, 1 - rates, method="higher") + margins)
    return tuple(thresholds.tolist())


@dataclass(frozen=True)
class DetectionCosts:
    """The parameters of the detection cost function."""

    target_prior: float
    miss_cost: float
    false_accept_cost: float

    def __post_init__(self) -> None:
        if not 0 < self.target_prior < 1:
            raise EdgeVerifyError(f"The target prior must be between 0 and 1, exclusive, not {self.target_prior:g}.")
        for name, cost in (("miss cost", self.miss_cost), ("false-accept cost", self.false_accept_cost)):
            if not 0 < cost < np.inf:
                raise EdgeVerifyError(f"The {name} must be positive and finite, not {cost:g}.")

    def compute_false_accept_rate(self, calibration: ModeCalibration) -> float:
        """Return the false-accept rate of `calibration` at the Bayes threshold, clipped to the supported range."""
        threshold = np.log(self.false_accept_cost * (1 - self.target_prior) / (self.miss_cost * self.target_prior))
        rate = np.exp(np.interp(threshold, calibration.thresholds[::-1], np.log(calibration.rates[::-1])))
        return float(np.clip(rate, MIN_FALSE_ACCEPT_RATE, MAX_FALSE_ACCEPT_RATE))


def _get_mode_config(subsets: Sequence[TrialSubset]) -> ModeConfig:
    return subsets[0].scored_trials.trial_set.mode_config


def _count_trials(subsets: Sequence[TrialSubset], *labels: str) -> int:
    return sum(int(subset.select_labels(*labels).sum()) for subset in subsets)


def _lacks_wrong_text_trials(subsets: Sequence[TrialSubset]) -> bool:
    return _get_mode_config(subsets).is_text_dependent and not _count_trials(subsets, *WRONG_TEXT_LABELS)


def _validate_trial_counts(subsets: Sequence[TrialSubset]) -> None:
    for label in ("target", "impostor"):
        if (trial_count := _count_trials(subsets, label)) < _MIN_TRIALS:
            raise EdgeVerifyError(
                f"Calibrating needs {_MIN_TRIALS} or more `{label}` trials, and has {trial_count}: add recordings."
            )


def _select_training_rows(
    subsets: Sequence[TrialSubset], labels: Sequence[str], best_alignment_only: bool, total_weight: float = 1
) -> list[_TrainingRows]:
    """Return, for each subset, the hypotheses of the trials with `labels`, with weights that sum to `total_weight`.

    `best_alignment_only` keeps each trial's best-aligned hypothesis, since the others cover only part of the text.
    """
    training_rows = []
    for subset in subsets:
        scored_trials = subset.scored_trials
        is_selected = subset.select_labels(*labels)[scored_trials.trial_indices]
        if best_alignment_only:
            similarities = scored_trials.hypotheses["state_similarity"]
            is_selected &= similarities == scored_trials.compute_trial_maxima(similarities)[scored_trials.trial_indices]
        indices = np.flatnonzero(is_selected)
        if len(indices) > _MAX_TRAINING_ROWS:
            indices = np.random.default_rng(0).choice(indices, _MAX_TRAINING_ROWS)
        weights = np.full(len(indices), total_weight / max(1, len(indices)))
        training_rows.append(_TrainingRows(scored_trials.hypotheses[indices], weights))
    return training_rows


def _fit_term_weights(
    terms: Mapping[str, tuple[str, ...]],
    positives: list[_TrainingRows],
    negatives: list[_TrainingRows],
    prior: float,
    l2_penalty: float | Doubles,
) -> dict[str, float]:
    """Return the weight of each of `terms`, whose first entry is the bias. Terms with weight 0 are omitted."""
    hypotheses = np.concatenate([rows.hypotheses for rows in positives + negatives])
    row_weights = np.concatenate([rows.weights for rows in positives + negatives])
    is_positive = np.arange(len(hypotheses)) < sum(len(rows.hypotheses) for rows in positives)
    if is_positive.all() or not is_positive.any():
        raise EdgeVerifyError("Too few trials contain enough speech to calibrate: use longer or clearer recordings.")
    term_matrix = compute_term_matrix(hypotheses, terms)
    weights = fit_logistic_regression(term_matrix, is_positive, row_weights, prior, l2_penalty)
    return {name: weight for name, weight in zip(terms, weights.tolist(), strict=True) if weight}


def _fit_speaker_weights(subsets: Sequence[TrialSubset]) -> dict[str, float]:
    mode_config = _get_mode_config(subsets)
    negative_labels = ("impostor",) if mode_config.is_text_dependent else ("impostor", "noise")
    positives = [
        *_select_training_rows(subsets, ("target",), best_alignment_only=mode_config.is_text_dependent),
        *_select_training_rows(subsets, ("other-pace",), best_alignment_only=True, total_weight=_OTHER_PACE_WEIGHT),
    ]
    negatives = _select_training_rows(subsets, negative_labels, best_alignment_only=mode_config.is_text_dependent)
    terms = SPEAKER_TERMS
    if mode_config.is_text_dependent:  # there, the LLR's interaction terms overfit the calibration speakers
        terms = {name: inputs for name, inputs in terms.items() if "normalized_llr" not in inputs or len(inputs) == 1}
    if mode_config.is_text_dependent and any(rows.hypotheses["second_pass_cosine"].any() for rows in positives):
        # Beside a second pass, these terms reject no fewer targets, and they pass more of the most similar impostors.
        terms = {name: inputs for name, inputs in terms.items() if BUILT_IN_EMBEDDING_INPUTS.isdisjoint(inputs)}
    if not mode_config.requires_prompt:
        return _fit_term_weights(terms, positives, negatives, _SPEAKER_PRIOR, _SPEAKER_L2_PENALTY)
    # Every answer has the same number of digits, so its duration measures only the speaking rate.
    terms = {name: inputs for name, inputs in terms.items() if "inverse_sqrt_duration" not in inputs}
    # With few trials, all but the primary terms would overfit the calibration speakers.
    target_row_count = sum(len(rows.hypotheses) for rows in positives)
    strong_penalty = max(_SPEAKER_L2_PENALTY, _CHALLENGE_L2_PENALTY_SCALE / max(1, target_row_count))
    penalties = np.where(np.isin(list(terms), _CHALLENGE_PRIMARY_TERMS), _SPEAKER_L2_PENALTY, strong_penalty)
    return _fit_term_weights(terms, positives, negatives, _SPEAKER_PRIOR, penalties)


def _fit_text_weights(subsets: Sequence[TrialSubset]) -> dict[str, float]:
    positives = [
        *_select_training_rows(subsets, ("target", "other-pace"), best_alignment_only=True),
        *_select_training_rows(subsets, ("impostor",), best_alignment_only=True, total_weight=_IMPOSTOR_TEXT_WEIGHT),
    ]
    negatives = [
        *_select_training_rows(subsets, (*WRONG_TEXT_LABELS, "noise"), best_alignment_only=True),
        *_select_training_rows(subsets, ("near-miss",), best_alignment_only=True, total_weight=_NEAR_MISS_EXTRA_WEIGHT),
        *_select_training_rows(subsets, ("talk",), best_alignment_only=False, total_weight=_TALK_WEIGHT),
    ]
    weights = _fit_term_weights(TEXT_TERMS, positives, negatives, _TEXT_PRIOR, _TEXT_L2_PENALTY)
    return {name: _TEXT_LLR_SCALE * weight for name, weight in weights.items()}


def _fit_text_calibration(
    subsets: Sequence[TrialSubset], speaker_calibration: ModeCalibration, base_text: TextCalibration
) -> TextCalibration:
    """Shift the text LLR of `base_text` so that `_MAX_WRONG_TEXT_ACCEPT_RATES` are met at the default threshold."""
    weights = base_text.weights
    accept_threshold = speaker_calibration.get_accept_threshold()
    text = TextCalibration(weights, min_llr=accept_threshold + _MIN_TEXT_LLR_OFFSET, threshold=accept_threshold)

    required_text_llr = base_text.threshold  # before the shift
    for subset in subsets:
        scores = subset.scored_trials.compute_fused_scores(replace(speaker_calibration, text=text))
        is_speaker_match = scores["speaker_llr"] >= accept_threshold
        text_llrs = np.where(is_speaker_match, scores["text_llr"], np.float32(NO_SCORE))
        trial_text_llrs = subset.scored_trials.compute_trial_maxima(text_llrs)
        for label, max_accept_rate in _MAX_WRONG_TEXT_ACCEPT_RATES.items():
            if (trial_mask := subset.select_labels(label)).any():
                quantile = float(np.quantile(trial_text_llrs[trial_mask], 1 - max_accept_rate))
                required_text_llr = max(required_text_llr, quantile)
    return replace(text, weights=weights | {"bias": weights["bias"] + accept_threshold - required_text_llr})


def _add_mean_score_margin(subsets: Sequence[TrialSubset], calibration: ModeCalibration) -> ModeCalibration:
    """Raise the thresholds slightly, and add the largest margin with which impostors pass a round no more often."""
    round_rate = np.array([CHALLENGES_PER_ROUND * calibration.default_rate])
    score_arrays = [
        scores for subset in subsets if len(scores := _group_impostor_rounds(subset, calibration)) >= _MIN_ROUND_COUNT
    ]

    def estimate_round_threshold(margin: float) -> float:
        thresholds = []
        for scores in score_arrays:
            mean_scores = (scores.cumsum(axis=1) / np.arange(1, CHALLENGES_PER_ROUND + 1))[:, 1:]
            best_scores = np.maximum(scores.max(axis=1), mean_scores.max(axis=1) + margin)
            thresholds.append(_estimate_quantiles(best_scores, round_rate, tail_margin=0)[0])
        return float(max(thresholds))

    for margin in _MEAN_SCORE_MARGINS if score_arrays else ():
        if estimate_round_threshold(margin) <= estimate_round_threshold(0) + _MEAN_SCORE_THRESHOLD_INCREASE:
            thresholds = tuple(threshold + _MEAN_SCORE_THRESHOLD_INCREASE for threshold in calibration.thresholds)
            return replace(calibration, thresholds=thresholds, mean_score_margin=margin)
    return calibration


def _group_impostor_rounds(subset: TrialSubset, calibration: ModeCalibration) -> Doubles:
    """Return (rounds, CHALLENGES_PER_ROUND): impostor scores, with one pair of speakers in each row."""
    scores = subset.scored_trials.compute_trial_scores(calibration)
    enrolled_speakers, test_speakers = subset.scored_trials.speakers
    scores_by_pair: dict[tuple[str, str], list[float]] = {}
    for index in np.flatnonzero(subset.select_labels("impostor")):
        scores_by_pair.setdefault((enrolled_speakers[index], test_speakers[index]), []).append(scores[index])
    complete_rounds = [
        score for row in scores_by_pair.values() for score in row[: len(row) - len(row) % CHALLENGES_PER_ROUND]
    ]
    return np.array(complete_rounds, np.float64).reshape(-1, CHALLENGES_PER_ROUND)


def _compute_tail_margin(subsets: Sequence[TrialSubset]) -> float:
    """Return the threshold margin, in nats, that compensates for a small number of impostor speaker pairs.

    False accepts concentrate in a few similar pairs, and N pairs include none of those at a rate of -ln(p) / N with
    probability p. With fixed text, a similar pair passes on nearly every trial, so a missed one costs more.
    """
    miss_probability = (
        _TEXT_DEPENDENT_MISS_PROBABILITY
        if _get_mode_config(subsets).is_text_dependent
        else _TEXT_INDEPENDENT_MISS_PROBABILITY
    )
    speaker_pairs = set()
    for subset in subsets:
        enrolled_speakers, test_speakers = subset.scored_trials.speakers
        trials = subset.scored_trials.trial_set.trials
        for index in np.flatnonzero(subset.select_labels("impostor")):
            speaker_pairs.add((enrolled_speakers[index], test_speakers[index] or trials[index].path))
    return max(0.0, float(np.log(-np.log(miss_probability) / len(speaker_pairs) / DEFAULT_FALSE_ACCEPT_RATE)))


def _estimate_quantiles(scores: Doubles, rates: Doubles, tail_margin: float) -> Doubles:
    """Return the value that `scores` exceed at each of `rates`: the empirical quantile, or the tail fit if higher."""
    tail_rate = max(_TAIL_RATE, _MIN_TRIALS / 2 / len(scores))
    tail_start = np.quantile(scores, 1 - tail_rate)
    excesses = scores[scores > tail_start] - tail_start
    tail_scale = excesses.mean() if len(excesses) >= _MIN_TRIALS else 1.0  # a calibrated LLR's tail decays as e^-score
    extrapolated = tail_start + tail_margin + tail_scale * np.log(tail_rate / rates)
    empirical = np.quantile(scores, 1 - rates)
    return np.where(rates < tail_rate, np.maximum(empirical, extrapolated), empirical)
