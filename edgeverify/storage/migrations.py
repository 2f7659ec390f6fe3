"""Conversion of data that earlier releases stored. Migrations run in memory on load and never rewrite a file.

| Calibration format | Release | Layout |
|---|---|---|
| 1 | 0.1.0 | 19 positional speaker weights; a user's file is a full copy of the model's |
| 2 | 0.2.0 | as format 1, with challenge weights fitted on concatenated enrollment digits |
| 3 | 0.3.0 | as format 2, with 21 positional speaker weights |

The tables below describe released files. Do not update them when the current fusion terms change.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from msgspec import Struct

from edgeverify.model.calibration import (
    Calibration,
    CalibrationOverrides,
    ModeCalibration,
    ModeOverrides,
    TextCalibration,
)
from edgeverify.schema.modes import Mode

LEGACY_CALIBRATION_FORMATS = (1, 2, 3)

# Hashes of the models that earlier releases shipped under each name, oldest first. The user's rate and thresholds for
# these models still apply, so that an upgrade never lowers a threshold.
SUPERSEDED_MODEL_HASHES = {
    "default": (
        "09f5df01553cd17a7ea6833ea9ff8535a5e6ee16d938ad4c356d877b95e3c211",
        "969e0381e4a0b8cdd93bb9bd05368f253761ddd34bc07ae5c5c8d30988c132ed",
    ),
    "classic": ("4eb4b977825f2ce25fd2f42e806a7b51a75c55ebbf5e25f0e67105af9a393e66",),
}

# Term names in the order of the positional weights.
_FORMAT_2_SPEAKER_TERMS = (
    "bias",
    "inverse_sqrt_duration",
    "snr",
    "enrollment_snr",
    "llr",
    "llr_x_inverse_sqrt_duration",
    "llr_x_snr",
    "llr_x_enrollment_snr",
    "cosine",
    "cosine_x_inverse_sqrt_duration",
    "cosine_x_snr",
    "test_cohort_score",
    "enrollment_cohort_score",
    "mean_normalized_cosine",
    "mean_normalized_cosine_x_inverse_sqrt_duration",
    "mean_normalized_cosine_x_snr",
    "state_speaker_similarity",
    "state_similarity",
    "state_speaker_similarity_x_inverse_sqrt_duration",
)
_FORMAT_3_SPEAKER_TERMS = (*_FORMAT_2_SPEAKER_TERMS, "aligned_speaker_similarity", "expected_similarity")
_TEXT_TERMS = (
    *(
        name + suffix
        for name in (
            "bias",
            "snr",
            "state_similarity",
            "min_window_similarity",
            "step_similarity",
            "state_order_gap",
            "step_order_gap",
            "state_speaker_similarity",
            "max_mismatch_run",
        )
        for suffix in ("", "_x_short_template_weight")
    ),
    "competitor_margin",
    "extra_digit_count",
)

# Format 1 was fitted on digits enrolled in isolation. Concatenated enrollment digits raise every speaker's challenge
# score, and this offset in nats keeps impostors below the default false-accept rate with both shipped models.
_FORMAT_1_CHALLENGE_BIAS_OFFSET = -2.5

# Formats 1 to 3 precede score normalization, so their weights do not hold the false-accept rate on a shared channel.
# They apply to the normalized measurements with this bias offset in nats. With it, the model and weights that 0.3.0
# shipped stay below the default false-accept rate on the present calibration sets.
_UNNORMALIZED_BIAS_OFFSETS: dict[Mode, float] = {"free": -4.0, "phrase": -4.0, "challenge": -4.0}
# The terms that measured unnormalized similarity to the template, each with its factor at a typical duration.
_UNNORMALIZED_SIMILARITY_TERMS = {
    "aligned_speaker_similarity": 1.0,
    "state_speaker_similarity": 1.0,
    "state_speaker_similarity_x_inverse_sqrt_duration": 0.75,
}
_PSEUDO_IMPOSTOR_SIMILARITY = 0.2  # what normalization subtracts from those on an undistorted channel


class _LegacyModeCalibration(Struct, forbid_unknown_fields=True):
    voice_weights: tuple[float, ...]
    word_weights: tuple[float, ...]  # empty in free mode
    least_words: float
    right_words: float
    rates: tuple[float, ...]
    thresholds: tuple[float, ...]
    default_rate: float


class _LegacyCalibration(Struct, forbid_unknown_fields=True):
    model_hash: str
    fused: dict[Mode, _LegacyModeCalibration] = {}
    llr_only: dict[Mode, _LegacyModeCalibration] = {}


def migrate_model_calibration(document: Mapping[str, Any], format_version: int) -> Calibration:
    """Convert a calibration in one of `LEGACY_CALIBRATION_FORMATS` to named weights.

    Args:
        document: The decoded JSON object, without its `format` key.
        format_version: The value of that key.

    Raises:
        ValueError: `document` does not have the layout of `format_version`.
    """
    legacy = msgspec.convert(document, _LegacyCalibration)
    return Calibration(
        legacy.model_hash,
        {mode: _migrate_mode(mode, stored, format_version) for mode, stored in legacy.fused.items()},
        {mode: _migrate_mode(mode, stored, format_version) for mode, stored in legacy.llr_only.items()},
    )


def migrate_user_calibration(document: Mapping[str, Any], format_version: int) -> CalibrationOverrides:
    """Convert a user's legacy calibration to a refit. The parameters are those of `migrate_model_calibration`."""
    calibration = migrate_model_calibration(document, format_version)
    return CalibrationOverrides(
        calibration.model_hash,
        {mode: ModeOverrides(refitted=migrated) for mode, migrated in calibration.fused.items()},
        {mode: ModeOverrides(refitted=migrated) for mode, migrated in calibration.llr_only.items()},
    )


def _migrate_mode(mode: Mode, legacy: _LegacyModeCalibration, format_version: int) -> ModeCalibration:
    speaker_terms = _FORMAT_3_SPEAKER_TERMS if format_version == 3 else _FORMAT_2_SPEAKER_TERMS
    speaker_weights = _name_weights(speaker_terms, legacy.voice_weights)
    similarity_weight = sum(
        factor * speaker_weights.pop(term, 0.0) for term, factor in _UNNORMALIZED_SIMILARITY_TERMS.items()
    )
    bias_offset = _UNNORMALIZED_BIAS_OFFSETS[mode] + similarity_weight * _PSEUDO_IMPOSTOR_SIMILARITY
    if format_version == 1 and mode == "challenge":
        bias_offset += _FORMAT_1_CHALLENGE_BIAS_OFFSET
    speaker_weights["bias"] = speaker_weights.get("bias", 0.0) + bias_offset
    speaker_weights["aligned_speaker_similarity"] = similarity_weight
    text = None
    if legacy.word_weights:
        text = TextCalibration(_name_weights(_TEXT_TERMS, legacy.word_weights), legacy.least_words, legacy.right_words)
    return ModeCalibration(speaker_weights, text, legacy.rates, legacy.thresholds, legacy.default_rate)


def _name_weights(terms: Sequence[str], weights: Sequence[float]) -> dict[str, float]:
    """Return `{term: weight}` for the nonzero `weights`."""
    if len(weights) != len(terms):
        raise ValueError(f"expected {len(terms)} weights, got {len(weights)}")
    return {term: weight for term, weight in zip(terms, weights, strict=True) if weight}
