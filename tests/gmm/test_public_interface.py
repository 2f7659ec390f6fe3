"""The names that docs/gmm.md documents, and their errors."""

import numpy as np
import pytest

from edgeverify import EdgeVerifyError, gmm

FRAMES = np.random.default_rng(0).normal(size=(200, 3))
CONFIG = gmm.EmConfig(component_count=2)
UBM, _ = gmm.train_mixture(FRAMES, CONFIG)
STATISTICS = gmm.accumulate_statistics(UBM, FRAMES)
FRAME_CONSUMERS = {
    "train_mixture": lambda frames: gmm.train_mixture(frames, CONFIG, initial_mixture=UBM)[0].means,
    "accumulate_statistics": lambda frames: gmm.accumulate_statistics(UBM, frames).counts,
    "compute_posteriors": UBM.compute_posteriors,
    "compute_log_likelihoods": UBM.compute_log_likelihoods,
    "compute_frame_llrs": lambda frames: gmm.LlrScorer(UBM, [UBM]).compute_frame_llrs(frames),
}


def test_every_exported_name_resolves():
    assert [getattr(gmm, name).__name__ for name in gmm.__all__] == gmm.__all__


@pytest.mark.parametrize("name", FRAME_CONSUMERS)
def test_integer_lists_give_same_result_as_floats(name):
    frames = np.round(3 * FRAMES)
    assert FRAME_CONSUMERS[name](frames.astype(int).tolist()) == pytest.approx(FRAME_CONSUMERS[name](frames))


@pytest.mark.parametrize("name", FRAME_CONSUMERS)
@pytest.mark.parametrize(
    "frames",
    [FRAMES.T, FRAMES[0], FRAMES * [1, 1, np.nan], "a.wav", None],
    ids=["transposed", "vector", "nan", "path", "none"],
)
def test_invalid_frames_are_named_in_the_error(name, frames):
    with pytest.raises(EdgeVerifyError, match=r"^frames must"):
        FRAME_CONSUMERS[name](frames)


@pytest.mark.parametrize(
    ("parameter", "call"),
    [
        ("component_count", lambda: gmm.EmConfig(0)),
        ("component_count", lambda: gmm.EmConfig(2.5)),
        ("variance_floor", lambda: gmm.EmConfig(variance_floor=-1)),
        ("initial_mixture", lambda: gmm.train_mixture(FRAMES, gmm.EmConfig(2, True), initial_mixture=UBM)),
        ("frames", lambda: gmm.train_mixture(FRAMES[:0], CONFIG, initial_mixture=UBM)),
        ("relevance_factor", lambda: gmm.adapt_by_relevance(UBM, STATISTICS, -1)),
        ("beta", lambda: gmm.adapt_by_fixed_coefficients(UBM, STATISTICS, 0.5, 3)),
        ("top_component_count", lambda: gmm.LlrScorer(UBM, [UBM], -1)),
        ("speakers", lambda: gmm.LlrScorer(UBM, [gmm.train_mixture(FRAMES, gmm.EmConfig(3))[0]])),
    ],
)
def test_invalid_parameter_is_named_in_the_error(parameter, call):
    with pytest.raises(EdgeVerifyError, match=f"^{parameter} must"):
        call()
