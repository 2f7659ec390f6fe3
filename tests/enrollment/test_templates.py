"""Word templates and their expected similarity."""

import numpy as np
import pytest

from edgeverify import Take
from edgeverify.common.constants import STEP_SAMPLES
from edgeverify.demo.clips import load_enrollment_takes
from edgeverify.enrollment.take_analysis import TakeAnalyzer
from edgeverify.enrollment.templates import Alignment, build_template, compute_expected_similarity
from edgeverify.model.voiceprint import StepFeatures

STATE_COUNT = 200


def normalize_rows(vectors):
    return (vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)).astype(np.float32)


@pytest.mark.parametrize("take_count", [2, 3, 12])
@pytest.mark.parametrize("noise_scale", [0.3, 1])
def test_expected_similarity_predicts_similarity_of_held_out_take(take_count, noise_scale):
    rng = np.random.default_rng(0)
    means = rng.normal(size=(STATE_COUNT, 64))
    held_out, *enrolled = normalize_rows(means + noise_scale * rng.normal(size=(take_count + 1, STATE_COUNT, 64)))
    takes = [StepFeatures(vectors, vectors, np.zeros(STATE_COUNT)) for vectors in enrolled]
    identity_alignment = Alignment(0, np.arange(STATE_COUNT), np.zeros(STATE_COUNT))
    predicted = compute_expected_similarity(takes, [identity_alignment] * take_count)
    measured = (held_out * normalize_rows(np.sum(enrolled, axis=0))).sum(axis=1)
    assert predicted.mean() == pytest.approx(measured.mean(), abs=0.02)


@pytest.mark.parametrize("kept_fraction", [0.15, 0.6, 0.75])
def test_truncated_take_does_not_shorten_template(model, kept_fraction):
    takes = [take for take in load_enrollment_takes("ada") if take.mode == "phrase"][:3]
    analyzer = TakeAnalyzer(model, "phrase")
    sequences = [analyzer.analyze_take(take).step_features for take in takes]
    complete_step_count = build_template(sequences).step_count
    speech_steps = np.flatnonzero(sequences[0].silence_probability < 0.8)
    end_step = speech_steps[round(kept_fraction * len(speech_steps))]
    samples = takes[0].samples.copy()
    samples[(analyzer.analyze_take(takes[0]).origin_step + end_step) * STEP_SAMPLES :] = 0
    truncated = analyzer.analyze_take(Take(samples, "phrase")).step_features
    assert complete_step_count > 25
    assert build_template([truncated, *sequences[1:]]).step_count >= 0.9 * complete_step_count
