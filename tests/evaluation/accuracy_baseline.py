"""Measures the default model's accuracy on one small trial set per mode. Run as a module, it records the baseline.

The audio passes through random rooms and noise, so that the error counts are not zero and a regression changes them.
"""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from edgeverify import load_model
from edgeverify.common.constants import SAMPLE_RATE
from edgeverify.evaluation.metrics import RankedScores, compute_cllr
from edgeverify.evaluation.results import assign_to_all_trials, evaluate_trials
from edgeverify.evaluation.scoring import score_trials
from edgeverify.evaluation.trials import read_trial_set
from edgeverify.schema.modes import MODES
from edgeverify.verification.early_rejection import REJECT_THRESHOLD
from tests.evaluation.trial_sets import TrialSetWriter, write_free_set
from tests.support.environment import CORPUS_DIRECTORY, REPOSITORY_ROOT
from tests.support.speech import OTHER_PHRASE, PHRASE, IsolatedWordSpeaker, change_tempo, read_cached_audio

BASELINE_PATH = REPOSITORY_ROOT / "benchmarks" / "accuracy" / "baseline.json"
_ENROLLMENT_TAKES = (1, 2, 3)
_TEST_TAKES = (4, 5, 6, 7, 8, 9)
_TEMPO_FACTORS = (0.5, 1.3, 2)


class _RandomChannel:
    """Adds silence, reverberation, and noise at an SNR of 15 to 25 dB. The sequence of conditions is seeded."""

    def __init__(self, corpus_directory):
        self._rng = np.random.default_rng(0)
        self._room_paths = sorted((corpus_directory / "dev/rooms").iterdir())
        self._noise_paths = sorted((corpus_directory / "dev/noise").iterdir())

    def process_audio(self, samples):
        response = read_cached_audio(self._rng.choice(self._room_paths))
        noise = read_cached_audio(self._rng.choice(self._noise_paths))
        padded = np.pad(samples, (SAMPLE_RATE // 2, SAMPLE_RATE))
        fft_size = 1 << (len(padded) + len(response)).bit_length()
        speech = np.fft.irfft(np.fft.rfft(padded, fft_size) * np.fft.rfft(response, fft_size))[: len(padded)]
        speech_rms = np.linalg.norm(speech) / np.sqrt(len(samples))
        noise = np.resize(np.roll(noise, self._rng.integers(len(noise))), len(speech))
        noise_gain = 10 ** (-self._rng.uniform(15, 25) / 20) / noise.std()
        return 0.03 * (speech / speech_rms + noise_gain * noise)


def _find_word_speakers(model, corpus_directory):
    directories = sorted((corpus_directory / "dev/words/arabic").iterdir())
    return {directory.name: IsolatedWordSpeaker(model, directory) for directory in directories}


def _write_phrase_set(speakers, output_directory, apply_channel):
    writer = TrialSetWriter(output_directory, "phrase")
    for name, speaker in speakers.items():
        for take_index in (*_ENROLLMENT_TAKES, *_TEST_TAKES):
            path = writer.write_audio(f"{name}-{take_index}", apply_channel(speaker.read_words(PHRASE, take_index)))
            if take_index in _ENROLLMENT_TAKES:
                writer.add_enrollment(name, path)
            else:
                writer.add_speaker_trials(speakers, name, path)
        for label, words in (("wrong-words", OTHER_PHRASE), ("near-miss", [*PHRASE[:-1], OTHER_PHRASE[-1]])):
            path = writer.write_audio(f"{name}-{label}", apply_channel(speaker.read_words(words)))
            writer.add_trial(name, path, label)
        for factor in _TEMPO_FACTORS:
            samples = apply_channel(change_tempo(speaker.read_words(PHRASE), factor))
            writer.add_trial(name, writer.write_audio(f"{name}-tempo-{factor}", samples), "other-pace")
    writer.write_tables()


def _write_challenge_set(speakers, output_directory, apply_channel):
    writer = TrialSetWriter(output_directory, "challenge")
    rng = np.random.default_rng(0)
    for name, speaker in speakers.items():
        for digit in "0123456789":
            for take_index in _ENROLLMENT_TAKES:
                samples = apply_channel(speaker.read_digits(digit, take_index))
                writer.add_enrollment(name, writer.write_audio(f"{name}-digit-{digit}-{take_index}", samples), digit)
        for take_index in _TEST_TAKES:
            digits = "".join(map(str, rng.permutation(10)))
            prompt = digits[:5]
            path = writer.write_audio(f"{name}-{take_index}", apply_channel(speaker.read_digits(prompt, take_index)))
            writer.add_speaker_trials(speakers, name, path, prompt)
            writer.add_trial(name, path, "near-replay", prompt.replace(prompt[take_index % 5], digits[5]))
        for factor in _TEMPO_FACTORS:
            samples = apply_channel(change_tempo(speaker.read_digits(prompt), factor))
            writer.add_trial(name, writer.write_audio(f"{name}-tempo-{factor}", samples), "other-pace", prompt)
    writer.write_tables()


def measure_accuracy(model, mode, corpus_directory, work_directory):
    """Write the trial set of `mode` to `work_directory`, and return its metrics under the model's own calibration."""
    apply_channel = _RandomChannel(corpus_directory).process_audio
    if mode == "free":
        write_free_set(corpus_directory, work_directory, apply_channel)
    else:
        write_set = {"phrase": _write_phrase_set, "challenge": _write_challenge_set}[mode]
        write_set(_find_word_speakers(model, corpus_directory), work_directory, apply_channel)
    scored_trials = score_trials(model, read_trial_set(work_directory), llr_only=False)
    assignment = assign_to_all_trials(scored_trials, model.get_mode_calibration(mode, False))
    results = evaluate_trials(scored_trials, assignment, None)

    labels = scored_trials.labels
    is_target = labels == "target"
    is_impostor = labels == "impostor"
    scores = np.maximum(results.scores, REJECT_THRESHOLD)
    eer = RankedScores(results.scores, is_target, is_impostor).compute_det_curve().compute_eer()
    label_masks = {label: labels == label for label in np.unique(labels).tolist()}
    return {
        "eer_percent": round(100 * eer, 2),
        "cllr": round(compute_cllr(scores, is_target, is_impostor), 4),
        "median_target_score": round(float(np.median(scores[is_target])), 2),
        "trial_counts": {label: int(mask.sum()) for label, mask in label_masks.items()},
        "accept_counts": {label: int(results.is_accepted[mask].sum()) for label, mask in label_masks.items()},
    }


def record_baseline():
    model = load_model()
    with TemporaryDirectory() as directory:
        baseline = {mode: measure_accuracy(model, mode, CORPUS_DIRECTORY, Path(directory, mode)) for mode in MODES}
    BASELINE_PATH.write_text(json.dumps(baseline, indent=2) + "\n")
    print(f"Wrote {BASELINE_PATH}. Review the diff before committing it.")


if __name__ == "__main__":
    record_baseline()
