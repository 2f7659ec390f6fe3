"""`edgeverify calibrate`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer
from msgspec.structs import replace

from edgeverify.cli import options
from edgeverify.common.errors import EdgeVerifyError
from edgeverify.common.paths import get_state_directory
from edgeverify.common.text import escape_control_characters
from edgeverify.evaluation.calibration import (
    DetectionCosts,
    TrialSubset,
    can_refit,
    estimate_thresholds,
    fit_calibration,
    select_all_trials,
)
from edgeverify.evaluation.scoring import score_trials
from edgeverify.evaluation.trials import read_trial_set
from edgeverify.model.calibration import (
    CalibrationOverrides,
    ModeCalibration,
    ModeOverrides,
    ThresholdCurve,
    validate_false_accept_rate,
)
from edgeverify.schema.modes import MODES
from edgeverify.storage import calibration_files
from edgeverify.storage.model_files import CALIBRATION_FILE, load_model
from edgeverify.storage.model_paths import get_model_directory


def run_command(
    set_directories: Annotated[
        list[Path] | None,
        typer.Argument(metavar="SET...", help="Trial sets, or directories of SPEAKER/.../audio files."),
    ] = None,
    false_accept_rate: options.FalseAcceptRateOption = None,
    target_prior: Annotated[
        float | None, typer.Option(metavar="P", help="The prior probability of a target attempt, in place of a rate.")
    ] = None,
    miss_cost: Annotated[float, typer.Option(metavar="COST", help="The cost of rejecting a target.")] = 1,
    false_accept_cost: Annotated[float, typer.Option(metavar="COST", help="The cost of accepting an impostor.")] = 1,
    save_with_model: Annotated[
        bool, typer.Option("--bundle", help="Save in the model directory, not in the state directory.")
    ] = False,
    llr_only: options.LlrOnlyOption = False,
    model_name: options.ModelOption = None,
    state_directory: options.StateOption = None,
) -> None:
    """Fit the calibration to recordings of speakers outside training. Without any, only set the default rate."""
    validate_false_accept_rate(false_accept_rate)
    if target_prior is None and (miss_cost, false_accept_cost) != (1, 1):
        raise EdgeVerifyError("Costs need a prior: add --target-prior.")
    costs = None if target_prior is None else DetectionCosts(target_prior, miss_cost, false_accept_cost)
    if (costs and false_accept_rate) or not (set_directories or costs or false_accept_rate):
        raise EdgeVerifyError("Give recordings, or one of --false-accept-rate and --target-prior, or both.")
    state_directory = get_state_directory(state_directory)
    model = load_model(model_name, state_directory, apply_overrides=not save_with_model)
    if save_with_model and model.second_pass:
        raise EdgeVerifyError(f"--bundle needs a model directory, and {model.name} is an installed model: omit it.")
    llr_only = llr_only or not model.speaker_networks
    trial_sets = [read_trial_set(directory) for directory in set_directories or ()]
    current_calibrations = model.calibration.get_modes(llr_only)
    selected_modes = {trial_set.mode for trial_set in trial_sets} or set(current_calibrations)
    if not selected_modes:
        raise EdgeVerifyError(f"The model {model.name} has never been calibrated: give recordings.")

    if save_with_model:
        path = get_model_directory(model.name) / CALIBRATION_FILE
        overrides = CalibrationOverrides(model.hash)
    else:
        path = calibration_files.get_user_calibration_path(state_directory, model.hash)
        overrides = calibration_files.read_user_calibration(path, model.hash)
    overrides_by_mode = overrides.get_modes(llr_only)
    report_lines = []
    for mode in sorted(selected_modes, key=MODES.index):
        subsets = [
            select_all_trials(score_trials(model, trial_set, llr_only))
            for trial_set in trial_sets
            if trial_set.mode == mode
        ]
        current = current_calibrations.get(mode)
        stored_overrides = overrides_by_mode.get(mode, ModeOverrides())
        calibration, mode_overrides = _fit_mode(subsets, current, stored_overrides)
        if costs:
            rate = costs.compute_false_accept_rate(calibration)
        else:
            rate = false_accept_rate or (current or stored_overrides).default_rate or calibration.default_rate
        overrides_by_mode[mode] = replace(mode_overrides, default_rate=rate)
        threshold = calibration.get_accept_threshold(rate)
        report_lines.append(f"{mode}: accepts from a score of {threshold:.2f}, for a false-accept rate of {rate:.2g}")
        if subsets and current and not can_refit(subsets):
            report_lines.append(f"{mode}: too few speakers or trials to refit, so the thresholds could only rise")

    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if save_with_model:
        calibration_files.write_model_calibration(path, model.calibration.apply_overrides(overrides))
    else:
        calibration_files.write_user_calibration(path, overrides)
    print(*report_lines, escape_control_characters(f"Saved in {path}."), sep="\n")


def _fit_mode(
    subsets: Sequence[TrialSubset], current: ModeCalibration | None, overrides: ModeOverrides
) -> tuple[ModeCalibration, ModeOverrides]:
    """Return the mode's new calibration, and the overrides that produce it.

    `current` is the calibration in effect, which includes `overrides`. If `subsets` are too small for a refit, they
    only add threshold floors.
    """
    if current and not subsets:
        return current, overrides
    if current and not can_refit(subsets):
        floors = ThresholdCurve(current.rates, estimate_thresholds(subsets, current))
        return current.raise_thresholds(floors), overrides.add_threshold_floors(floors)
    refitted = fit_calibration(subsets)
    return refitted, ModeOverrides(refitted=refitted)
