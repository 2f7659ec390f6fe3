"""A Gaussian mixture with diagonal or full covariances.

A component's log density is linear in the expanded frame phi(x) = (1, x, x^2) or (1, x, upper triangle of x x^T).
One matrix product therefore scores every component, and a second one accumulates the sufficient statistics.
"""

import reprlib
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edgeverify.common.arrays import Doubles, Ints
from edgeverify.common.errors import EdgeVerifyError

FeatureMatrix = NDArray[np.floating[Any]]  # (frames, dimensions)
EPSILON = 1e-300  # the lower bound of divisors and logarithm arguments


def convert_frames(frames: ArrayLike, dimension: int | None = None) -> FeatureMatrix:
    """Return `frames` as a float32 or float64 matrix with `dimension` columns. Such a matrix is not copied or read."""
    try:
        matrix = np.asarray(frames)
        matrix = matrix if matrix.dtype == np.float32 else matrix.astype(np.float64, casting="same_kind", copy=False)
    except (TypeError, ValueError):
        raise EdgeVerifyError(f"frames must be an array of real numbers, got {type(frames).__name__}") from None
    if matrix.ndim != 2 or not matrix.shape[1] or dimension not in (None, matrix.shape[1]):
        raise EdgeVerifyError(f"frames must have the shape (frames, {dimension or 'dimensions'}), got {matrix.shape}")
    return matrix


def validate_finite(frames: FeatureMatrix) -> None:
    """Raise EdgeVerifyError if `frames` contains NaN or infinity."""
    if not np.isfinite(frames).all():
        raise EdgeVerifyError("frames must not contain NaN or infinite values")


def validate_parameter(name: str, value: float, minimum: float, maximum: float = np.inf) -> None:
    """Raise EdgeVerifyError, naming `name`, unless `value` is from `minimum` to `maximum`."""
    if not (isinstance(value, Real) and minimum <= value <= maximum):
        expected = f"at least {minimum:g}" if maximum == np.inf else f"from {minimum:g} to {maximum:g}"
        raise EdgeVerifyError(f"{name} must be {expected}, got {reprlib.repr(value)}")


@dataclass(frozen=True)
class GaussianMixture:
    """The parameters of a GMM."""

    weights: Doubles  # (components,)
    means: Doubles  # (components, dimensions)
    covariances: Doubles  # (components, dimensions) if diagonal, else (components, dimensions, dimensions)

    @property
    def has_full_covariance(self) -> bool:
        return self.covariances.ndim == 3

    @cached_property
    def quadratic_indices(self) -> tuple[Ints, Ints]:
        """The index arrays (i, j) of the quadratic terms x_i * x_j in phi(x)."""
        dimension = self.means.shape[1]
        rows, columns = np.triu_indices(dimension) if self.has_full_covariance else np.diag_indices(dimension)
        return rows, columns

    @cached_property
    def whitening_transforms(self) -> Doubles:
        """Each component's inverse Cholesky factor or, if diagonal, its inverse standard deviations."""
        if self.has_full_covariance:
            return np.asarray(np.linalg.inv(np.linalg.cholesky(self.covariances)))
        return np.asarray(self.covariances**-0.5)

    def whiten_offsets(self, offsets: Doubles) -> Doubles:
        """Apply each component's whitening transform to its row of `offsets` (components, dimensions)."""
        if self.has_full_covariance:
            return np.asarray(np.einsum("kij,kj->ki", self.whitening_transforms, offsets))
        return np.asarray(self.whitening_transforms * offsets)

    @cached_property
    def coefficients(self) -> Doubles:
        """The (terms, components) matrix for which phi(x) @ coefficients is log(w_k N(x; mu_k, S_k))."""
        if self.has_full_covariance:
            precisions = self.whitening_transforms.mT @ self.whitening_transforms
            rows, columns = self.quadratic_indices
            linear = np.einsum("kij,kj->ki", precisions, self.means)
            quadratic = precisions[:, rows, columns] * np.where(rows == columns, -0.5, -1.0)
            scales = np.diagonal(self.whitening_transforms, axis1=1, axis2=2)
        else:
            linear = self.means / self.covariances
            quadratic = -0.5 / self.covariances
            scales = self.whitening_transforms
        constant = np.log(np.maximum(self.weights, EPSILON)) + np.log(scales / np.sqrt(2 * np.pi)).sum(axis=1)
        constant -= 0.5 * (linear * self.means).sum(axis=1)
        return np.ascontiguousarray(np.column_stack([constant, linear, quadratic]).T)

    def expand_frames(self, frames: FeatureMatrix) -> FeatureMatrix:
        """Return phi(x) for each row of `frames`, as (frames, terms) in the same dtype."""
        validate_finite(frames)
        rows, columns = self.quadratic_indices
        quadratic = frames[:, rows] * frames[:, columns] if self.has_full_covariance else frames * frames
        return np.hstack([np.ones((len(frames), 1), frames.dtype), frames, quadratic])

    def evaluate_components(self, expanded_frames: FeatureMatrix) -> tuple[FeatureMatrix, FeatureMatrix, FeatureMatrix]:
        """Evaluate all components on `expanded_frames` (frames, terms).

        Returns:
            The weighted densities divided by each frame's maximum (frames, components), their row sums (frames, 1),
            and the mixture's log-likelihoods (frames,).
        """
        densities = expanded_frames @ self.coefficients.astype(expanded_frames.dtype, copy=False)
        max_log_densities = densities.max(axis=1, keepdims=True)
        densities -= max_log_densities
        # Clamp before exp: subnormal values make the next matrix product 100 times slower.
        np.maximum(densities, np.log(np.finfo(expanded_frames.dtype).tiny) / 2, out=densities)
        density_sums = np.exp(densities, out=densities).sum(axis=1, keepdims=True)
        return densities, density_sums, (max_log_densities + np.log(density_sums))[:, 0]

    def compute_posteriors(self, frames: FeatureMatrix) -> Doubles:
        """Return the component posteriors of `frames`, as (frames, components) in float64."""
        densities, density_sums, _ = self._evaluate_frames(frames)
        return np.asarray(densities / density_sums, np.float64)

    def compute_log_likelihoods(self, frames: FeatureMatrix) -> Doubles:
        """Return the log-likelihood of each frame over all components, as (frames,) in nats."""
        _, _, log_likelihoods = self._evaluate_frames(frames)
        return np.asarray(log_likelihoods, np.float64)

    def _evaluate_frames(self, frames: FeatureMatrix) -> tuple[FeatureMatrix, FeatureMatrix, FeatureMatrix]:
        frames = convert_frames(frames, self.means.shape[1]).astype(np.float64)
        return self.evaluate_components(self.expand_frames(frames))
