"""The training loop and its checkpoints."""

import pytest

from edgeverify.model.config import FBANK_BAND_COUNT, LayerConfig


@pytest.mark.torch
def test_resumed_training_gives_identical_weights(torch, tmp_path, monkeypatch):
    from edgeverify.training.loop import train_module
    from edgeverify.training.torch_network import TorchNetwork

    monkeypatch.setattr("edgeverify.training.loop.DEVICE", torch.device("cpu"))  # a GPU is not deterministic
    monkeypatch.setattr("edgeverify.training.loop._CHECKPOINT_INTERVAL_STEPS", 200)

    def train_network(checkpoint_path, interrupt_step=None):
        torch.manual_seed(0)
        network = TorchNetwork([LayerConfig(16, linear=True)])

        def sample_batch(rng):
            return (rng.random((2, 4, FBANK_BAND_COUNT), "float32"),)

        def compute_loss(step, batch):
            if step == interrupt_step:
                raise KeyboardInterrupt
            return network(*batch).square().mean()

        losses = train_module(network, sample_batch, compute_loss, 300, 0, checkpoint_path)
        assert losses[-1] < losses[0] / 4
        return torch.nn.utils.parameters_to_vector(network.parameters())

    with pytest.raises(KeyboardInterrupt):
        train_network(tmp_path / "interrupted.pt", interrupt_step=250)
    resumed_weights = train_network(tmp_path / "interrupted.pt", interrupt_step=0)  # step 0 must not run again
    assert torch.equal(resumed_weights, train_network(tmp_path / "uninterrupted.pt"))
