"""Public feature extraction."""

import numpy as np
import pytest

from edgeverify import Verifier, gmm, load_model
from edgeverify.features.extraction import extract_features
from tests.support.speech import read_demo_clip


@pytest.mark.parametrize(("model_name", "dimension"), [("default", 40), ("classic", 13)])
def test_frames_are_the_normalized_speech_hops(model_name, dimension):
    samples = np.pad(read_demo_clip("ada-enroll-free"), (16000, 0))
    mfccs, is_speech, frames = extract_features(load_model(model_name), samples)
    assert len(mfccs) == len(is_speech) == pytest.approx(len(samples) / 160, abs=8)
    assert not is_speech[:90].any()
    assert frames.shape == (is_speech.sum(), dimension)
    assert np.abs(frames.mean(axis=0)).max() < 0.3
    assert frames.std(axis=0) == pytest.approx(1, abs=0.3)


@pytest.mark.parametrize("sample_count", [0, 100, 16000])
def test_silence_has_no_frames(model, sample_count):
    assert extract_features(model, np.zeros(sample_count)).frames.shape == (0, 40)


def test_pcm_bytes_give_same_frames_as_floats(model):
    pcm = np.round(read_demo_clip("ada-free") * 2**14).astype("<i2")
    assert np.array_equal(extract_features(model, pcm.tobytes()).frames, extract_features(model, pcm / 2**15).frames)


def test_library_reproduces_the_verifiers_llr(model, demo_voiceprints):
    samples = read_demo_clip("stranger-free")
    scorer = gmm.LlrScorer(
        model.ubm, [demo_voiceprints[0].speaker_models["free"].gmm], model.config.top_component_count
    )
    prefix_averages = scorer.compute_prefix_averages(extract_features(model, samples).frames)[:, 0]
    verifier = Verifier(model, demo_voiceprints[:1])
    decision = [*verifier.feed(samples), *verifier.finish()][-1]
    assert prefix_averages[round(100 * decision.speech_seconds) - 1] == pytest.approx(decision.llr, abs=0.05)
