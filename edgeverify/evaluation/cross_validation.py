"""Speaker-disjoint cross-validation: each trial is scored by a calibration fitted without either of its speakers."""

from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np

from edgeverify.common.arrays import Ints
from edgeverify.common.errors import FoldCountError
from edgeverify.evaluation.calibration import TrialSubset, fit_calibration
from edgeverify.evaluation.progress import track_progress
from edgeverify.evaluation.results import CalibrationAssignment
from edgeverify.evaluation.scoring import ScoredTrials
from edgeverify.evaluation.trials import TrialSet
from edgeverify.model.calibration import TextCalibration

_MIN_FOLD_COUNT = 3


def validate_folds(trial_sets: Sequence[TrialSet], fold_count: int) -> None:
    """Raise `FoldCountError` unless `trial_sets` can be cross-validated in `fold_count` folds."""
    has_labels = all(trial.label for trial_set in trial_sets for trial in trial_set.trials)
    if len({trial_set.mode for trial_set in trial_sets}) > 1 or not has_labels:
        raise FoldCountError("Cross-validation needs trial sets of one mode, each with a `label` column")
    enrolled_speakers, _ = trial_sets[0].infer_speakers()
    speaker_count = len(set(enrolled_speakers))
    if not _MIN_FOLD_COUNT <= fold_count <= speaker_count // 2:
        raise FoldCountError(
            f"The fold count is {fold_count}, and must be at least {_MIN_FOLD_COUNT} "
            f"and at most half the set's {speaker_count} speakers"
        )


def fit_fold_calibrations(
    scored_sets: Sequence[ScoredTrials], fold_count: int, base_text: TextCalibration | None = None
) -> list[CalibrationAssignment]:
    """Return one assignment for each of `scored_sets`, in which a speaker must have the same profile name throughout.

    A trial has two speakers, so one calibration is fitted for each pair of folds, on the trials of all the sets whose
    speakers are in neither fold. `base_text` is as in `fit_calibration`.
    """
    speakers = sorted({speaker for scored_trials in scored_sets for speaker in scored_trials.speakers[0]})
    fold_by_speaker = {speaker: index % fold_count for index, speaker in enumerate(speakers)}
    folds_by_set = [_compute_trial_folds(scored_trials, fold_by_speaker) for scored_trials in scored_sets]

    calibrations = {}
    for fold_pair in track_progress(list(combinations(range(fold_count), 2)), "Refitting"):
        subsets = [
            TrialSubset(scored_trials, np.asarray(~np.isin(trial_folds, fold_pair).any(axis=1)))
            for scored_trials, trial_folds in zip(scored_sets, folds_by_set, strict=True)
        ]
        calibrations[fold_pair] = fit_calibration(subsets, base_text=base_text)
    # Trials within one fold also exclude a second fold, so that targets and impostors get equal amounts of data.
    for fold in range(fold_count):
        calibrations[fold, fold] = calibrations[(fold, fold + 1) if fold + 1 < fold_count else (0, fold)]
    return [
        [
            (calibration, trial_mask)
            for fold_pair, calibration in calibrations.items()
            if (trial_mask := (trial_folds == fold_pair).all(axis=1)).any()
        ]
        for trial_folds in folds_by_set
    ]


def _compute_trial_folds(scored_trials: ScoredTrials, fold_by_speaker: Mapping[str, int]) -> Ints:
    """Return the (trials, 2) sorted folds of each trial's speakers. An unknown test speaker repeats the other fold."""
    fold_pairs = [
        (fold_by_speaker[enrolled_speaker], fold_by_speaker[test_speaker or enrolled_speaker])
        for enrolled_speaker, test_speaker in zip(*scored_trials.speakers, strict=True)
    ]
    return np.sort(fold_pairs, axis=1)
