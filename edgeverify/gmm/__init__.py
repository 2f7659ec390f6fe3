"""Gaussian mixture models: EM training, MAP adaptation and LLR scoring (Reynolds, Quatieri and Dunn, 2000).

See docs/gmm.md. `LlrScorer` is imported on first access, because it loads numba.
"""

from typing import TYPE_CHECKING

from edgeverify.gmm.adapt import (
    adapt_by_fixed_coefficients,
    adapt_by_relevance,
    compute_supervector,
    compute_supervector_distance,
)
from edgeverify.gmm.em import EmConfig, initialize_mixture, train_mixture
from edgeverify.gmm.mixture import GaussianMixture
from edgeverify.gmm.statistics import SufficientStatistics, accumulate_statistics

__all__ = [
    "EmConfig",
    "GaussianMixture",
    "LlrScorer",
    "SufficientStatistics",
    "accumulate_statistics",
    "adapt_by_fixed_coefficients",
    "adapt_by_relevance",
    "compute_supervector",
    "compute_supervector_distance",
    "initialize_mixture",
    "train_mixture",
]

if TYPE_CHECKING:
    from edgeverify.gmm.scorer import LlrScorer
else:

    def __getattr__(name):
        if name != "LlrScorer":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from edgeverify.gmm.scorer import LlrScorer

        return LlrScorer
