"""Adaptation of a universal background model (UBM) to a speaker."""

from dataclasses import replace

import numpy as np

from edgeverify.common.arrays import Doubles
from edgeverify.gmm.mixture import EPSILON, GaussianMixture, validate_parameter
from edgeverify.gmm.statistics import (
    SufficientStatistics,
    compute_outer_products,
    regularize_covariances,
    reshape_for_broadcast,
)

_MIN_COUNT = 1e-6  # a component with a count at or below this keeps the UBM's mean and covariance


def _divide_by_counts(sums: Doubles, counts: Doubles) -> Doubles:
    return sums / reshape_for_broadcast(np.maximum(counts, EPSILON), sums)


def _interpolate_parameters(prior: Doubles, observed: Doubles, coefficients: Doubles) -> Doubles:
    return prior + reshape_for_broadcast(coefficients, prior) * (observed - prior)


def adapt_by_relevance(
    ubm: GaussianMixture,
    statistics: SufficientStatistics,
    relevance_factor: float,
    adapt_weights: bool = False,
    adapt_variances: bool = False,
    variance_floor: float = 1e-2,
) -> GaussianMixture:
    """Return the MAP adaptation of `ubm` to `statistics`.

    A component with count n has the adaptation coefficient n / (n + `relevance_factor`). Means are always adapted.
    With `adapt_variances`, the adapted covariances are regularized by `variance_floor`.
    """
    validate_parameter("relevance_factor", relevance_factor, 0)
    counts = statistics.counts
    coefficients = np.where(counts > _MIN_COUNT, counts / np.maximum(counts + relevance_factor, EPSILON), 0)
    means = _interpolate_parameters(ubm.means, _divide_by_counts(statistics.first_order, counts), coefficients)
    adapted = replace(ubm, means=means)
    if adapt_weights:
        weights = _interpolate_parameters(ubm.weights, counts / max(counts.sum(), EPSILON), coefficients)
        adapted = replace(adapted, weights=weights / weights.sum())
    if adapt_variances:
        prior_moments = ubm.covariances + compute_outer_products(ubm.means, ubm.has_full_covariance)
        moments = _interpolate_parameters(
            prior_moments, _divide_by_counts(statistics.second_order, counts), coefficients
        )
        covariances = moments - compute_outer_products(means, ubm.has_full_covariance)
        covariances = regularize_covariances(covariances, variance_floor)
        is_adapted = reshape_for_broadcast(coefficients, covariances) > 0
        adapted = replace(adapted, covariances=np.where(is_adapted, covariances, ubm.covariances))
    return adapted


def adapt_by_fixed_coefficients(
    ubm: GaussianMixture, statistics: SufficientStatistics, alpha: float, beta: float
) -> GaussianMixture:
    """Adapt the weights of `ubm` with coefficient `alpha` and its means with `beta`, both from 0 to 1."""
    validate_parameter("alpha", alpha, 0, 1)
    validate_parameter("beta", beta, 0, 1)
    counts = statistics.counts
    weights = (1 - alpha) * ubm.weights + alpha * counts / max(counts.sum(), EPSILON)
    coefficients = np.where(counts > _MIN_COUNT, beta, 0)
    means = _interpolate_parameters(ubm.means, _divide_by_counts(statistics.first_order, counts), coefficients)
    return replace(ubm, weights=weights / weights.sum(), means=means)


def compute_supervector(ubm: GaussianMixture, speaker: GaussianMixture) -> Doubles:
    """Return the mean offsets of `speaker` from `ubm`, as (components * dimensions,).

    They are scaled so that half a squared Euclidean distance bounds the KL divergence (Campbell et al., 2006).
    """
    return np.asarray(np.sqrt(ubm.weights)[:, None] * ubm.whiten_offsets(speaker.means - ubm.means)).ravel()


def compute_supervector_distance(ubm: GaussianMixture, first: GaussianMixture, second: GaussianMixture) -> float:
    """Return the cosine distance between two speakers' supervectors: 0 if identical, about 1 if unrelated."""
    first_vector = compute_supervector(ubm, first)
    second_vector = compute_supervector(ubm, second)
    norm_product = float(np.linalg.norm(first_vector) * np.linalg.norm(second_vector))
    return float(1 - first_vector @ second_vector / max(norm_product, EPSILON))
