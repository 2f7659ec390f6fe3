"""`edgeverify eval`."""

import sys
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from edgeverify.cli import options
from edgeverify.cli.views.report import print_warnings
from edgeverify.common.errors import EdgeVerifyError
from edgeverify.common.extras import require_extra
from edgeverify.common.paths import get_state_directory
from edgeverify.evaluation import kaldi
from edgeverify.evaluation.cross_validation import fit_fold_calibrations, validate_folds
from edgeverify.evaluation.report import compute_metrics
from edgeverify.evaluation.results import assign_to_all_trials, evaluate_trials, evaluate_uncalibrated, write_scores
from edgeverify.evaluation.scoring import score_trials
from edgeverify.evaluation.trials import read_trial_set
from edgeverify.model.calibration import validate_false_accept_rate
from edgeverify.storage.model_files import load_model

_TRIAL_SET_FILES = ("enroll.tsv", "trials.tsv", "files.tsv")
_KALDI_FILES = (kaldi.RECORDINGS_FILE, kaldi.SEGMENTS_FILE, kaldi.SPEAKERS_FILE, kaldi.TRIALS_FILE)


def run_command(
    set_path: Annotated[
        Path,
        typer.Argument(metavar="SET", help="A trial set or list, a Kaldi data directory, or SPEAKER/.../audio files."),
    ],
    data_directories: Annotated[
        list[Path] | None,
        typer.Option(
            "--data", metavar="DIR", help="The audio root or Kaldi data directory of a list. May be repeated."
        ),
    ] = None,
    scores_path: Annotated[
        Path | None, typer.Option("--scores", metavar="FILE", help="Write each trial's result as TSV.")
    ] = None,
    fold_count: Annotated[
        int | None, typer.Option("--folds", metavar="K", help="Cross-validate the calibration over K speaker folds.")
    ] = None,
    extra_set_paths: Annotated[
        list[Path] | None,
        typer.Option("--also", metavar="SET", help="With --folds, refit on this set too. May be repeated."),
    ] = None,
    household_size: Annotated[
        int, typer.Option("--household", min=1, metavar="N", help="Also report the rates for N enrolled profiles.")
    ] = 1,
    plot_directory: Annotated[
        Path | None, typer.Option("--plots", metavar="DIR", help="Write det.png and scores.png.")
    ] = None,
    as_json: options.JsonOption = False,
    false_accept_rate: options.FalseAcceptRateOption = None,
    llr_only: options.LlrOnlyOption = False,
    model_name: options.ModelOption = None,
    state_directory: options.StateOption = None,
) -> None:
    """Score a trial set with the streaming verifier, and report its error rates with 95% intervals over speakers."""
    model = load_model(model_name, get_state_directory(state_directory))
    trial_sets = [read_trial_set(path, data_directories or ()) for path in (set_path, *(extra_set_paths or ()))]
    labels = {trial.label for trial in trial_sets[0].trials}
    is_labeled = labels != {""}

    # Scoring is slow, so all options are validated first.
    validate_false_accept_rate(false_accept_rate)
    if fold_count is not None:
        validate_folds(trial_sets, fold_count)
    elif extra_set_paths:
        raise EdgeVerifyError("--also names more sets for --folds to refit on: add --folds.")
    mode = trial_sets[0].mode
    llr_only = llr_only or not model.speaker_networks
    needs_threshold = false_accept_rate is not None or household_size > 1
    is_uncalibrated = llr_only and mode not in model.calibration.llr_only and not needs_threshold
    calibration = None if fold_count or is_uncalibrated else model.get_mode_calibration(mode, llr_only)
    if scores_path:
        _validate_scores_path(scores_path, [set_path, *(data_directories or ())])
    elif not is_labeled:
        raise EdgeVerifyError(f"{set_path} has no labels, so there are no error rates: add --scores FILE.")
    if plot_directory:
        require_extra("plot", "matplotlib", "--plots")
        if not {"target", "impostor"} <= labels:
            raise EdgeVerifyError("--plots needs both `target` and `impostor` trials.")
        plot_directory.mkdir(parents=True, exist_ok=True)

    scored_sets = [score_trials(model, trial_set, llr_only) for trial_set in trial_sets]
    if calibration:
        results = evaluate_trials(scored_sets[0], assign_to_all_trials(scored_sets[0], calibration), false_accept_rate)
    elif fold_count:
        results = evaluate_trials(scored_sets[0], fit_fold_calibrations(scored_sets, fold_count)[0], false_accept_rate)
    else:
        print_warnings(f"{model.name} is not calibrated for {mode} mode: scores are mean frame LLRs, and none accepts")
        results = evaluate_uncalibrated(scored_sets[0])
    if scores_path:
        write_scores(results, scores_path)
    if plot_directory:
        from edgeverify.evaluation.plots import plot_det, plot_scores  # loads the optional matplotlib

        plot_det(results, plot_directory / "det.png")
        plot_scores(results, plot_directory / "scores.png")
    metrics = list(compute_metrics(results, household_size)) if is_labeled else []
    if as_json:
        print(msgspec.json.encode([metric._asdict() for metric in metrics]).decode())
    else:
        sys.stdout.writelines(f"{metric}\n" for metric in metrics)


def _validate_scores_path(scores_path: Path, input_paths: list[Path]) -> None:
    if scores_path.is_dir() or not scores_path.parent.is_dir():
        raise EdgeVerifyError(f"Cannot write {scores_path}: name a file in a directory that exists.")
    directories = [path if path.is_dir() else path.parent for path in input_paths]
    table_paths = [directory / filename for directory in directories for filename in _TRIAL_SET_FILES + _KALDI_FILES]
    if scores_path.resolve() in {path.resolve() for path in input_paths + table_paths}:
        raise EdgeVerifyError(f"{scores_path} is part of the trial set: write the scores to another file.")
