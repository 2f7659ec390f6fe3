"""Accept thresholds, and how the user's overrides combine with a model's calibration."""

import pytest
from msgspec.structs import replace

from edgeverify.common.errors import EdgeVerifyError
from edgeverify.model.calibration import (
    Calibration,
    CalibrationOverrides,
    ModeCalibration,
    ModeOverrides,
    ThresholdCurve,
)

RATES = (0.0001, 0.01)
SHIPPED = ModeCalibration({"bias": 1.0}, None, RATES, (8.0, 2.0), 0.001)
REFITTED = ModeCalibration({"bias": 2.0}, None, RATES, (6.0, 3.0), 0.002)
FLOORS = ThresholdCurve(RATES, (7.0, 4.0))


def apply_free_overrides(overrides):
    calibration = Calibration("hash", {"free": SHIPPED}, {"free": SHIPPED}).apply_overrides(overrides)
    assert calibration.llr_only == {"free": SHIPPED}
    return calibration.fused["free"]


@pytest.mark.parametrize(
    ("rate", "profile_count", "expected_threshold"), [(None, 1, 5), (0.01, 1, 2), (0.01, 10, 5), (1e-6, 1, 8)]
)
def test_accept_threshold_is_interpolated_in_log_rate_per_profile(rate, profile_count, expected_threshold):
    assert SHIPPED.get_accept_threshold(rate, profile_count) == pytest.approx(expected_threshold)


@pytest.mark.parametrize("rate", [0, 1e-7, 0.6, float("nan")])
def test_rate_out_of_range_raises(rate):
    with pytest.raises(EdgeVerifyError, match="false-accept rate"):
        SHIPPED.get_accept_threshold(rate)


@pytest.mark.parametrize(
    ("rates", "thresholds"), [((), ()), (RATES, (1.0,)), (RATES[::-1], (1.0, 2.0)), ((0.0, 0.1), (2.0, 1.0))]
)
def test_invalid_threshold_curve_raises(rates, thresholds):
    with pytest.raises(ValueError, match="rates"):
        ThresholdCurve(rates, thresholds)


@pytest.mark.parametrize(
    ("mode_overrides", "expected"),
    [
        (ModeOverrides(), SHIPPED),
        (ModeOverrides(default_rate=0.01), replace(SHIPPED, default_rate=0.01)),
        (ModeOverrides(threshold_floors=FLOORS), replace(SHIPPED, thresholds=(8.0, 4.0))),
        (ModeOverrides(refitted=REFITTED), REFITTED),
        (ModeOverrides(0.01, FLOORS, REFITTED), replace(REFITTED, thresholds=(7.0, 4.0), default_rate=0.01)),
    ],
    ids=["none", "rate", "floors", "refitted", "all"],
)
def test_overrides_change_only_their_own_fields(mode_overrides, expected):
    assert apply_free_overrides(CalibrationOverrides("hash", {"free": mode_overrides})) == expected


def test_overrides_of_another_model_keep_their_rate_and_thresholds_but_not_their_weights():
    overrides = CalibrationOverrides("other hash", {"free": ModeOverrides(refitted=REFITTED)})
    expected = replace(SHIPPED, thresholds=(8.0, 3.0), default_rate=0.002)
    assert apply_free_overrides(overrides.drop_fusion_weights()) == expected


def test_uncalibrated_mode_is_added_only_by_a_refit():
    overrides = CalibrationOverrides("hash", {"free": ModeOverrides(refitted=REFITTED), "phrase": ModeOverrides(0.01)})
    assert Calibration("hash").apply_overrides(overrides).fused == {"free": REFITTED}


def test_added_floors_never_lower_existing_floors():
    overrides = ModeOverrides(threshold_floors=FLOORS).add_threshold_floors(ThresholdCurve(RATES, (9.0, 1.0)))
    assert overrides.threshold_floors == ThresholdCurve(RATES, (9.0, 4.0))


@pytest.mark.parametrize(
    ("previous_scores", "expected_threshold"),
    [((), 5), ((4.5,), 3.5), ((4.5, 3.0), 4.5), ((1.0,), 5), ((-1000.0, 4.9), 5), ((30.0,), 3)],
)
def test_scores_of_one_round_add_up(previous_scores, expected_threshold):
    calibration = ModeCalibration({}, None, (0.001,), (5.0,), default_rate=0.001, mean_score_margin=1.0)
    assert calibration.get_accept_threshold(previous_scores=previous_scores) == pytest.approx(expected_threshold)


@pytest.mark.parametrize(("profile_count", "previous_scores"), [(2, (4.0,)), (1, (4.0, 4.0, 4.0))])
def test_scores_add_up_only_within_one_round_of_one_profile(profile_count, previous_scores):
    calibration = ModeCalibration({}, None, (0.001,), (5.0,), default_rate=0.001, mean_score_margin=1.0)
    with pytest.raises(EdgeVerifyError, match="previous_scores"):
        calibration.get_accept_threshold(None, profile_count, previous_scores)
