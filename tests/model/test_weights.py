"""Quantization, and the shape checks that protect the kernels."""

from dataclasses import replace

import numpy as np
import pytest

from edgeverify.kernels.matmul import COLUMN_MULTIPLE
from edgeverify.model.config import LayerConfig
from edgeverify.model.weights import CHANNEL_MULTIPLE, quantize_layer, validate_network


def create_layer(input_count, channel_count, **options):
    config = LayerConfig(channel_count, **options)
    return quantize_layer(config, np.ones((input_count, channel_count)), np.zeros(channel_count))


def test_channel_multiple_equals_kernel_padding():
    assert CHANNEL_MULTIPLE == COLUMN_MULTIPLE


@pytest.mark.parametrize("bit_count", [6, 8])
def test_quantization_error_is_at_most_half_the_scale(bit_count):
    matrix = np.random.default_rng(0).normal(size=(50, 32))
    layer = quantize_layer(LayerConfig(32), matrix, np.zeros(32), bit_count)
    assert np.abs(layer.matrix).max() == 2 ** (bit_count - 1) - 1
    assert (np.abs(layer.matrix * layer.scale - matrix) <= 0.5001 * layer.scale).all()


@pytest.mark.parametrize(
    ("network", "message"),
    [
        ((), "strides must be 4"),
        ((create_layer(64, 32, stride=3),), "strides must be 4"),
        ((create_layer(64, 48, stride=4), create_layer(48, 4)), "layer 0 channels must be a multiple of 32, got 48"),
        ((create_layer(63, 32, stride=4),), r"layer 0 matrix must have shape \(64, 32\)"),
        ((create_layer(64, 32, stride=4, residual=True),), "layer 0 is residual"),
        ((create_layer(3, 32, stride=4, band_taps=3, band_stride=3),), "band_stride must divide 64"),
        ((create_layer(3, 32, stride=4, band_taps=3),), "must end with 1 band, got 64"),
    ],
)
def test_unsupported_architecture_is_rejected(network, message):
    with pytest.raises(ValueError, match=message):
        validate_network("network", network)


@pytest.mark.parametrize("name", ["attention", "output_statistics"])
def test_speaker_network_rejects_truncated_array(model, name):
    weights = model.speaker_networks[0]
    with pytest.raises(ValueError, match=f"{name} must have shape"):
        replace(weights, **{name: getattr(weights, name)[..., :-1]})
