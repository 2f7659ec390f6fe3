"""The streaming front end: deltas, block-size invariance and VAD."""

import numpy as np
import pytest
from msgspec.structs import astuple

from edgeverify.features.frontend import StreamingFrontend, concatenate_frame_blocks
from edgeverify.features.mfcc import MfccExtractor
from edgeverify.model.config import FrontendConfig
from tests.support.speech import read_demo_clip


@pytest.fixture
def samples():
    return read_demo_clip("ada-free")


@pytest.fixture
def frontend(model):
    return StreamingFrontend(model.config.frontend, model.vad_network)


def compute_deltas(frames):
    return sum(lag * np.roll(frames, -lag, axis=0) for lag in range(-2, 3)) / 10


def test_features_are_cepstra_with_regression_deltas(model, samples):
    config = FrontendConfig(delta_order=2)
    cepstra = MfccExtractor(config).compute_features(samples)[1][:, : config.cepstrum_count]
    expected = np.hstack([cepstra, compute_deltas(cepstra), compute_deltas(compute_deltas(cepstra))])
    actual = StreamingFrontend(config, model.vad_network).process_clip(samples).features[: len(expected)]
    np.testing.assert_allclose(actual[4:-4], expected[4:-4], atol=1e-4)


@pytest.mark.parametrize("split_count", [1, 30, 3000])
def test_frames_are_independent_of_block_boundaries(frontend, samples, split_count):
    blocks = np.split(samples, np.sort(np.random.default_rng(0).integers(len(samples), size=split_count)))
    frame_blocks = [frames for block in blocks for frames in frontend.push_samples(block)]
    streamed = concatenate_frame_blocks([*frame_blocks, *frontend.flush_frames()])
    for actual, expected in zip(astuple(streamed), astuple(frontend.process_clip(samples)), strict=True):
        np.testing.assert_array_equal(actual, expected)


def test_vad_detects_speech_at_any_gain(frontend, samples):
    is_speech = frontend.process_clip(samples).vad_logits > 0
    is_speech_at_low_gain = frontend.process_clip(0.01 * samples).vad_logits > 0
    assert is_speech[60:-80].mean() > 0.7
    assert not is_speech[:30].any()  # the clip starts with 0.4 s of noise
    assert (is_speech == is_speech_at_low_gain).mean() > 0.99


def test_constructor_rejects_arguments_that_would_overrun_buffers(model):
    with pytest.raises(ValueError, match="block_steps must be at least 1, got 0"):
        StreamingFrontend(model.config.frontend, model.vad_network, block_steps=0)
    with pytest.raises(ValueError, match="vad_network must have 4 outputs"):
        StreamingFrontend(model.config.frontend, model.acoustic_unit_network)
