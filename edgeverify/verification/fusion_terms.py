"""The terms of the two linear fusions. Calibration files store each weight under its term's name.

A term is the product of the inputs listed in its row; the empty product is 1. An input is a measurement field of the
hypothesis or one of `DERIVED_INPUTS`. To add a term, add a row: existing calibrations give it weight 0.
"""

from collections.abc import Mapping

import numpy as np

from edgeverify.kernels.jit import inline_kernel
from edgeverify.schema.prompts import PROMPT_DIGITS

TermTable = Mapping[str, tuple[str, ...]]

SPEAKER_TERMS: TermTable = {
    "bias": (),
    "inverse_sqrt_duration": ("inverse_sqrt_duration",),
    "snr": ("snr",),
    "enrollment_snr": ("enrollment_snr",),
    "llr": ("normalized_llr",),
    "llr_x_inverse_sqrt_duration": ("normalized_llr", "inverse_sqrt_duration"),
    "llr_x_snr": ("normalized_llr", "snr"),
    "llr_x_enrollment_snr": ("normalized_llr", "enrollment_snr"),
    "cosine": ("cosine_margin",),
    "cosine_x_inverse_sqrt_duration": ("cosine_margin", "inverse_sqrt_duration"),
    "cosine_x_snr": ("cosine_margin", "snr"),
    "test_cohort_score": ("total_test_cohort_score",),
    "enrollment_cohort_score": ("total_enrollment_cohort_score",),
    "mean_normalized_cosine": ("mean_normalized_cosine_margin",),
    "mean_normalized_cosine_x_inverse_sqrt_duration": ("mean_normalized_cosine_margin", "inverse_sqrt_duration"),
    "mean_normalized_cosine_x_snr": ("mean_normalized_cosine_margin", "snr"),
    "state_similarity": ("state_similarity",),
    "aligned_speaker_similarity": ("aligned_speaker_similarity",),
    "expected_similarity": ("clamped_expected_similarity",),
    "second_pass_cosine": ("second_pass_margin",),
    "second_pass_cosine_x_inverse_sqrt_duration": ("second_pass_margin", "inverse_sqrt_duration"),
    "second_pass_cosine_x_enrollment_snr": ("second_pass_margin", "enrollment_snr"),
}

TEXT_TERMS: TermTable = {
    "bias": (),
    "bias_x_short_template_weight": ("short_template_weight",),
    "snr": ("snr",),
    "snr_x_short_template_weight": ("snr", "short_template_weight"),
    "state_similarity": ("capped_state_similarity",),
    "state_similarity_x_short_template_weight": ("capped_state_similarity", "short_template_weight"),
    "min_window_similarity": ("capped_min_window_similarity",),
    "min_window_similarity_x_short_template_weight": ("capped_min_window_similarity", "short_template_weight"),
    "step_similarity": ("capped_step_similarity",),
    "step_similarity_x_short_template_weight": ("capped_step_similarity", "short_template_weight"),
    "state_order_gap": ("state_order_gap",),
    "state_order_gap_x_short_template_weight": ("state_order_gap", "short_template_weight"),
    "step_order_gap": ("step_order_gap",),
    "step_order_gap_x_short_template_weight": ("step_order_gap", "short_template_weight"),
    "state_speaker_similarity": ("capped_state_speaker_similarity",),
    "state_speaker_similarity_x_short_template_weight": ("capped_state_speaker_similarity", "short_template_weight"),
    "max_mismatch_run": ("sqrt_max_mismatch_run",),
    "max_mismatch_run_x_short_template_weight": ("sqrt_max_mismatch_run", "short_template_weight"),
    "expected_similarity": ("clamped_expected_similarity",),
    "competitor_margin": ("sqrt_competitor_margin",),
    "extra_digit_count": ("extra_digit_count",),
}

BUILT_IN_EMBEDDING_INPUTS = frozenset(
    ("cosine_margin", "mean_normalized_cosine_margin", "total_test_cohort_score", "total_enrollment_cohort_score")
)

# The inputs that derive_inputs computes from the measurements.
DERIVED_INPUTS = (
    "inverse_sqrt_duration",
    "snr",
    "enrollment_snr",
    "cosine_margin",
    "mean_normalized_cosine_margin",
    "total_test_cohort_score",
    "total_enrollment_cohort_score",
    "clamped_expected_similarity",
    "second_pass_margin",
    "short_template_weight",
    "capped_state_similarity",
    "capped_min_window_similarity",
    "capped_step_similarity",
    "capped_state_speaker_similarity",
    "sqrt_max_mismatch_run",
    "sqrt_competitor_margin",
    "extra_digit_count",
)

