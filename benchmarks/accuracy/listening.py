"""Measure the verifier on continuous audio: listening.py SHARED SETS

Counts the false accepts of five passphrases in audio that contains none of them, and compares the decisions on
concatenated trial files, as `scan` sees them, with those on separate files, as `eval` sees them.
"""

import sys
from collections import Counter
from pathlib import Path

import numpy as np

from edgeverify import Decision, Started, Verifier, load_model, read_audio
from edgeverify.common.constants import SAMPLE_RATE
from edgeverify.evaluation.scoring import enroll_profiles
from edgeverify.evaluation.trials import read_trial_set


def report_passphrase_false_accepts(model, dev_directory, set_directory):
    voiceprints = enroll_profiles(model, read_trial_set(set_directory))
    arabic_profiles = [name for name in voiceprints if name.startswith("ar-")]
    english_profiles = [name for name in voiceprints if name.startswith("words-")]
    profiles = [arabic_profiles[0], arabic_profiles[4], english_profiles[0], english_profiles[3], english_profiles[4]]
    speaker_directories = [next(dev_directory.glob(f"words/*/{name.rsplit('-', 1)[0]}")) for name in profiles]
    sources = {name: sorted((dev_directory / name).rglob("*.opus")) for name in ("read", "noise", "events")}
    # Sorted by word, so that consecutive files never form a passphrase.
    sources["the enrolled speakers' words"] = [
        path for directory in speaker_directories for path in sorted(directory.rglob("*.opus"))
    ]
    rng = np.random.default_rng(0)
    for title, paths in sources.items():
        verifier = Verifier(model, [voiceprints[name] for name in profiles], "phrase")
        events = []
        seconds = 0
        for path in paths:
            samples = np.pad(read_audio(path), (0, SAMPLE_RATE // 4))
            events += verifier.feed(samples + rng.normal(0, 1e-4, len(samples)))
            seconds += len(samples) / SAMPLE_RATE
        decisions = [event for event in events + verifier.finish() if isinstance(event, Decision)]
        accept_count = sum(decision.accepted for decision in decisions)
        max_score = max(decision.score for decision in decisions)
        print(f"{title}: {seconds / 60:.0f} min, {accept_count} accepts, highest score {max_score:.1f}")


def is_clip_accepted(verifier, samples):
    return any(isinstance(event, Decision) and event.accepted for event in verifier.feed(samples) + verifier.finish())


def find_accepted_files(events, file_end_seconds):
    """Return the indices of the concatenated files that the accepts among `events` belong to."""
    indices = set()
    attempt_start_seconds = 0
    for event in events:
        if isinstance(event, Started):
            attempt_start_seconds = event.seconds
        elif event.accepted:
            # A free-mode accept may follow the end of its file, and a phrase attempt may start in an earlier file.
            speech_midpoint = max(attempt_start_seconds, event.seconds - event.speech_seconds / 2 - 0.6)
            indices.add(min(int(np.searchsorted(file_end_seconds, speech_midpoint)), len(file_end_seconds) - 1))
    return indices


def report_concatenated_trials(model, set_directory, profile_stride):
    """Count each label's accepts on separate and on concatenated files, for every `profile_stride`th profile."""
    trial_set = read_trial_set(set_directory)
    voiceprints = enroll_profiles(model, trial_set)
    trial_counts = Counter()
    separate_accepts = Counter()
    concatenated_accepts = Counter()
    for profile in list(voiceprints)[::profile_stride]:
        trials = [trial for trial in trial_set.trials if trial.profile == profile]
        verifier_arguments = (model, [voiceprints[profile]], trial_set.mode)
        continuous_verifier = Verifier(*verifier_arguments)
        durations = []
        events = []
        for trial in trials:
            samples = read_audio(trial_set.directory / trial.path)
            durations.append(len(samples) / SAMPLE_RATE)
            events += continuous_verifier.feed(samples)
            trial_counts[trial.label] += 1
            separate_accepts[trial.label] += is_clip_accepted(Verifier(*verifier_arguments), samples)
        for index in find_accepted_files(events + continuous_verifier.finish(), np.cumsum(durations)):
            concatenated_accepts[trials[index].label] += 1
    for label, trial_count in trial_counts.items():
        print(
            f"{set_directory.name} {label}: of {trial_count}, {separate_accepts[label]} accepted as separate files "
            f"and {concatenated_accepts[label]} concatenated",
            flush=True,
        )


def main():
    shared_directory, sets_directory = map(Path, sys.argv[1:3])
    model = load_model()
    report_passphrase_false_accepts(model, shared_directory / "speech" / "dev", sets_directory / "phrase-clean")
    for set_name, profile_stride in (("free-clean", 5), ("free-door", 5), ("phrase-door", 9)):
        report_concatenated_trials(model, sets_directory / set_name, profile_stride)


if __name__ == "__main__":
    main()
