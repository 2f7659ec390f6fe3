"""The acoustic encoder's stage selection and capacity limit."""

import numpy as np
import pytest

from edgeverify.acoustic.encoder import AcousticEncoder
from edgeverify.features.frontend import StreamingFrontend
from tests.support.speech import read_demo_clip


@pytest.fixture
def frames(model):
    return StreamingFrontend(model.config.frontend, model.vad_network).process_clip(read_demo_clip("ada-phrase"))


@pytest.mark.parametrize(
    ("mode", "network_count", "has_step_features"), [("free", 2, False), ("phrase", 1, True), ("challenge", 2, True)]
)
def test_mode_selects_networks_and_reset_reproduces_output(model, frames, mode, network_count, has_step_features):
    encoder = AcousticEncoder(model, mode, use_speaker_networks=True)
    expected = encoder.encode_and_copy(frames)
    assert len(encoder.embedding_extractors) == network_count
    assert (expected.step_features is not None) == has_step_features
    encoder.reset()
    np.testing.assert_equal(encoder.encode_and_copy(frames), expected)


def test_block_longer_than_capacity_is_rejected(model, frames):
    encoder = AcousticEncoder(model, "free", use_speaker_networks=False, capacity_steps=8)
    with pytest.raises(ValueError, match="at most capacity_steps=8 steps, got 9"):
        encoder.encode_frames(frames.slice_steps(0, 9))
