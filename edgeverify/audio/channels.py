"""Reduction of a recording's channels to mono."""

import numpy as np

from edgeverify.common.arrays import Floats
from edgeverify.common.errors import ChannelRequiredError, EdgeVerifyError

_MIN_CORRELATION = 0.5  # the magnitude from which two channels carry the same signal
_MIN_ACTIVE_POWER = 1e-6  # -60 dBFS; a channel that has never reached it is unused


class ChannelMixer:
    """Selects `channel` (from 1) of one stream with `channel_count` channels, or averages them if it is None.

    Before averaging, a channel is inverted if it would cancel the strongest one, as with a balanced microphone on a
    stereo input. More than two channels must all carry the same signal: a microphone array also records its own
    playback, which is not the speaker.
    """

    def __init__(self, channel_count: int, channel: int | None) -> None:
        if channel is not None and not 1 <= channel <= channel_count:
            raise EdgeVerifyError(f"the file has no channel {channel}: choose 1 to {channel_count}")
        self._channel = 1 if channel_count == 1 else channel
        self._scatter = np.zeros((channel_count, channel_count))  # the sum of x x^T over the centered frames so far
        self._is_active = np.zeros(channel_count, np.bool_)
        self._signs = np.ones(channel_count, np.float32)

    def mix_block(self, samples: Floats) -> Floats:
        """Reduce the next `samples` (frames, channels) to (frames,)."""
        if self._channel is not None:
            return samples[:, self._channel - 1].copy()
        channels = np.ascontiguousarray(samples.T)
        centered = channels - channels.mean(axis=1, keepdims=True)
        scatter = centered @ centered.T
        self._scatter += scatter
        self._is_active |= scatter.diagonal() > _MIN_ACTIVE_POWER * len(samples)

        norms = np.sqrt(self._scatter.diagonal()) + np.finfo(np.float32).tiny
        strongest = norms.argmax()
        correlations = self._scatter[strongest] / (norms[strongest] * norms)
        is_related = np.abs(correlations) >= _MIN_CORRELATION
        if len(channels) > 2 and (self._is_active & ~is_related).any():
            raise ChannelRequiredError(
                f"its {len(channels)} channels carry different signals, as a microphone array's do: select one"
            )
        signs = np.sign(correlations[is_related])
        self._signs[is_related] = signs * signs[:1]  # the first related channel keeps its polarity
        return np.asarray(self._signs / len(channels) @ channels, np.float32)
