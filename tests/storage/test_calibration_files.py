"""Reading and writing calibration files in the current format."""

import json

import pytest

from edgeverify.common.errors import EdgeVerifyError
from edgeverify.model.calibration import CalibrationOverrides, ModeOverrides, ThresholdCurve
from edgeverify.schema.modes import MODES
from edgeverify.storage.calibration_files import (
    get_user_calibration_path,
    read_model_calibration,
    read_user_calibration,
    write_model_calibration,
    write_user_calibration,
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "calibration.json"


def test_model_calibration_round_trips(model, path):
    write_model_calibration(path, model.calibration)
    assert read_model_calibration(path, model.hash) == model.calibration


def test_overrides_round_trip(model, path):
    overrides = CalibrationOverrides(
        model.hash,
        fused={"free": ModeOverrides(0.0002, ThresholdCurve((0.001, 0.01), (6.0, 3.0)))},
        llr_only={"phrase": ModeOverrides(refitted=model.get_mode_calibration("phrase", True))},
    )
    write_user_calibration(path, overrides)
    assert read_user_calibration(path, model.hash) == overrides


def test_setting_rate_stores_no_weights(model, run_cli, state_directory):
    assert run_cli("calibrate", "--false-accept-rate", 0.0002).exit_code == 0
    assert json.loads(get_user_calibration_path(state_directory, model.hash).read_text()) == {
        "format": 4,
        "model_hash": model.hash,
        "fused": {mode: {"default_rate": 0.0002} for mode in MODES},
        "llr_only": {},
    }


def test_absent_file_and_other_model_hash_give_no_overrides(path):
    assert read_user_calibration(path, "a") == CalibrationOverrides("a")
    write_user_calibration(path, CalibrationOverrides("b", {"free": ModeOverrides(0.01)}))
    assert read_user_calibration(path, "a") == CalibrationOverrides("a")


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (b"", "is corrupt"),
        (b"[]", "is corrupt"),
        (b'{"format": 4, "model_hash": "\xff"}', "is corrupt"),
        (b'{"format": 4, "model_hash": "a", "fused": {"free": {"rate": 0.01}}}', "is corrupt"),
        (b'{"format": 3, "model_hash": "a", "fused": {"free": {"default_rate": 0.01}}}', "is corrupt"),
        (b'{"format": 5, "model_hash": "a", "new_key": 1}', "format 5: upgrade edgeverify"),
    ],
)
def test_invalid_file_is_rejected(path, content, expected_message):
    path.write_bytes(content)
    with pytest.raises(EdgeVerifyError, match=expected_message):
        read_user_calibration(path, "a")
