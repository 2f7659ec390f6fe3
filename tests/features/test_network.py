"""The streaming network runtime, compared with the PyTorch implementation used in training."""

import numpy as np
import pytest

from edgeverify.features.network import StreamingNetwork
from edgeverify.model.config import FBANK_BAND_COUNT
from tests.support.environment import require_module

INPUTS = np.random.default_rng(0).normal(size=(200, FBANK_BAND_COUNT)).astype(np.float32)


@pytest.fixture(params=[0, 1, 2, -1], ids=["vad", "acoustic unit", "first speaker", "last speaker"])
def network_weights(model, request):
    speaker_networks = [weights.network for weights in model.speaker_networks]
    return [model.vad_network, model.acoustic_unit_network, *speaker_networks][request.param]


@pytest.mark.torch
def test_outputs_match_pytorch(network_weights):
    torch = require_module("torch")
    from edgeverify.training.torch_network import TorchNetwork

    torch.manual_seed(0)
    torch_network = TorchNetwork([layer.config for layer in network_weights]).eval()

    def compute_relative_error():
        expected = torch_network(torch.from_numpy(INPUTS)[None])[0].numpy()
        actual = StreamingNetwork(torch_network.export_weights(), FBANK_BAND_COUNT).compute_outputs(INPUTS)
        return np.linalg.norm(actual - expected) / np.linalg.norm(expected)

    with torch.no_grad():
        for convolution in torch_network.convolutions:
            convolution.norm.weight.uniform_(0.5, 1.5)
            convolution.norm.running_var.uniform_(0.5, 1.5)
            convolution.norm.bias.normal_(0, 0.3)
            convolution.norm.running_mean.normal_(0, 0.3)
        assert compute_relative_error() < 0.03  # dominated by 8-bit weight quantization

        for convolution in torch_network.convolutions:
            scale = convolution.weight.abs().amax(dim=1, keepdim=True) / 127
            convolution.weight.copy_((convolution.weight / scale).round() * scale)
        assert compute_relative_error() < 2e-4  # only 16-bit input quantization remains


def test_outputs_are_causal_and_identical_in_blocks_after_reset(network_weights):
    network = StreamingNetwork(network_weights, FBANK_BAND_COUNT)
    expected = network.compute_outputs(INPUTS)
    network.reset()
    actual = np.concatenate([network.compute_outputs(block) for block in np.split(INPUTS, [4, 8, 60, 196])])
    np.testing.assert_array_equal(actual, expected)
    assert expected.std(axis=0).max() > 0


def test_wrong_band_count_is_rejected(model):
    with pytest.raises(ValueError, match="layer 0 matrix must have shape"):
        StreamingNetwork(model.vad_network, 40)
    with pytest.raises(ValueError, match="inputs must have shape"):
        StreamingNetwork(model.vad_network, FBANK_BAND_COUNT).compute_outputs(INPUTS[:, :40])


def test_input_after_a_partial_step_is_rejected(model):
    network = StreamingNetwork(model.vad_network, FBANK_BAND_COUNT)
    assert len(network.compute_outputs(INPUTS[:7])) == 1
    with pytest.raises(ValueError, match="ended inside a step"):
        network.compute_outputs(INPUTS[:1])
