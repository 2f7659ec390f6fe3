"""Densities and posteriors against closed forms and scikit-learn."""

import numpy as np
import pytest

from edgeverify.gmm.mixture import GaussianMixture
from tests.gmm.mixtures import create_random_mixture, create_sklearn_mixture, sample_frames


def test_diagonal_log_likelihood_matches_closed_form():
    # The determinant is 4 * 1/4 = 1. The offset (2, 1) has a squared Mahalanobis distance of 1 + 4 = 5.
    gmm = GaussianMixture(np.ones(1), np.array([[1.0, -1.0]]), np.array([[4.0, 0.25]]))
    expected = -np.log(2 * np.pi) - 5 / 2
    assert gmm.compute_log_likelihoods(np.array([[3.0, 0.0]])) == pytest.approx(expected, abs=1e-12)


def test_full_covariance_log_likelihood_matches_closed_form():
    # The determinant is 3 and the inverse is [[2, -1], [-1, 2]] / 3, so the offset (1, 2) gives (2 - 4 + 8) / 3 = 2.
    gmm = GaussianMixture(np.ones(1), np.array([[1.0, -1.0]]), np.array([[[2.0, 1.0], [1.0, 2.0]]]))
    expected = -np.log(2 * np.pi) - np.log(3) / 2 - 2 / 2
    assert gmm.compute_log_likelihoods(np.array([[2.0, 1.0]])) == pytest.approx(expected, abs=1e-12)


def test_log_likelihood_sums_over_all_components():
    # The midpoint is one standard deviation from both means, so the posteriors equal the weights.
    gmm = GaussianMixture(np.array([0.25, 0.75]), np.array([[-1.0], [1.0]]), np.ones((2, 1)))
    midpoint = np.zeros((1, 1))
    assert gmm.compute_log_likelihoods(midpoint) == pytest.approx(-np.log(2 * np.pi) / 2 - 1 / 2, abs=1e-12)
    np.testing.assert_allclose(gmm.compute_posteriors(midpoint), [[0.25, 0.75]], atol=1e-12)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_posteriors_and_log_likelihoods_match_sklearn(full_covariance, dtype):
    source_gmm = create_random_mixture(full_covariance, component_count=8, dimension=13)
    frames = sample_frames(source_gmm, 2000).astype(dtype)
    oracle = create_sklearn_mixture(source_gmm, max_iter=2).fit(frames.astype(np.float64))
    gmm = GaussianMixture(oracle.weights_, oracle.means_, oracle.covariances_)
    posteriors = gmm.compute_posteriors(frames)
    assert posteriors.dtype == np.float64
    assert (posteriors.max(axis=1) < 0.9).mean() > 0.05  # one-hot posteriors would make the comparison trivial
    assert np.abs(posteriors.sum(axis=1) - 1).max() < 1e-10
    assert np.abs(posteriors - oracle.predict_proba(frames.astype(np.float64))).max() < 1e-8
    assert np.abs(gmm.compute_log_likelihoods(frames) - oracle.score_samples(frames.astype(np.float64))).max() < 1e-8


def test_posteriors_of_outliers_sum_to_one(full_covariance):
    gmm = create_random_mixture(full_covariance)
    frames = 1e4 * sample_frames(gmm, 50)
    assert np.abs(gmm.compute_posteriors(frames).sum(axis=1) - 1).max() < 1e-10
    assert np.isfinite(gmm.compute_log_likelihoods(frames)).all()
