"""Calibration fitting, directly and through `edgeverify calibrate`."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from edgeverify import load_model
from edgeverify.evaluation.calibration import estimate_thresholds, fit_calibration, select_all_trials
from edgeverify.evaluation.scoring import score_trials
from edgeverify.evaluation.trials import read_trial_set
from edgeverify.schema.modes import MODES
from edgeverify.storage.installed_models import SHIPPED_MODELS
from edgeverify.storage.model_paths import get_model_directory


@pytest.fixture(scope="module")
def scored_trials(model, free_set_directory):
    return score_trials(model, read_trial_set(free_set_directory), llr_only=False)


@pytest.mark.parametrize("llr_only", [False, True])
@pytest.mark.parametrize("model_name", SHIPPED_MODELS)
def test_shipped_thresholds_exist_for_every_mode_and_rise_with_profile_count(model_name, llr_only):
    model = load_model(model_name)
    for mode in MODES:
        calibration = model.get_mode_calibration(mode, llr_only)
        assert calibration.default_rate == 0.001
        assert (
            calibration.get_accept_threshold(0.01, 1)
            < calibration.get_accept_threshold(None, 1)
            < calibration.get_accept_threshold(None, 5)
            < calibration.get_accept_threshold(None, 20)
        )


def test_fitted_calibration_meets_its_rates_on_training_trials(scored_trials):
    calibration = fit_calibration([select_all_trials(scored_trials)])
    scores = scored_trials.compute_trial_scores(calibration)
    for rate in (0.05, 0.01, 0.001):
        assert (scores[scored_trials.labels == "impostor"] >= calibration.get_accept_threshold(rate)).mean() <= 2 * rate
    assert (scores[scored_trials.labels == "target"] >= calibration.get_accept_threshold(0.05)).mean() > 0.8


def test_threshold_fitted_on_few_speakers_has_a_margin_above_impostor_scores(scored_trials):
    calibration = fit_calibration([select_all_trials(scored_trials)])
    max_impostor_score = scored_trials.compute_trial_scores(calibration)[scored_trials.labels == "impostor"].max()
    assert calibration.get_accept_threshold() > max_impostor_score + 1


def test_small_trial_set_can_only_raise_thresholds(model, free_set_directory, run_cli, state_directory):
    assert "could only rise" in run_cli("calibrate", free_set_directory).stdout
    shipped = model.get_mode_calibration("free", False)
    overridden = load_model(state=state_directory).get_mode_calibration("free", False)
    assert overridden.speaker_weights == shipped.speaker_weights
    assert np.all(np.array(overridden.thresholds) >= shipped.thresholds)


def test_rate_is_saved_in_state_directory_without_changing_model_hash(model, run_cli, state_directory):
    assert run_cli("calibrate", "--false-accept-rate", 1e-4).exit_code == 0
    overridden_model = load_model(state=state_directory)
    assert overridden_model.hash == model.hash
    for mode in MODES:
        expected = model.get_mode_calibration(mode, False).get_accept_threshold(1e-4)
        assert overridden_model.get_mode_calibration(mode, False).get_accept_threshold() == expected


def test_costs_select_the_bayes_threshold(run_cli, state_directory):
    assert run_cli("calibrate", "--target-prior", 0.5, "--false-accept-cost", 100).exit_code == 0
    calibration = load_model(state=state_directory).get_mode_calibration("free", False)
    assert calibration.get_accept_threshold() == pytest.approx(np.log(100))


def test_new_model_requires_calibration(free_set_directory, run_cli, tmp_path):
    shutil.copy(get_model_directory("classic") / "model.npz", tmp_path)
    result = run_cli("eval", free_set_directory, "--model", tmp_path, "--false-accept-rate", 0.001)
    assert "run `edgeverify calibrate`" in result.stderr
    assert run_cli("calibrate", free_set_directory, "--model", tmp_path, "--bundle").exit_code == 0
    assert load_model(tmp_path).get_mode_calibration("free", False).default_rate == 0.001


@pytest.mark.parametrize(
    "options",
    [[], ["--false-accept-rate", 2], ["--target-prior", 1], ["--miss-cost", 3], ["no-such-directory"]],
)
def test_invalid_options_write_no_files(run_cli, state_directory, options):
    result = run_cli("calibrate", *options)
    assert (result.exit_code, result.stderr.count("\n")) == (2, 1)
    assert not state_directory.exists()


def test_free_mode_threshold_exceeds_noise_scores(model, scored_trials):
    calibration = model.get_mode_calibration("free", False)
    scores = scored_trials.compute_trial_scores(calibration)
    trials = list(scored_trials.trial_set.trials)
    trials[scores.argmax()] = trials[scores.argmax()]._replace(label="noise")
    relabeled = replace(scored_trials, trial_set=replace(scored_trials.trial_set, trials=trials))
    assert max(estimate_thresholds([select_all_trials(scored_trials)], calibration)[3:]) < scores.max()
    assert min(estimate_thresholds([select_all_trials(relabeled)], calibration)) > scores.max()
