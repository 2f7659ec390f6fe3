"""Baum-Welch sufficient statistics, and the array operations that EM and MAP share."""

from dataclasses import dataclass

import numpy as np

from edgeverify.common.arrays import Doubles
from edgeverify.gmm.mixture import FeatureMatrix, GaussianMixture, convert_frames

_CHUNK_FRAMES = 256  # keeps the posteriors in the CPU cache, and memory use independent of the frame count


@dataclass(frozen=True)
class SufficientStatistics:
    """The posterior-weighted, uncentered sums of order 0, 1 and 2."""

    counts: Doubles  # (components,)
    first_order: Doubles  # (components, dimensions)
    second_order: Doubles  # the shape of the mixture's covariances
    log_likelihood: float  # summed over the frames


def accumulate_statistics(gmm: GaussianMixture, frames: FeatureMatrix) -> SufficientStatistics:
    """Return the statistics of `frames` (frames, dimensions) under `gmm`. `frames` may be memory-mapped.

    Matrix products use the dtype of `frames`; chunks are summed in float64.
    """
    frames = convert_frames(frames, gmm.means.shape[1])
    sums = np.zeros(gmm.coefficients.shape)
    log_likelihood = 0.0
    for start in range(0, len(frames), _CHUNK_FRAMES):
        expanded_frames = gmm.expand_frames(frames[start : start + _CHUNK_FRAMES])
        densities, density_sums, log_likelihoods = gmm.evaluate_components(expanded_frames)
        sums += (expanded_frames / density_sums).T @ densities
        log_likelihood += float(log_likelihoods.sum(dtype=np.float64))

    counts, first_order, quadratic = np.split(sums.T, [1, 1 + gmm.means.shape[1]], axis=1)
    second_order = quadratic
    if gmm.has_full_covariance:
        rows, columns = gmm.quadratic_indices
        second_order = np.empty(gmm.covariances.shape)
        second_order[:, rows, columns] = quadratic
        second_order[:, columns, rows] = quadratic
    return SufficientStatistics(counts[:, 0], first_order, second_order, log_likelihood)


def compute_outer_products(vectors: Doubles, full_covariance: bool) -> Doubles:
    """Return v v^T for each row v of `vectors`, or only its diagonal unless `full_covariance`."""
    return vectors[:, :, None] * vectors[:, None, :] if full_covariance else vectors**2


def reshape_for_broadcast(values: Doubles, target: Doubles) -> Doubles:
    """Reshape `values` (components,) to broadcast against `target` (components, ...)."""
    return values.reshape(-1, *[1] * (target.ndim - 1))


def regularize_covariances(covariances: Doubles, variance_floor: float) -> Doubles:
    """Clamp diagonal `covariances` to at least `variance_floor`, or add it to the diagonal of full ones."""
    if covariances.ndim == 3:
        return covariances + variance_floor * np.eye(covariances.shape[1])
    return np.maximum(covariances, variance_floor)
