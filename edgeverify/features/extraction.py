"""Public feature extraction: the GMM's input for a whole recording. See docs/gmm.md."""

from typing import NamedTuple

import numpy as np

from edgeverify.common.arguments import validate_type
from edgeverify.common.arrays import Bools, Floats, Samples
from edgeverify.common.constants import SAMPLE_RATE
from edgeverify.common.samples import decode_clip
from edgeverify.features.cmvn import OnlineCmvn
from edgeverify.features.frontend import StreamingFrontend
from edgeverify.model.model import Model


class Features(NamedTuple):
    """The features of one recording. A hop is 10 ms."""

    mfccs: Floats  # (hops, dimensions): the cepstra and then their deltas, before normalization
    is_speech: Bools  # (hops,)
    frames: Floats  # (speech hops, dimensions): the speech rows of `mfccs` after CMVN, as the GMM takes them


def extract_features(model: Model, samples: Samples, sample_rate: float = SAMPLE_RATE) -> Features:
    """Return the features of the mono `samples`, with the front end, VAD and CMVN prior of `model`."""
    validate_type("model", model, Model, "a Model from load_model")
    config = model.config.frontend
    block = StreamingFrontend(config, model.vad_network).process_clip(decode_clip(samples, sample_rate))
    is_speech = block.vad_logits > np.float32(0)
    frames = OnlineCmvn(model.cmvn_prior, config.cmvn_prior_hops).normalize_frames(block.features, is_speech)
    return Features(block.features, is_speech, frames)
