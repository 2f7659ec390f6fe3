"""Fusion weights and decision thresholds, and the user's overrides of them.

Calibration is not covered by the model's hash, so changing it does not invalidate cached voiceprints.
"""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from edgeverify.common.errors import EdgeVerifyError
from edgeverify.schema.modes import Mode
from edgeverify.schema.prompts import CHALLENGES_PER_ROUND

MIN_FALSE_ACCEPT_RATE = 1e-6
MAX_FALSE_ACCEPT_RATE = 0.5


def validate_false_accept_rate(rate: float | None) -> None:
    """Raise `EdgeVerifyError` unless `rate` is None or within the supported range."""
    if rate is not None and not MIN_FALSE_ACCEPT_RATE <= rate <= MAX_FALSE_ACCEPT_RATE:
        raise EdgeVerifyError(
            f"The false-accept rate must be from {MIN_FALSE_ACCEPT_RATE:g} to {MAX_FALSE_ACCEPT_RATE}, not {rate:g}."
        )


class ThresholdCurve(Struct, frozen=True, forbid_unknown_fields=True):
    """The accept threshold as a function of the false-accept rate.

    Attributes:
        rates: False accepts per attempt and profile, in increasing order.
        thresholds: The score in nats that gives each of `rates`.
    """

    rates: tuple[float, ...]
    thresholds: tuple[float, ...]

    def __post_init__(self) -> None:
        if not self.rates or len(self.rates) != len(self.thresholds):
            raise ValueError(
                f"rates and thresholds must have one nonzero length, not {len(self.rates)} and {len(self.thresholds)}"
            )
        if any(lower >= upper for lower, upper in pairwise((0.0, *self.rates))):
            raise ValueError(f"rates must be positive and increasing, not {self.rates}")

    def interpolate_threshold(self, rate: float) -> float:
        """Return the threshold at `rate`: linear in the log of the rate, and constant outside `rates`."""
        return float(np.interp(math.log(rate), np.log(self.rates), self.thresholds))

    def raise_thresholds(self, floors: "ThresholdCurve") -> "ThresholdCurve":
        """Return the maximum of this curve and `floors` at each of `rates`."""
        thresholds = map(max, self.thresholds, map(floors.interpolate_threshold, self.rates))
        return ThresholdCurve(self.rates, tuple(thresholds))


class TextCalibration(Struct, frozen=True, forbid_unknown_fields=True):
    """The fusion and bounds of the text LLR, in a text-dependent mode.

    Attributes:
        weights: The weight of each term of `verification.fusion_terms.TEXT_TERMS`. An absent term has weight 0.
        min_llr: A hypothesis whose text LLR is below this value gets `NO_SCORE`.
        threshold: A hypothesis whose text LLR is below this value is never accepted, at any false-accept rate.
    """

    weights: dict[str, float]
    min_llr: float
    threshold: float


class ModeCalibration(Struct, frozen=True, forbid_unknown_fields=True):
    """The fusion weights and decision thresholds of one mode.

    Attributes:
        speaker_weights: The weight of each term of `verification.fusion_terms.SPEAKER_TERMS`. An absent term has
            weight 0.
        text: None if the text is not scored, as in free mode.
        rates: As in `ThresholdCurve`.
        thresholds: As in `ThresholdCurve`.
        default_rate: The false-accept rate that applies when the caller specifies none.
        mean_score_margin: In challenge mode, how many nats below the threshold the mean of a round's scores may be.
    """

    speaker_weights: dict[str, float]
    text: TextCalibration | None
    rates: tuple[float, ...]
    thresholds: tuple[float, ...]
    default_rate: float
    mean_score_margin: float = 0.0

    @property
    def threshold_curve(self) -> ThresholdCurve:
        return ThresholdCurve(self.rates, self.thresholds)

    def get_accept_threshold(
        self, false_accept_rate: float | None = None, profile_count: int = 1, previous_scores: Sequence[float] = ()
    ) -> float:
        """Return the score in nats from which an attempt is accepted.

        An impostor can match any profile, so `false_accept_rate` (None: `default_rate`) is divided by `profile_count`.
        `previous_scores` are one profile's scores for the earlier challenges of a round. With them, a score also
        suffices if it brings the round's mean within `mean_score_margin` of the threshold.
        """
        rate = self.default_rate if false_accept_rate is None else false_accept_rate
        validate_false_accept_rate(rate)
        threshold = self.threshold_curve.interpolate_threshold(rate / profile_count)
        if not previous_scores:
            return threshold
        if profile_count != 1 or len(previous_scores) >= CHALLENGES_PER_ROUND:
            raise EdgeVerifyError(
                f"previous_scores needs one voiceprint and fewer than {CHALLENGES_PER_ROUND} scores, "
                f"not {profile_count} and {len(previous_scores)}."
            )
        required_total = (len(previous_scores) + 1) * (threshold - self.mean_score_margin)
        # A score at or above the threshold was rejected for another reason, and must not buy a lower one.
        return min(threshold, required_total - sum(min(score, threshold) for score in previous_scores))

    def raise_thresholds(self, floors: ThresholdCurve) -> "ModeCalibration":
        """Return a copy in which no threshold is below `floors`."""
        return replace(self, thresholds=self.threshold_curve.raise_thresholds(floors).thresholds)

    def apply_overrides(self, overrides: "ModeOverrides") -> "ModeCalibration":
        """Return this calibration, or the refitted one in `overrides`, with the overriding floors and rate."""
        calibration = overrides.refitted or self
        if overrides.threshold_floors is not None:
            calibration = calibration.raise_thresholds(overrides.threshold_floors)
        if overrides.default_rate is not None:
            calibration = replace(calibration, default_rate=overrides.default_rate)
        return calibration


