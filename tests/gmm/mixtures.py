"""Random mixtures with overlapping components, sampling, and the scikit-learn oracle."""

import numpy as np
import sklearn.mixture

from edgeverify.gmm.mixture import GaussianMixture


def create_random_mixture(full_covariance, component_count=5, dimension=4, seed=0):
    rng = np.random.default_rng(seed)
    covariances = rng.uniform(0.5, 2, (component_count, dimension))
    if full_covariance:
        factors = rng.normal(size=(component_count, dimension, dimension)) / np.sqrt(dimension)
        covariances = factors @ factors.mT + 0.5 * np.eye(dimension)
    weights = rng.dirichlet(np.full(component_count, 10))
    return GaussianMixture(weights, rng.normal(size=(component_count, dimension)), covariances)


def sample_frames(gmm, frame_count, seed=0):
    rng = np.random.default_rng(seed)
    components = rng.choice(len(gmm.weights), frame_count, p=gmm.weights)
    covariances = gmm.covariances if gmm.has_full_covariance else np.array([np.diag(row) for row in gmm.covariances])
    noise = rng.normal(size=(frame_count, gmm.means.shape[1]))
    return gmm.means[components] + np.einsum("tij,tj->ti", np.linalg.cholesky(covariances)[components], noise)


def create_sklearn_mixture(gmm, **options):
    """Return an unfitted scikit-learn mixture whose initial parameters are those of `gmm`."""
    return sklearn.mixture.GaussianMixture(
        len(gmm.weights),
        covariance_type="full" if gmm.has_full_covariance else "diag",
        weights_init=gmm.weights,
        means_init=gmm.means,
        precisions_init=np.linalg.inv(gmm.covariances) if gmm.has_full_covariance else 1 / gmm.covariances,
        init_params="random",
        **options,
    )
