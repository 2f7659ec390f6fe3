import numpy as np
import pytest

from edgeverify.audio.channels import ChannelMixer
from edgeverify.common.errors import ChannelRequiredError

SIGNAL, OTHER_SIGNAL = np.random.default_rng(0).normal(0, 0.1, (2, 16000)).astype(np.float32)
SILENCE = np.zeros_like(SIGNAL)


def mix_channels(*channels):
    mixer = ChannelMixer(len(channels), None)
    return np.concatenate([mixer.mix_block(block) for block in np.split(np.stack(channels, axis=1), 10)])


@pytest.mark.parametrize(
    ("channels", "expected"),
    [
        ((SIGNAL, -SIGNAL), SIGNAL),
        ((SIGNAL, -3 * SIGNAL), 2 * SIGNAL),
        ((SIGNAL + 0.5, 0.5 - SIGNAL), SIGNAL),
        ((SIGNAL, OTHER_SIGNAL), (SIGNAL + OTHER_SIGNAL) / 2),
        ((SILENCE, SILENCE, SIGNAL, SILENCE), SIGNAL / 4),
        ((SILENCE, SILENCE, SILENCE), SILENCE),
    ],
)
def test_channels_are_averaged_without_cancellation(channels, expected):
    np.testing.assert_allclose(mix_channels(*channels), expected, atol=1e-6)


@pytest.mark.parametrize("playback_gain", [0.1, 10])
def test_playback_channel_that_starts_late_requires_a_channel(playback_gain):
    playback = playback_gain * OTHER_SIGNAL * (np.arange(len(SIGNAL)) > 12000)
    with pytest.raises(ChannelRequiredError):
        mix_channels(SIGNAL, SIGNAL, playback)
