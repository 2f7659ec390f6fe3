"""`ScoreFusion` and the term tables, on synthetic hypotheses."""

import numpy as np
import pytest

from edgeverify.common.errors import EdgeVerifyError
from edgeverify.model.calibration import ModeCalibration, TextCalibration
from edgeverify.schema.events import NO_SCORE
from edgeverify.verification.fusion import ScoreFusion, compute_term_matrix
from edgeverify.verification.fusion_terms import DERIVED_INPUTS, SPEAKER_TERMS, TEXT_TERMS
from edgeverify.verification.hypotheses import MEASUREMENT_FIELDS, create_hypotheses


def create_fusion(speaker_weights, text=None):
    return ScoreFusion(ModeCalibration(speaker_weights, text, rates=(0.001,), thresholds=(5.0,), default_rate=0.001))


def create_random_hypotheses(count):
    rng = np.random.default_rng(0)
    hypotheses = create_hypotheses(count)
    for name in MEASUREMENT_FIELDS:
        hypotheses[name] = rng.random(count)
    return hypotheses


def test_input_names_are_unique_and_defined():
    input_names = [*MEASUREMENT_FIELDS, *DERIVED_INPUTS]
    assert len(set(input_names)) == len(input_names)
    used_names = {name for table in (SPEAKER_TERMS, TEXT_TERMS) for factors in table.values() for name in factors}
    assert set(DERIVED_INPUTS) <= used_names <= set(input_names)


def test_llrs_equal_the_term_matrix_times_the_weights():
    rng = np.random.default_rng(1)
    hypotheses = create_random_hypotheses(20)
    speaker_weights = rng.normal(size=len(SPEAKER_TERMS))
    text_weights = rng.normal(size=len(TEXT_TERMS))
    text = TextCalibration(dict(zip(TEXT_TERMS, text_weights, strict=True)), min_llr=0, threshold=0)
    scores = create_fusion(dict(zip(SPEAKER_TERMS, speaker_weights, strict=True)), text).compute_scores(hypotheses)
    expected_speaker_llrs = compute_term_matrix(hypotheses, SPEAKER_TERMS) @ speaker_weights
    assert scores["speaker_llr"] == pytest.approx(expected_speaker_llrs, abs=1e-5)
    assert scores["text_llr"] == pytest.approx(compute_term_matrix(hypotheses, TEXT_TERMS) @ text_weights, abs=1e-5)


def test_weights_are_matched_by_name_and_absent_terms_have_weight_zero():
    hypotheses = create_random_hypotheses(6)[::2]  # not contiguous
    scores = create_fusion({"llr": 3.0, "bias": -1.0}).compute_scores(hypotheses)
    assert scores["speaker_llr"] == pytest.approx(3 * hypotheses["normalized_llr"] - 1, abs=1e-6)


def test_new_term_requires_only_a_table_row(monkeypatch):
    monkeypatch.setitem(SPEAKER_TERMS, "vad_x_enrollment_snr", ("mean_vad_logit", "enrollment_snr"))
    hypotheses = create_random_hypotheses(5)
    expected = hypotheses["mean_vad_logit"] * hypotheses["enrollment_snr_db"] / 30
    scores = create_fusion({"vad_x_enrollment_snr": 1.0}).compute_scores(hypotheses)
    assert scores["speaker_llr"] == pytest.approx(expected, abs=1e-6)
    assert compute_term_matrix(hypotheses, SPEAKER_TERMS)[:, -1] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("speaker_weights", "text"), [({"pitch": 1.0}, None), ({}, TextCalibration({"pitch": 1.0}, 0, 0))]
)
def test_unknown_term_raises(speaker_weights, text):
    with pytest.raises(EdgeVerifyError, match="unknown fusion term 'pitch'"):
        create_fusion(speaker_weights, text)


@pytest.mark.parametrize(
    ("text_llr", "fields", "expected_score", "expected_flags"),
    [
        pytest.param(None, {}, 10, {"is_text_match"}, id="no text calibration"),
        pytest.param(None, {"early_decision_weight": 0.5}, 9, {"is_text_match"}, id="early decision penalty"),
        pytest.param(4, {}, 10, {"is_text_match"}, id="at the text threshold"),
        pytest.param(3, {}, 3, set(), id="below the text threshold"),
        pytest.param(-2, {}, NO_SCORE, set(), id="below the minimum text LLR"),
        pytest.param(5, {"snr_db": 2}, NO_SCORE, {"is_text_match", "is_too_noisy"}, id="low SNR"),
        pytest.param(5, {"digit_count": 7}, 10, {"is_text_match"}, id="two extra digits"),
        pytest.param(5, {"digit_count": 8}, NO_SCORE, {"is_text_match", "has_extra_digits"}, id="three extra digits"),
        pytest.param(
            5, {"leading_digit_ratio": 0.5}, NO_SCORE, {"is_text_match", "has_extra_digits"}, id="leading digit"
        ),
    ],
)
def test_score_and_flags(text_llr, fields, expected_score, expected_flags):
    text = None if text_llr is None else TextCalibration({"bias": text_llr}, min_llr=-1, threshold=4)
    hypotheses = create_hypotheses(1)
    for name, value in {"snr_db": 20, **fields}.items():
        hypotheses[name] = value
    [fused] = create_fusion({"bias": 10.0}, text).compute_scores(hypotheses)
    assert fused["score"] == expected_score
    assert {flag for flag in ("is_text_match", "is_too_noisy", "has_extra_digits") if fused[flag]} == expected_flags
