"""GMM training by expectation-maximization (EM)."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from numbers import Integral

import numpy as np
from numpy.random import Generator

from edgeverify.common.errors import EdgeVerifyError
from edgeverify.gmm.mixture import (
    EPSILON,
    FeatureMatrix,
    GaussianMixture,
    convert_frames,
    validate_finite,
    validate_parameter,
)
from edgeverify.gmm.statistics import (
    SufficientStatistics,
    accumulate_statistics,
    compute_outer_products,
    regularize_covariances,
    reshape_for_broadcast,
)

_MAX_INITIALIZATION_FRAMES = 20000
_SPLIT_PERTURBATION = 0.2  # in standard deviations


@dataclass(frozen=True)
class EmConfig:
    """The mixture's size and covariance type, and the stopping criteria."""

    component_count: int = 512
    full_covariance: bool = False
    variance_floor: float = 1e-2  # for full covariances, the ridge added to the diagonal
    max_iterations: int = 40
    tolerance: float = 1e-3  # stop when the log-likelihood per frame changes by less than this, in nats
    min_count: float = 2.0  # a component with a lower count is reinitialized; 0 disables this

    def __post_init__(self) -> None:
        for name in ("component_count", "max_iterations"):
            if not isinstance(getattr(self, name), Integral):
                raise EdgeVerifyError(f"{name} must be an integer, got {type(getattr(self, name)).__name__}")
            validate_parameter(name, getattr(self, name), 1)
        for name in ("variance_floor", "tolerance", "min_count"):
            validate_parameter(name, getattr(self, name), 0)


def initialize_mixture(frames: FeatureMatrix, config: EmConfig, rng: Generator) -> GaussianMixture:
    """Return a mixture with k-means++ means (Arthur and Vassilvitskii, 2007) and the global covariance of `frames`."""
    frames = convert_frames(frames)
    component_count = config.component_count
    if len(frames) < 2 * component_count:
        raise EdgeVerifyError(
            f"{len(frames)} frames of speech are too few for {component_count} components: "
            f"provide at least {2 * component_count} frames, or reduce the component count."
        )
    if len(frames) <= _MAX_INITIALIZATION_FRAMES:
        indices = np.arange(len(frames))
    else:
        indices = rng.integers(len(frames), size=_MAX_INITIALIZATION_FRAMES)
    sample = np.asarray(frames[np.sort(indices)], np.float64)
    validate_finite(sample)
    squared_norms = (sample**2).sum(axis=1)
    squared_distances = np.full(len(sample), 1e200)
    means = []
    for _ in range(component_count):
        mean = sample[rng.choice(len(sample), p=squared_distances / squared_distances.sum())]
        means.append(mean)
        squared_distances = np.clip(squared_norms - 2 * sample @ mean + mean @ mean, EPSILON, squared_distances)
    covariance = np.atleast_2d(np.cov(sample.T)) if config.full_covariance else sample.var(axis=0)
    covariances = regularize_covariances(np.stack([covariance] * component_count), config.variance_floor)
    return GaussianMixture(np.full(component_count, 1 / component_count), np.array(means), covariances)


def reestimate_mixture(statistics: SufficientStatistics, config: EmConfig, rng: Generator) -> GaussianMixture:
    """Run the M-step. Each component below `config.min_count` is replaced by splitting the largest component."""
    counts = np.maximum(statistics.counts, EPSILON)
    means = statistics.first_order / counts[:, None]
    second_moments = statistics.second_order / reshape_for_broadcast(counts, statistics.second_order)
    covariances = second_moments - compute_outer_products(means, config.full_covariance)
    covariances = regularize_covariances(covariances, config.variance_floor)
    for empty_index in np.flatnonzero(counts < config.min_count):
        largest_index = counts.argmax()
        variances = np.diag(covariances[largest_index]) if config.full_covariance else covariances[largest_index]
        perturbation = _SPLIT_PERTURBATION * np.sqrt(variances) * rng.normal(size=len(variances))
        mean = means[largest_index].copy()
        means[empty_index] = mean + perturbation
        means[largest_index] = mean - perturbation
        covariances[empty_index] = covariances[largest_index]
        counts[[empty_index, largest_index]] = counts[largest_index] / 2
    return GaussianMixture(counts / counts.sum(), means, covariances)


def train_mixture(
    frames: FeatureMatrix,
    config: EmConfig,
    seed: int = 0,
    initial_mixture: GaussianMixture | None = None,
    track_progress: Callable[[range], Iterable[int]] = iter,
) -> tuple[GaussianMixture, list[float]]:
    """Fit a mixture to `frames` (frames, dimensions), from `initial_mixture` or else from k-means++.

    `track_progress` wraps the iteration range, for a progress bar.

    Returns:
        The mixture, and the mean log-likelihood per frame before each iteration.
    """
    frames = convert_frames(frames)
    if initial_mixture and not len(frames):
        raise EdgeVerifyError("frames must not be empty")
    rng = np.random.default_rng(seed)
    gmm = initial_mixture or initialize_mixture(frames, config, rng)
    if gmm.has_full_covariance != config.full_covariance:
        raise EdgeVerifyError(f"initial_mixture must match config.full_covariance={config.full_covariance}")
    history: list[float] = []
    for _ in track_progress(range(config.max_iterations)):
        statistics = accumulate_statistics(gmm, frames)
        history.append(statistics.log_likelihood / len(frames))
        gmm = reestimate_mixture(statistics, config, rng)
        was_reinitialized = statistics.counts.min() < config.min_count
        if not was_reinitialized and len(history) > 1 and abs(history[-1] - history[-2]) < config.tolerance:
            break
    return gmm, history
