"""The trial sets of each shipped calibration, scored once and cached.

A name is a rendered set, optionally followed by `+DISTORTION`. Delete `SETS/scored` after changing any scoring code.
"""

import pickle
from dataclasses import replace
from functools import lru_cache

import numpy as np
from distortions import DISTORTIONS

from edgeverify import load_model, read_audio
from edgeverify.common.atomic import write_atomically
from edgeverify.enrollment.builder import build_voiceprint
from edgeverify.evaluation.scoring import ScoredTrials, enroll_profiles, run_first_pass, run_second_pass
from edgeverify.evaluation.trials import read_trial_set

# Each system is a model name and whether it decides on the LLR alone.
SYSTEMS = {
    "default": ("default", False),
    "campplus": ("campplus", False),
    "llr-only": ("default", True),
    "classic": ("classic", True),
}
_COMMON_SETS = {
    "free": "free-clean free-street free-fixed emotion-clean long-spot",
    "phrase": "word-door months-clean months-street months-fixed",
    "challenge": "digits-street digits-fixed",
}
_FIRST_PASS_PHRASE_SETS = "phrase-clean passphrase-clean phrase-street swapped-door talk-door months-fixed+highpass"
_SYSTEM_SETS = {
    "default": {
        "free": "free-clean+suppressed free-door long-clean free-fixed+lowpass free-fixed+codec",
        "phrase": f"{_FIRST_PASS_PHRASE_SETS} phrase-door word-clean swapped-clean talk-clean months-door "
        "passphrase-street months-clean+suppressed",
        "challenge": "challenge-street challenge-clean challenge-door digits-clean digits-door digits-fixed+lowpass "
        "paced-clean extra-clean extra-door",
    },
    "campplus": {
        "free": "free-door free-telephone free-fixed+saturated",
        "phrase": "passphrase-street months-door",
        "challenge": "challenge-street digits-clean digits-door",
    },
    # With a second pass installed, the LLR alone also decides on telephone-band profiles.
    "llr-only": {
        "free": "free-clean+suppressed free-telephone",
        "phrase": f"{_FIRST_PASS_PHRASE_SETS} months-telephone",
        "challenge": "challenge-street challenge-clean digits-telephone extra-door",
    },
    "classic": {
        "free": "free-clean+suppressed free-fixed+lowpass",
        "phrase": _FIRST_PASS_PHRASE_SETS,
        "challenge": "challenge-clean digits-fixed+lowpass extra-door",
    },
}
# Conditions that no calibration has seen.
UNSEEN_SETS = {
    "default": {
        "free": "free-fixed+highpass free-fixed+saturated free-fixed+gated",
        "phrase": "months-fixed+saturated months-fixed+codec",
    }
}
_SETS_WITH_REPLAY_TRIALS = ("challenge-clean", "challenge-street")  # each such trial costs a pass over its file
# To save time, only every second test file is used in distorted sets, and by `campplus` outside these.
_FULL_CAMPPLUS_SETS = (
    "free-door",
    "free-telephone",
    "challenge-street",
    "digits-street",
    "months-",
    "passphrase-street",
)


def list_calibration_sets(system, mode):
    return f"{_COMMON_SETS[mode]} {_SYSTEM_SETS[system][mode]}".split()


def get_base_text(system, mode):
    """Return the built-in model's text calibration for `campplus`, whose second pass does not change the text LLR."""
    return load_model("default").get_mode_calibration(mode, llr_only=False).text if system == "campplus" else None


def create_audio_reader(set_name):
    if not (distortion := set_name.partition("+")[2]):
        return read_audio
    return lambda path: DISTORTIONS[distortion](read_audio(path)).astype(np.float32)


def select_test_files(trial_set, use_all):
    return set(sorted({trial.path for trial in trial_set.trials})[:: 1 if use_all else 2])


def select_trials(scored_trials, paths):
    """Return the part of `scored_trials` whose test file is in `paths`."""
    trial_set = scored_trials.trial_set
    rows = zip(trial_set.trials, scored_trials.attempts, scored_trials.durations, strict=True)
    trials, attempts, durations = map(list, zip(*(row for row in rows if row[0].path in paths), strict=True))
    return ScoredTrials(replace(trial_set, trials=trials), attempts, durations)


@lru_cache(maxsize=1)
def enroll_set(sets_directory, set_name, model_name):
    """Return the model, the trial set and its voiceprints. No enrollment is refused, which is the worst case."""
    rendered_name, _, distortion = set_name.partition("+")
    trial_set = read_trial_set(sets_directory / rendered_name)
    paths = select_test_files(trial_set, use_all=not distortion)
    trials = [
        trial
        for trial in trial_set.trials
        if trial.path in paths and (trial.label != "replay" or set_name in _SETS_WITH_REPLAY_TRIALS)
    ]
    trial_set = replace(trial_set, trials=trials)
    model = load_model(model_name, sets_directory / "state")
    return model, trial_set, enroll_profiles(model, trial_set, create_audio_reader(set_name), build_voiceprint)


def score_set(sets_directory, set_name, system):
    """Return the `ScoredTrials`. `campplus` must be installed in `SETS/state`, and needs `default` calibrated."""
    cache_path = sets_directory / "scored" / f"{system}-{set_name}.pickle"
    if not cache_path.exists():
        model_name, llr_only = SYSTEMS[system]
        read_samples = create_audio_reader(set_name)
        if system == "campplus":
            first_pass_result = score_set(sets_directory, set_name, "default")
            paths = select_test_files(first_pass_result.trial_set, set_name.startswith(_FULL_CAMPPLUS_SETS))
            model, _, voiceprints = enroll_set(sets_directory, set_name, model_name)
            scored_trials = run_second_pass(model, select_trials(first_pass_result, paths), voiceprints, read_samples)
        else:
            scored_trials = run_first_pass(*enroll_set(sets_directory, set_name, model_name), llr_only, read_samples)
        cache_path.parent.mkdir(exist_ok=True)
        write_atomically(cache_path, pickle.dumps(scored_trials))
    return pickle.loads(cache_path.read_bytes())
