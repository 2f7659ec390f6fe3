"""Consistency checks and calibration lookup of the in-memory model."""

from dataclasses import replace

import pytest

from edgeverify.common.errors import MissingCalibrationError
from edgeverify.model.calibration import Calibration
from edgeverify.model.config import FrontendConfig, ModelConfig


def test_feature_dimension_must_match_the_trained_arrays(model):
    with pytest.raises(ValueError, match=r"cmvn_prior must have shape \(2, 60\)"):
        replace(model, config=ModelConfig(FrontendConfig(delta_order=2)))


def test_vad_network_must_have_one_output_per_hop(model):
    with pytest.raises(ValueError, match="vad_network must have 4 outputs, got 128"):
        replace(model, vad_network=model.acoustic_unit_network)


def test_model_without_speaker_networks_uses_llr_only_calibration(model):
    calibration = replace(model, speaker_networks=()).get_mode_calibration("free", llr_only=False)
    assert calibration is model.get_mode_calibration("free", llr_only=True)
    assert calibration is not model.get_mode_calibration("free", llr_only=False)


def test_missing_calibration_error_names_the_mode(model):
    with pytest.raises(MissingCalibrationError, match="phrase mode"):
        replace(model, calibration=Calibration(model.hash)).get_mode_calibration("phrase", llr_only=False)
