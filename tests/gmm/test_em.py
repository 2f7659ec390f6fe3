"""EM training against scikit-learn and its convergence properties."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from edgeverify.common.errors import EdgeVerifyError
from edgeverify.gmm.em import EmConfig, train_mixture
from tests.gmm.mixtures import create_random_mixture, create_sklearn_mixture, sample_frames


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_iterations_match_sklearn(full_covariance):
    initial_mixture = create_random_mixture(full_covariance, seed=1)
    frames = sample_frames(create_random_mixture(full_covariance), 3000)
    ridge = 1e-3 if full_covariance else 0
    config = EmConfig(len(initial_mixture.weights), full_covariance, ridge, max_iterations=4, tolerance=0, min_count=0)
    trained, _ = train_mixture(frames, config, initial_mixture=initial_mixture)
    oracle = create_sklearn_mixture(initial_mixture, max_iter=4, tol=0, reg_covar=ridge).fit(frames)
    np.testing.assert_allclose(trained.weights, oracle.weights_, atol=1e-8)
    np.testing.assert_allclose(trained.means, oracle.means_, atol=1e-8)
    np.testing.assert_allclose(trained.covariances, oracle.covariances_, atol=1e-8)


@pytest.mark.parametrize("seed", range(5))
def test_log_likelihood_is_monotonic_without_regularization_or_reinitialization(full_covariance, seed):
    frames = sample_frames(create_random_mixture(full_covariance, seed=seed), 2000)
    config = EmConfig(2 + seed, full_covariance, variance_floor=0, max_iterations=30, tolerance=0, min_count=0)
    _, history = train_mixture(frames, config, seed)
    assert len(history) == 30
    assert np.diff(history).min() > -1e-10
    assert history[-1] > history[0] + 0.1


def test_training_converges_on_separated_clusters_and_stops_at_tolerance(full_covariance):
    source_gmm = create_random_mixture(full_covariance)
    source_gmm = replace(source_gmm, means=20 * source_gmm.means)
    frames = sample_frames(source_gmm, 4000)
    trained, history = train_mixture(frames, EmConfig(len(source_gmm.weights), full_covariance, max_iterations=100))
    assert len(history) < 100
    assert history[-1] - history[-2] < 1e-3 < history[-2] - history[-3]
    assert trained.compute_log_likelihoods(frames).mean() > source_gmm.compute_log_likelihoods(frames).mean() - 0.01


def test_empty_component_is_reinitialized(full_covariance):
    source_gmm = create_random_mixture(full_covariance)
    frames = sample_frames(source_gmm, 2000)
    initial_mixture = replace(source_gmm, means=np.vstack([source_gmm.means[1:], source_gmm.means[:1] + 1000]))
    config = EmConfig(len(source_gmm.weights), full_covariance)
    trained, history = train_mixture(frames, config, initial_mixture=initial_mixture)
    assert np.isfinite(history).all()
    assert trained.weights.sum() == pytest.approx(1)
    assert trained.compute_posteriors(frames).sum(axis=0).min() > 50


def test_variance_of_constant_dimension_equals_floor(full_covariance):
    frames = sample_frames(create_random_mixture(full_covariance), 1000)
    frames[:, 0] = 3
    trained, history = train_mixture(frames, EmConfig(4, full_covariance, variance_floor=1e-3, max_iterations=5))
    assert np.isfinite(history).all()
    np.testing.assert_allclose(trained.covariances.reshape(4, -1)[:, 0], 1e-3, rtol=1e-6)


def test_too_few_frames_raise_error():
    with pytest.raises(EdgeVerifyError, match="too few"):
        train_mixture(np.zeros((7, 3)), EmConfig(4))


def test_peak_memory_is_independent_of_frame_count():
    initial_mixture = create_random_mixture(full_covariance=False)
    config = EmConfig(len(initial_mixture.weights), max_iterations=1)

    def measure_peak_bytes(frame_count):
        frames = sample_frames(initial_mixture, frame_count).astype(np.float32)
        tracemalloc.start()
        train_mixture(frames, config, initial_mixture=initial_mixture)
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak_bytes

    baseline_bytes = measure_peak_bytes(20_000)
    assert measure_peak_bytes(200_000) < 1.2 * baseline_bytes
