"""Validation and stored keys of the model configuration."""

import msgspec
import pytest

from edgeverify.model.config import AdaptationConfig, FrontendConfig, LayerConfig, ModelConfig


@pytest.mark.parametrize(
    ("config_class", "name", "value"),
    [
        (FrontendConfig, "mel_band_count", 40),
        (FrontendConfig, "cepstrum_count", 25),
        (FrontendConfig, "delta_order", 3),
        (FrontendConfig, "low_hz", -1),
        (FrontendConfig, "high_hz", 8001),
        (FrontendConfig, "pre_emphasis", float("nan")),
        (FrontendConfig, "cmvn_prior_hops", -1),
        (AdaptationConfig, "relevance_factor", -1),
        (ModelConfig, "top_component_count", 0),
    ],
)
def test_out_of_range_value_is_rejected_with_its_name_and_value(config_class, name, value):
    with pytest.raises(ValueError, match=f"{name} must be .*, got {value}"):
        config_class(**{name: value})


@pytest.mark.parametrize(("name", "value"), [("stride", 0), ("taps", 0), ("band_taps", 2), ("band_taps", -1)])
def test_invalid_layer_parameter_is_rejected(name, value):
    with pytest.raises(ValueError, match=f"{name} must be .*, got {value}"):
        LayerConfig(32, **{name: value})


def test_limits_are_validated_on_decoding():
    with pytest.raises(msgspec.ValidationError, match="mel_band_count must be from 1 to 32, got 40"):
        msgspec.json.decode(b'{"front_end": {"mel_bands": 40}}', type=ModelConfig)
