"""MAP adaptation against the formulas of Reynolds, Quatieri and Dunn (2000)."""

from dataclasses import replace

import numpy as np
import pytest

from edgeverify.gmm.adapt import (
    adapt_by_fixed_coefficients,
    adapt_by_relevance,
    compute_supervector,
    compute_supervector_distance,
)
from edgeverify.gmm.mixture import GaussianMixture
from edgeverify.gmm.statistics import accumulate_statistics
from tests.gmm.mixtures import create_random_mixture, sample_frames

# All three frames belong to component 0, whose statistics are n = 3, F = 6 and Q = 14.
SEPARATED_UBM = GaussianMixture(np.array([0.5, 0.5]), np.array([[0.0], [100.0]]), np.ones((2, 1)))
FRAMES = np.array([[1.0], [2.0], [3.0]])
STATISTICS = accumulate_statistics(SEPARATED_UBM, FRAMES)


def assert_parameters_equal(gmm, weights, means, variances):
    actual = [gmm.weights, gmm.means[:, 0], gmm.covariances[:, 0]]
    np.testing.assert_allclose(actual, [weights, means, variances], atol=1e-10)


def test_only_means_are_adapted_by_default():
    # With a relevance factor of 1, the adaptation coefficient is 3/4.
    assert_parameters_equal(adapt_by_relevance(SEPARATED_UBM, STATISTICS, 1), [0.5, 0.5], [1.5, 100], [1, 1])


def test_weights_and_variances_match_closed_form():
    # The unnormalized weights are 3/4 + 1/4 * 1/2 = 7/8 and 1/2. The variance is 3/4 * 14/3 + 1/4 * (1 + 0) - 1.5^2.
    adapted = adapt_by_relevance(SEPARATED_UBM, STATISTICS, 1, adapt_weights=True, adapt_variances=True)
    assert_parameters_equal(adapted, [7 / 11, 4 / 11], [1.5, 100], [1.5, 1])


def test_zero_relevance_factor_gives_ml_estimate_and_keeps_unobserved_component():
    adapted = adapt_by_relevance(SEPARATED_UBM, STATISTICS, 0, adapt_weights=True, adapt_variances=True)
    assert_parameters_equal(adapted, [2 / 3, 1 / 3], [2, 100], [2 / 3, 1])


def test_single_frame_variance_is_floored():
    statistics = accumulate_statistics(SEPARATED_UBM, FRAMES[:1])
    adapted = adapt_by_relevance(SEPARATED_UBM, statistics, 0, adapt_variances=True, variance_floor=0.01)
    assert_parameters_equal(adapted, [0.5, 0.5], [1, 100], [0.01, 1])


def test_fixed_coefficients_match_closed_form():
    adapted = adapt_by_fixed_coefficients(SEPARATED_UBM, STATISTICS, alpha=0.5, beta=0.3)
    assert_parameters_equal(adapted, [0.75, 0.25], [0.6, 100], [1, 1])


@pytest.mark.parametrize("relevance_factor", [0, 16])
def test_empty_statistics_leave_ubm_unchanged(full_covariance, relevance_factor):
    ubm = create_random_mixture(full_covariance)
    statistics = accumulate_statistics(ubm, np.empty((0, 4)))
    for adapted in (
        adapt_by_relevance(ubm, statistics, relevance_factor, adapt_weights=True, adapt_variances=True),
        adapt_by_fixed_coefficients(ubm, statistics, alpha=0.5, beta=1),
    ):
        for parameter in "weights", "means", "covariances":
            np.testing.assert_allclose(getattr(adapted, parameter), getattr(ubm, parameter))


@pytest.mark.parametrize("relevance_factor", [0, 4, 16])
def test_overlapping_components_match_reference_formulas(full_covariance, relevance_factor):
    ubm = create_random_mixture(full_covariance)
    frames = sample_frames(create_random_mixture(full_covariance, seed=1), 700)
    statistics = accumulate_statistics(ubm, frames)
    adapted = adapt_by_relevance(
        ubm, statistics, relevance_factor, adapt_weights=True, adapt_variances=True, variance_floor=0
    )
    multiply = np.outer if full_covariance else np.multiply
    weights = []
    for component, posteriors in enumerate(ubm.compute_posteriors(frames).T):
        count = posteriors.sum()
        prior_mean = ubm.means[component]
        prior_moment = ubm.covariances[component] + multiply(prior_mean, prior_mean)
        coefficient = count / (count + relevance_factor)
        mean = coefficient * (posteriors @ frames) / count + (1 - coefficient) * prior_mean
        second_order = sum(
            posterior * multiply(frame, frame) for posterior, frame in zip(posteriors, frames, strict=True)
        )
        moment = coefficient * second_order / count + (1 - coefficient) * prior_moment
        np.testing.assert_allclose(adapted.means[component], mean, atol=1e-9)
        np.testing.assert_allclose(adapted.covariances[component], moment - multiply(mean, mean), atol=1e-9)
        weights.append(coefficient * count / len(frames) + (1 - coefficient) * ubm.weights[component])
    np.testing.assert_allclose(adapted.weights, np.divide(weights, sum(weights)), atol=1e-9)


def test_supervector_is_whitened_offsets_scaled_by_sqrt_weights():
    ubm = GaussianMixture(np.array([0.36, 0.64]), np.zeros((2, 1)), np.array([[4.0], [1.0]]))
    np.testing.assert_allclose(compute_supervector(ubm, replace(ubm, means=np.array([[1.0], [-2.0]]))), [0.3, -1.6])


def test_supervector_distance_is_smaller_within_speaker_than_between_speakers(full_covariance):
    ubm = create_random_mixture(full_covariance)

    def enroll_speaker(speaker_seed, session_seed):
        speaker = replace(ubm, means=ubm.means + np.random.default_rng(speaker_seed).normal(0, 0.5, ubm.means.shape))
        return adapt_by_relevance(ubm, accumulate_statistics(ubm, sample_frames(speaker, 2000, session_seed)), 16)

    target = enroll_speaker(1, 1)
    assert compute_supervector_distance(ubm, target, enroll_speaker(1, 1)) == pytest.approx(0, abs=1e-12)
    assert compute_supervector_distance(ubm, target, enroll_speaker(1, 2)) < 0.1
    assert compute_supervector_distance(ubm, target, enroll_speaker(2, 2)) > 0.3
