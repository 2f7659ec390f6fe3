"""Online CMVN."""

import numpy as np
import pytest

from edgeverify.features.cmvn import OnlineCmvn


@pytest.fixture
def cmvn():
    return OnlineCmvn(np.array([np.zeros(6), np.ones(6)], np.float32), prior_hops=30)


def test_normalization_is_causal_skips_non_speech_and_resets(cmvn):
    rng = np.random.default_rng(0)
    features = rng.normal(5, 3, (4000, 6)).astype(np.float32)
    is_speech = rng.random(4000) < 0.7
    normalized = cmvn.normalize_frames(features, is_speech)
    assert abs(normalized[-1000:].mean()) < 0.1
    assert normalized[-1000:].std() == pytest.approx(1, abs=0.1)
    cmvn.reset()
    prefix = cmvn.normalize_frames(features[is_speech][:100], np.ones(100, bool))
    np.testing.assert_array_equal(prefix, normalized[:100])


def test_wrong_feature_dimension_is_rejected(cmvn):
    with pytest.raises(ValueError, match=r"features must have shape \(10, 6\), got \(10, 7\)"):
        cmvn.normalize_frames(np.zeros((10, 7), np.float32), np.ones(10, bool))
