"""The separation of an enrolled word from the noise around it, and the cost of the analysis."""

import tracemalloc

import numpy as np
import pytest

from edgeverify import Take, enroll
from edgeverify.common.constants import SAMPLE_RATE
from edgeverify.enrollment.builder import build_voiceprint
from edgeverify.enrollment.take_analysis import TakeAnalyzer
from tests.support.speech import read_cached_audio, read_demo_clip


@pytest.mark.parametrize("noise_name", ["crickets", "footsteps", "siren"])
def test_outdoor_noise_adds_no_states_to_digit_templates(model, corpus_directory, word_speakers, noise_name):
    noise = read_cached_audio(corpus_directory / "dev/street" / f"{noise_name}.opus")
    rng = np.random.default_rng(0)

    def count_states(snr_db):
        takes = []
        for digit in range(10):
            for take_index in (1, 2, 3):
                word = word_speakers[0].read_digits([digit], take_index)
                samples = np.pad(word, SAMPLE_RATE)
                segment = np.resize(np.roll(noise, rng.integers(len(noise))), len(samples))
                gain = word.std() / segment.std() * 10 ** (-snr_db / 20)
                takes.append(Take(samples + gain * segment, "challenge", digit))
        templates = build_voiceprint(model, "", takes).speaker_models["challenge"].templates
        return sum(template.states.step_count for template in templates)

    assert count_states(snr_db=15) == pytest.approx(count_states(snr_db=60), rel=0.2)


def test_measurements_do_not_depend_on_speaker_networks(model):
    take = Take(read_demo_clip("ada-phrase"), "phrase")
    expected, actual = (TakeAnalyzer(model, "phrase", flag).analyze_take(take) for flag in (True, False))
    assert (actual.speech_seconds, actual.snr_db) == (expected.speech_seconds, expected.snr_db)
    np.testing.assert_array_equal(actual.step_features.phonetic, expected.step_features.phonetic)
    np.testing.assert_array_equal(actual.step_features.silence_probability, expected.step_features.silence_probability)


def test_long_enrollment_allocates_at_most_twice_its_audio(model):
    clip = read_demo_clip("ada-enroll-free")
    enroll(model, "", [Take(clip)])  # loads the kernels
    take = Take(np.resize(clip, 300 * SAMPLE_RATE))
    tracemalloc.start()
    try:
        enroll(model, "", [take])
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 2 * take.samples.nbytes