class ModeOverrides(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """The user's changes to one mode's calibration. A field that is None changes nothing.

    Attributes:
        default_rate: Replaces `ModeCalibration.default_rate`.
        threshold_floors: Lower bounds on the thresholds, measured on too few trials for a refit.
        refitted: Replaces the model's calibration, before the other two fields are applied.
    """

    default_rate: float | None = None
    threshold_floors: ThresholdCurve | None = None
    refitted: ModeCalibration | None = None

    def add_threshold_floors(self, floors: ThresholdCurve) -> "ModeOverrides":
        """Return a copy whose floors are the maximum of `floors` and the existing ones."""
        if self.threshold_floors is not None:
            floors = floors.raise_thresholds(self.threshold_floors)
        return replace(self, threshold_floors=floors)

    def drop_fusion_weights(self) -> "ModeOverrides":
        """Return a copy in which `refitted` is reduced to its rate and to floors at its thresholds."""
        if self.refitted is None:
            return self
        calibration = self.refitted.apply_overrides(self)
        return ModeOverrides(calibration.default_rate, calibration.threshold_curve)


class CalibrationOverrides(Struct, frozen=True, forbid_unknown_fields=True):
    """The user's changes to the `Calibration` of the model with `model_hash`."""

    model_hash: str
    fused: dict[Mode, ModeOverrides] = {}
    llr_only: dict[Mode, ModeOverrides] = {}

    def get_modes(self, llr_only: bool) -> dict[Mode, ModeOverrides]:
        """Return the `llr_only` or the `fused` dictionary itself, not a copy."""
        return self.llr_only if llr_only else self.fused

    def drop_fusion_weights(self) -> "CalibrationOverrides":
        """Return the overrides that are valid for any model: rates and threshold floors.

        Fusion weights are specific to a model. Thresholds are not, since every model's scores are calibrated LLRs.
        """
        return CalibrationOverrides(
            self.model_hash,
            {mode: overrides.drop_fusion_weights() for mode, overrides in self.fused.items()},
            {mode: overrides.drop_fusion_weights() for mode, overrides in self.llr_only.items()},
        )


class Calibration(Struct, frozen=True, forbid_unknown_fields=True):
    """The calibration of each mode of the model with `model_hash`.

    Attributes:
        fused: For scoring with the GMM-UBM and the speaker networks.
        llr_only: For scoring without the speaker networks.
    """

    model_hash: str
    fused: dict[Mode, ModeCalibration] = {}
    llr_only: dict[Mode, ModeCalibration] = {}

    def get_modes(self, llr_only: bool) -> dict[Mode, ModeCalibration]:
        """Return the `llr_only` or the `fused` dictionary itself, not a copy."""
        return self.llr_only if llr_only else self.fused

    def apply_overrides(self, overrides: CalibrationOverrides) -> "Calibration":
        """Return a copy with `overrides` applied. A refitted mode is added if this calibration lacks it."""
        return Calibration(
            self.model_hash,
            _apply_mode_overrides(self.fused, overrides.fused),
            _apply_mode_overrides(self.llr_only, overrides.llr_only),
        )


def _apply_mode_overrides(
    calibrations: dict[Mode, ModeCalibration], overrides_by_mode: dict[Mode, ModeOverrides]
) -> dict[Mode, ModeCalibration]:
    result = dict(calibrations)
    for mode, overrides in overrides_by_mode.items():
        if (calibration := calibrations.get(mode, overrides.refitted)) is not None:
            result[mode] = calibration.apply_overrides(overrides)
    return result
