"""Measure `identify` for households on short clips: identification.py MODEL SET...

Each test file of a rendered free-mode set is cut after 1 s and after 2 s of speech. It is scored once against all of
the set's profiles, since a profile's score does not depend on the others, then decided for random households.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np

from edgeverify import EdgeVerifyError, Take, enroll, identify, load_model, read_audio
from edgeverify.common.constants import SAMPLE_RATE
from edgeverify.evaluation.tables import read_table
from edgeverify.evaluation.trials import read_trial_set

HOUSEHOLD_COUNT = 2000
LEADING_SECONDS = 0.3  # of audio before the speech
CASES = ((5, 0.001), (5, 0.02), (5, 0.2), (1, 0.2))  # household size and false-accept rate


def enroll_profiles(model, trial_set):
    """Return the voiceprint of each profile, or None if its enrollment is refused."""
    takes_by_profile = defaultdict(list)
    for entry in trial_set.enrollment_entries:
        takes_by_profile[entry.profile].append(Take(read_audio(trial_set.directory / entry.path)))
    voiceprints = dict.fromkeys(sorted(takes_by_profile))
    for profile, takes in takes_by_profile.items():
        try:
            voiceprints[profile] = enroll(model, profile, takes)
        except EdgeVerifyError as error:
            print(f"{trial_set.directory.name}: {profile} is refused, and counts as rejected: {error}")
    return voiceprints


def score_clips(model, trial_set, voiceprints, seconds, stride):
    """Return the scores (clips, profiles) of every `stride`th test file, and each clip's profile index."""
    profiles = list(voiceprints)
    rows = read_table(trial_set.directory / "files.tsv", ("path", "speech_start"))
    speech_starts = {row["path"]: float(row["speech_start"]) for _, row in rows}
    targets = [trial for trial in trial_set.trials if trial.label == "target"][::stride]
    scores = []
    for trial in targets:
        start = speech_starts[trial.path]
        span = slice(round(max(0, start - LEADING_SECONDS) * SAMPLE_RATE), round((start + seconds) * SAMPLE_RATE))
        clip = read_audio(trial_set.directory / trial.path)[span]
        matches = identify(model, filter(None, voiceprints.values()), clip)
        score_by_profile = {match.name: match.score for match in matches}
        scores.append([score_by_profile.get(profile, -np.inf) for profile in profiles])
    return np.array(scores), np.array([profiles.index(trial.profile) for trial in targets])


def measure_households(scores, speakers, profile_indices, household_size, threshold):
    """Return the percentages of right names and of wrong names for members, and of accepts for impostors."""
    rng = np.random.default_rng(0)
    is_selected = np.isin(speakers, profile_indices)
    scores = scores[is_selected]
    speakers = speakers[is_selected]
    outcomes = []
    for _ in range(HOUSEHOLD_COUNT):
        household = rng.choice(profile_indices, household_size, replace=False)
        is_accepted = scores[:, household].max(axis=1) >= threshold
        is_right = household[scores[:, household].argmax(axis=1)] == speakers
        outcomes.append([is_accepted, is_right, np.isin(speakers, household)])
    is_accepted, is_right, is_member = np.concatenate(outcomes, axis=1)
    selections = (is_accepted & is_right)[is_member], (is_accepted & ~is_right)[is_member], is_accepted[~is_member]
    return [100 * selection.mean() for selection in selections]


def print_rows(model, label, scores, speakers):
    calibration = model.get_mode_calibration("free", llr_only=False)
    indices = np.arange(scores.shape[1])
    for household_size, rate in CASES:
        threshold = calibration.get_accept_threshold(rate, household_size)
        values = [
            value
            for group in (indices, indices[2::3])  # all speakers, then the held-out ones
            for value in measure_households(scores, speakers, group, household_size, threshold)
        ]
        print(f"| {label} | {household_size} | {rate} | {' | '.join(f'{value:.2f}' for value in values)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("sets", nargs="+", type=Path)
    parser.add_argument("--seconds", nargs="+", type=float, default=[1, 2])
    parser.add_argument("--stride", type=int, default=1, help="use every Nth test file")
    arguments = parser.parse_args()
    model = load_model(arguments.model)
    print("| Set | Seconds | People | Rate | Right | Wrong | Impostors | Held out: right | Wrong | Impostors |")
    for directory in arguments.sets:
        trial_set = read_trial_set(directory)
        voiceprints = enroll_profiles(model, trial_set)
        for seconds in arguments.seconds:
            scores, speakers = score_clips(model, trial_set, voiceprints, seconds, arguments.stride)
            print_rows(model, f"{directory.name} | {seconds:g}", scores, speakers)


if __name__ == "__main__":
    main()
