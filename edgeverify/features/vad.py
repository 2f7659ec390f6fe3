"""Standalone voice activity detection (VAD), for level meters and enrollment progress."""

import numpy as np

from edgeverify.common.arrays import Bools, Floats
from edgeverify.features.frontend import StreamingFrontend
from edgeverify.model.model import Model


class VoiceActivityDetector:
    """Runs the VAD network of `model` on one audio stream."""

    def __init__(self, model: Model) -> None:
        self._frontend = StreamingFrontend(model.config.frontend, model.vad_network)

    def detect_speech(self, samples: Floats) -> Bools:
        """Consume 16 kHz `samples`, and return a speech flag for each 10 ms hop that they complete."""
        flags = [frames.vad_logits > 0 for frames in self._frontend.push_samples(samples)]
        return np.concatenate([np.zeros(0, np.bool_), *flags])
