"""Aligned speaker similarity, and its normalization by the enrollment's expected similarity."""

import numpy as np
import pytest

from edgeverify.acoustic.viterbi import RING_STEPS
from edgeverify.common.constants import SAMPLE_RATE
from edgeverify.verification.first_pass import FirstPassScorer
from edgeverify.verification.fusion import ScoreFusion
from edgeverify.verification.hypotheses import create_hypotheses
from tests.support.speech import PHRASE, pad_and_add_noise, read_demo_clip


def find_best_hypothesis(model, voiceprint, samples):
    batches = FirstPassScorer(model, [voiceprint], "phrase").score_clip(samples)
    hypotheses = np.concatenate([batch.hypotheses for batch in batches])
    return hypotheses[hypotheses["state_similarity"].argmax()] if len(hypotheses) else None


def test_aligned_similarity_separates_targets_from_impostors(model, word_speakers):
    def compute_similarity(enrolled_speaker, test_speaker):
        samples = pad_and_add_noise(test_speaker.read_words(PHRASE))
        hypothesis = find_best_hypothesis(model, enrolled_speaker.voiceprint, samples)
        return 0 if hypothesis is None else hypothesis["aligned_speaker_similarity"]

    target_similarities = [compute_similarity(speaker, speaker) for speaker in word_speakers]
    impostor_similarities = [
        compute_similarity(speaker, word_speakers[index - 1]) for index, speaker in enumerate(word_speakers)
    ]
    assert np.quantile(target_similarities, 0.1) > np.quantile(impostor_similarities, 0.9)


@pytest.mark.parametrize("gain", [1, 0.01])
def test_similarity_is_stable_across_gain_and_ring_buffer_wraparound(model, demo_voiceprints, gain):
    phrase = read_demo_clip("ada-phrase")
    preceding_speech = np.resize(read_demo_clip("ben-enroll-free"), round(19.8 * SAMPLE_RATE))
    expected = find_best_hypothesis(model, demo_voiceprints[0], phrase)
    actual = find_best_hypothesis(model, demo_voiceprints[0], gain * np.concatenate([preceding_speech, phrase]))
    assert actual["first_step"] < RING_STEPS < actual["end_step"]
    assert actual["aligned_speaker_similarity"] == pytest.approx(expected["aligned_speaker_similarity"], abs=0.1)
    assert actual["expected_similarity"] == pytest.approx(expected["expected_similarity"], abs=0.03)


@pytest.mark.parametrize("mode", ["phrase", "challenge"])
def test_expected_similarity_is_clamped_to_minimum(model, mode):
    hypotheses = create_hypotheses(3)
    hypotheses["expected_similarity"] = 0, 0.5, 0.7
    scores = ScoreFusion(model.get_mode_calibration(mode, llr_only=False)).compute_scores(hypotheses)
    llr_at_zero, llr_at_minimum, llr_above_minimum = scores["speaker_llr"]
    assert llr_at_zero == llr_at_minimum > llr_above_minimum
