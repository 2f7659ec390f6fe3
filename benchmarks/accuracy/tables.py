"""Print the tables of docs/accuracy.md: tables.py SHARED SETS [SYSTEM[:MODE] ...]

The calibration sets are cross-validated as by `edgeverify eval --folds`. The other sets use the shipped calibration.
"""

import sys
from pathlib import Path

import numpy as np
from scored_sets import SYSTEMS, UNSEEN_SETS, get_base_text, list_calibration_sets, score_set

from edgeverify import load_model
from edgeverify.evaluation.cross_validation import fit_fold_calibrations
from edgeverify.evaluation.metrics import RankedScores, SpeakerBootstrap
from edgeverify.evaluation.report import read_file_column
from edgeverify.evaluation.results import assign_to_all_trials, compute_household_false_accept_rate, evaluate_trials
from edgeverify.evaluation.tables import read_table
from edgeverify.evaluation.trials import WRONG_TEXT_LABELS
from edgeverify.schema.modes import MODES

SHARED_DIRECTORY, SETS_DIRECTORY = map(Path, sys.argv[1:3])
DEV_DIRECTORY = SHARED_DIRECTORY / "speech" / "dev"
FOLD_COUNT = 6
HOUSEHOLD_SIZE = 5
CORPORA = ("read", "words/arabic", "words/english", "digits", "months", "passphrases", "emotions")
# No design choice used these.
HELD_OUT_SPEAKERS = {path.name for corpus in CORPORA for path in sorted((DEV_DIRECTORY / corpus).iterdir())[2::3]}
HELD_OUT_NOISES = {path.stem for path in sorted((DEV_DIRECTORY / "street").iterdir())[2::3]}


def compute_eer(results, trial_mask):
    labels = results.scored_trials.labels
    ranked = RankedScores(results.scores, (labels == "target") & trial_mask, (labels == "impostor") & trial_mask)
    return ranked.compute_det_curve().compute_eer()


def find_held_out_trials(trial_set):
    """Return the masks of the trials that have a held-out enrolled speaker, and a held-out noise in either file."""
    files = {row["path"]: row for _, row in read_table(trial_set.directory / "files.tsv", ("path",))}
    enrollments = {entry.profile: files[entry.path] for entry in trial_set.enrollment_entries}
    pairs = [(enrollments[trial.profile], files[trial.path]) for trial in trial_set.trials]
    return (
        np.array([enrollment["speaker"] in HELD_OUT_SPEAKERS for enrollment, _ in pairs]),
        np.array([bool({enrollment["noise"], test["noise"]} & HELD_OUT_NOISES) for enrollment, test in pairs]),
    )


def print_results(title, results):
    """Print one line of percentages, and the median delay from the end of speech to an accept."""
    scored_trials = results.scored_trials
    labels = scored_trials.labels
    is_accepted = results.is_accepted
    is_target = labels == "target"
    is_impostor = labels == "impostor"
    figures = {}
    if is_target.any() and is_impostor.any():
        bootstrap = SpeakerBootstrap(*scored_trials.speakers)
        has_held_out_speaker, has_held_out_noise = find_held_out_trials(scored_trials.trial_set)
        figures["EER"] = compute_eer(results, True)
        figures["rejected"], figures["low"], figures["high"] = bootstrap.estimate_rate(~is_accepted, is_target)
        figures["text gate"] = 1 - results.has_text_match[is_target].mean()
        figures["impostors"] = is_accepted[is_impostor].mean()
        figures["household"] = compute_household_false_accept_rate(results, HOUSEHOLD_SIZE)
        figures["held-out EER"] = compute_eer(results, has_held_out_speaker)
        for name, trial_mask in ("held-out", has_held_out_speaker), ("held-out noise", has_held_out_noise):
            if trial_mask.any():
                figures[f"{name} rejected"] = 1 - is_accepted[is_target & trial_mask].mean()
                figures[f"{name} impostors"] = is_accepted[is_impostor & trial_mask].mean()
    for label in (*WRONG_TEXT_LABELS, "other-pace", "playback", "talk", "noise"):
        if (labels == label).any():
            figures[label] = is_accepted[labels == label].mean()
    cells = [f"{name} {100 * value:.3g}" for name, value in figures.items()]
    if scored_trials.trial_set.mode_config.is_text_dependent and (is_target & is_accepted).any():
        decision_seconds = np.array([decision.seconds for decision in results.decisions])
        delays = decision_seconds - read_file_column(scored_trials.trial_set, "speech_end")
        cells.append(f"delay {1000 * np.median(delays[is_target & is_accepted]):.0f} ms")
    print(f"{title}: {', '.join(cells)}", flush=True)


def report_mode(system, mode):
    names = list_calibration_sets(system, mode)
    scored_sets = [score_set(SETS_DIRECTORY, name, system) for name in names]
    assignments = fit_fold_calibrations(scored_sets, FOLD_COUNT, get_base_text(system, mode))
    for name, scored_trials, assignment in zip(names, scored_sets, assignments, strict=True):
        print_results(f"{system} {name}", evaluate_trials(scored_trials, assignment, None))
    model_name, llr_only = SYSTEMS[system]
    calibration = load_model(model_name, SETS_DIRECTORY / "state").get_mode_calibration(mode, llr_only)
    for name in UNSEEN_SETS.get(system, {}).get(mode, "").split():
        scored_trials = score_set(SETS_DIRECTORY, name, system)
        assignment = assign_to_all_trials(scored_trials, calibration)
        print_results(f"{system} {name} (unseen)", evaluate_trials(scored_trials, assignment, None))


def main():
    for argument in sys.argv[3:] or SYSTEMS:
        system, _, mode = argument.partition(":")
        for selected_mode in [mode] if mode else MODES:
            report_mode(system, selected_mode)


if __name__ == "__main__":
    main()
