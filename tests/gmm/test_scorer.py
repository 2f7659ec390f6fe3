"""The compiled float32 scorer against the float64 reference."""

from dataclasses import replace

import numpy as np
import pytest

from edgeverify.features.cmvn import OnlineCmvn
from edgeverify.features.frontend import StreamingFrontend
from edgeverify.gmm.adapt import adapt_by_relevance
from edgeverify.gmm.scorer import LlrScorer
from edgeverify.gmm.statistics import accumulate_statistics
from tests.gmm.mixtures import create_random_mixture, sample_frames


def create_speakers(ubm, speaker_count, adapt_variances=False):
    rng = np.random.default_rng(0)
    source_gmms = [replace(ubm, means=ubm.means + rng.normal(0, 0.5, ubm.means.shape)) for _ in range(speaker_count)]
    return [
        adapt_by_relevance(ubm, accumulate_statistics(ubm, sample_frames(gmm, 600)), 4, True, adapt_variances)
        for gmm in source_gmms
    ]


def compute_exact_llrs(ubm, speakers, frames):
    ubm_log_likelihoods = ubm.compute_log_likelihoods(frames)
    return np.column_stack([speaker.compute_log_likelihoods(frames) - ubm_log_likelihoods for speaker in speakers])


@pytest.mark.parametrize("adapt_variances", [False, True], ids=["means", "variances"])
@pytest.mark.parametrize(("component_count", "speaker_count"), [(1, 1), (5, 3), (40, 31), (64, 33)])
def test_llrs_equal_log_likelihood_differences(full_covariance, adapt_variances, component_count, speaker_count):
    ubm = create_random_mixture(full_covariance, component_count)
    speakers = create_speakers(ubm, speaker_count, adapt_variances)
    frames = sample_frames(ubm, 103)
    actual = LlrScorer(ubm, speakers).compute_frame_llrs(frames)
    np.testing.assert_allclose(actual, compute_exact_llrs(ubm, speakers, frames), atol=1e-4)


@pytest.mark.parametrize("top_component_count", [1, 5])
def test_top_c_scoring_uses_top_ubm_components_for_both_mixtures(full_covariance, top_component_count):
    ubm = create_random_mixture(full_covariance, component_count=40)
    [speaker] = create_speakers(ubm, 1)
    frames = sample_frames(ubm, 101)
    top_components = np.argsort(-ubm.compute_posteriors(frames), axis=1)[:, :top_component_count]

    def compute_truncated_log_likelihoods(gmm):
        posterior_mass = np.take_along_axis(gmm.compute_posteriors(frames), top_components, axis=1).sum(axis=1)
        return gmm.compute_log_likelihoods(frames) + np.log(posterior_mass)

    actual = LlrScorer(ubm, [speaker], top_component_count).compute_frame_llrs(frames)[:, 0]
    expected = compute_truncated_log_likelihoods(speaker) - compute_truncated_log_likelihoods(ubm)
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize("top_component_count", [None, 3])
def test_llrs_are_independent_of_frame_order(full_covariance, top_component_count):
    ubm = create_random_mixture(full_covariance)
    scorer = LlrScorer(ubm, create_speakers(ubm, 3), top_component_count)
    frames = sample_frames(ubm, 101)
    order = np.random.default_rng(0).permutation(len(frames))
    np.testing.assert_array_equal(scorer.compute_frame_llrs(frames[order]), scorer.compute_frame_llrs(frames)[order])
    np.testing.assert_allclose(
        scorer.compute_prefix_averages(frames[order])[-1], scorer.compute_prefix_averages(frames)[-1]
    )


def test_cumulative_llrs_and_prefix_averages_match_reference():
    ubm = create_random_mixture(full_covariance=False)
    speakers = create_speakers(ubm, 2)
    frames = sample_frames(ubm, 50)
    scorer = LlrScorer(ubm, speakers)
    llrs = compute_exact_llrs(ubm, speakers, frames)
    cumulative_llrs = scorer.compute_cumulative_llrs(frames)
    prefix_averages = scorer.compute_prefix_averages(frames)
    for length in 1, 7, 50:
        np.testing.assert_allclose(cumulative_llrs[length - 1], llrs[:length].sum(axis=0), atol=1e-3)
        np.testing.assert_allclose(prefix_averages[length - 1], llrs[:length].mean(axis=0), atol=1e-4)


def test_identify_speaker_returns_index_or_none(full_covariance):
    ubm = create_random_mixture(full_covariance)
    speakers = create_speakers(ubm, 3)
    scorer = LlrScorer(ubm, speakers)
    indices = [scorer.identify_speaker(sample_frames(gmm, 1000, seed=1), 0.02) for gmm in [*speakers, ubm]]
    assert indices == [0, 1, 2, None]
    assert scorer.identify_speaker(np.empty((0, 4)), 0.02) is None


def test_shipped_top_c_approximates_exact_scoring_on_real_speech(model, read_speech_speakers):
    gmms = [speaker.voiceprint.speaker_models["free"].gmm for speaker in read_speech_speakers]
    frontend_config = model.config.frontend
    scorer = LlrScorer(model.ubm, gmms, model.config.top_component_count)
    errors = []
    exact_scores = []
    for speaker in read_speech_speakers:
        block = StreamingFrontend(frontend_config, model.vad_network).process_clip(speaker.read_test_speech(4))
        cmvn = OnlineCmvn(model.cmvn_prior, frontend_config.cmvn_prior_hops)
        frames = cmvn.normalize_frames(block.features, block.vad_logits > 0)
        exact_scores.append(compute_exact_llrs(model.ubm, gmms, frames).mean(axis=0))
        errors.append(scorer.compute_prefix_averages(frames)[-1] - exact_scores[-1])
    target_margin = np.trace(exact_scores) / len(exact_scores) - np.median(exact_scores)
    assert np.abs(errors).max() < 0.1 * target_margin
