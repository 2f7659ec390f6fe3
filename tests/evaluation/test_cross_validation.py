"""Speaker-disjoint cross-validation."""

import numpy as np
from msgspec.structs import replace

from edgeverify.evaluation.cross_validation import fit_fold_calibrations
from edgeverify.evaluation.scoring import ScoredTrials, score_trials
from edgeverify.evaluation.trials import read_trial_set


def shift_normalized_llr(attempt, offset):
    hypotheses = attempt.hypotheses.copy()
    hypotheses["normalized_llr"] += offset
    return replace(attempt, hypotheses=hypotheses)


def test_eval_with_folds_reports_household_and_writes_plots(free_set_directory, run_cli, tmp_path):
    result = run_cli("eval", free_set_directory, "--folds", 6, "--household", 5, "--plots", tmp_path / "plots")
    assert result.exit_code == 0
    assert "Household of 5: strangers accepted" in result.stdout
    for filename in ("det.png", "scores.png"):
        assert (tmp_path / "plots" / filename).read_bytes().startswith(b"\x89PNG")


def test_fold_calibration_is_independent_of_the_speakers_it_scores(model, free_set_directory):
    original = score_trials(model, read_trial_set(free_set_directory), llr_only=True)
    enrolled_speakers, test_speakers = original.speakers
    is_modified = (enrolled_speakers == enrolled_speakers[0]) | (test_speakers == enrolled_speakers[0])
    modified_attempts = [
        [shift_normalized_llr(attempt, float(offset)) for attempt in attempts]
        for attempts, offset in zip(original.attempts, is_modified, strict=True)
    ]
    modified = ScoredTrials(original.trial_set, modified_attempts, original.durations)

    (original_assignment,) = fit_fold_calibrations([original], 6)
    (modified_assignment,) = fit_fold_calibrations([modified], 6)
    assert np.sum([trial_mask for _, trial_mask in original_assignment], axis=0).tolist() == [1] * len(is_modified)
    changed_masks = [
        trial_mask
        for (before, trial_mask), (after, _) in zip(original_assignment, modified_assignment, strict=True)
        if before != after
    ]
    assert changed_masks
    assert not any(is_modified[trial_mask].any() for trial_mask in changed_masks)
