"""The speaker network's training head."""

import numpy as np
import pytest

from edgeverify.training.embedding import pool_network_outputs


@pytest.mark.torch
def test_differentiable_pooling_matches_verifier_pooling(torch):
    from edgeverify.training.speaker_network import LAYERS, SpeakerClassifier

    torch.manual_seed(0)
    classifier = SpeakerClassifier(class_count=2)
    outputs = torch.randn(38, LAYERS[-1].channels).relu()
    outputs[:, 0] = 0  # a constant channel, to which the variance floor applies
    expected = classifier.pool_outputs(outputs[None])[0].detach().sqrt().numpy()  # the verifier adds a square root
    pooled, _ = pool_network_outputs(outputs.numpy(), classifier.export_attention())
    np.testing.assert_allclose(pooled, expected, rtol=1e-4, atol=1e-6)