f32 = np.float32
_SNR_SCALE_DB = f32(30)
# The range of durations in the calibration data. Clamping to it prevents extrapolation.
_MIN_DURATION_SECONDS = f32(0.25)
_MAX_DURATION_SECONDS = f32(3)
# A lower expected similarity raises the score. Outside this range the takes are inconsistent or are duplicates.
_MIN_EXPECTED_SIMILARITY = f32(0.5)
_MAX_EXPECTED_SIMILARITY = f32(0.8)
# A pretrained embedding is less sensitive to the channel, and its pseudo-impostors retain more of the target's voice.
_SECOND_PASS_NORMALIZATION_WEIGHT = f32(0.5)
_SHORT_TEMPLATE_STATES = f32(8)  # one short word
_LONG_TEMPLATE_STATES = f32(32)  # three words
# The text fusion learns negative weights for overall similarity, because a target's wrong digits are more similar
# than an impostor's correct ones. Without this cap, a near-exact answer would score as wrong text.
_MAX_STEP_SIMILARITY = f32(0.75)


@inline_kernel
def _clamp_value(value: np.float32, minimum: np.float32, maximum: np.float32) -> np.float32:
    return min(max(value, minimum), maximum)


@inline_kernel
def derive_inputs(inputs: np.void) -> None:
    """Set the `DERIVED_INPUTS` fields of the record `inputs` from its measurement fields."""
    duration = _clamp_value(inputs["speech_seconds"], _MIN_DURATION_SECONDS, _MAX_DURATION_SECONDS)
    inputs["inverse_sqrt_duration"] = f32(1) / np.sqrt(duration)
    inputs["snr"] = inputs["snr_db"] / _SNR_SCALE_DB
    inputs["enrollment_snr"] = inputs["enrollment_snr_db"] / _SNR_SCALE_DB

    inputs["cosine_margin"] = inputs["cosine"] - inputs["test_cohort_score"] - inputs["enrollment_cohort_score"]
    inputs["mean_normalized_cosine_margin"] = (
        inputs["mean_normalized_cosine"]
        - inputs["mean_normalized_test_cohort_score"]
        - inputs["mean_normalized_enrollment_cohort_score"]
    )
    inputs["total_test_cohort_score"] = inputs["test_cohort_score"] + inputs["mean_normalized_test_cohort_score"]
    inputs["total_enrollment_cohort_score"] = (
        inputs["enrollment_cohort_score"] + inputs["mean_normalized_enrollment_cohort_score"]
    )
    inputs["clamped_expected_similarity"] = _clamp_value(
        inputs["expected_similarity"], _MIN_EXPECTED_SIMILARITY, _MAX_EXPECTED_SIMILARITY
    )
    inputs["second_pass_margin"] = (
        inputs["second_pass_cosine"] - _SECOND_PASS_NORMALIZATION_WEIGHT * inputs["second_pass_pseudo_impostor_cosine"]
    )

    inputs["short_template_weight"] = _clamp_value(
        (_LONG_TEMPLATE_STATES - inputs["state_count"]) / (_LONG_TEMPLATE_STATES - _SHORT_TEMPLATE_STATES),
        f32(0),
        f32(1),
    )
    excess_similarity = max(inputs["step_similarity"] - _MAX_STEP_SIMILARITY, f32(0))
    inputs["capped_state_similarity"] = inputs["state_similarity"] - excess_similarity
    inputs["capped_min_window_similarity"] = inputs["min_window_similarity"] - excess_similarity
    inputs["capped_step_similarity"] = inputs["step_similarity"] - excess_similarity
    inputs["capped_state_speaker_similarity"] = inputs["state_speaker_similarity"] - excess_similarity
    inputs["sqrt_max_mismatch_run"] = np.sqrt(inputs["max_mismatch_run"])
    inputs["sqrt_competitor_margin"] = np.sqrt(inputs["competitor_margin"])
    inputs["extra_digit_count"] = max(inputs["digit_count"] - f32(PROMPT_DIGITS), f32(0))
