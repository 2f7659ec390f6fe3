"""Frame log-likelihood ratios (LLRs) of multiple speaker GMMs against a UBM."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from edgeverify.common.arrays import Doubles, Floats, Ints
from edgeverify.common.errors import EdgeVerifyError
from edgeverify.gmm.mixture import FeatureMatrix, GaussianMixture, convert_frames, validate_finite, validate_parameter
from edgeverify.kernels import simd
from edgeverify.kernels.elementary import exp, log
from edgeverify.kernels.jit import inline_kernel, kernel
from edgeverify.kernels.matmul import BLOCK_ROWS, allocate_aligned, get_padded_width, matmul, pack_panels
from edgeverify.kernels.struct import KernelStruct

_VECTOR_WIDTH = 16  # dot-product terms per SIMD operation
_MIN_SORT_KEY = np.int32(-(2**31))


class LlrScorer(KernelStruct):
    """Scores `speakers` on each frame's `top_component_count` most likely UBM components, or on all if None.

    A speaker is stored as the difference between its coefficients and those of `ubm`. The difference has no
    quadratic terms unless variances were adapted.
    """

    def __init__(
        self, ubm: GaussianMixture, speakers: Sequence[GaussianMixture], top_component_count: int | None = None
    ) -> None:
        if any(speaker.covariances.shape != ubm.covariances.shape for speaker in speakers):
            raise EdgeVerifyError(f"speakers must be adapted from ubm, whose covariances are {ubm.covariances.shape}")
        if top_component_count is not None:
            validate_parameter("top_component_count", top_component_count, 1)
        term_count, component_count = ubm.coefficients.shape
        top_component_count = min(top_component_count or component_count, component_count)
        self._dimension = ubm.means.shape[1]
        self.speaker_count = len(speakers)

        shares_covariances = all(np.array_equal(speaker.covariances, ubm.covariances) for speaker in speakers)
        depth = 1 + self._dimension if shares_covariances else term_count
        padded_depth = -(-depth // _VECTOR_WIDTH) * _VECTOR_WIDTH
        self.coefficient_deltas = allocate_aligned((component_count, len(speakers), padded_depth))
        for index, speaker in enumerate(speakers):
            self.coefficient_deltas[:, index, :depth] = (speaker.coefficients[:depth] - ubm.coefficients[:depth]).T
        self.quadratic_indices = np.array(ubm.quadratic_indices)
        self.ubm_panels = pack_panels(ubm.coefficients)

        # Scratch buffers for a block of BLOCK_ROWS frames. A padded dot product reads past the last expanded frame.
        self.expanded_frames = allocate_aligned((BLOCK_ROWS * term_count + _VECTOR_WIDTH,))
        self.ubm_log_densities = allocate_aligned((BLOCK_ROWS, get_padded_width(component_count)))
        self.sort_keys = allocate_aligned((component_count,), np.int32)
        self.top_components = np.arange(top_component_count)
        # Each frame has one column for the UBM, followed by one for each speaker.
        column_count = get_padded_width(BLOCK_ROWS * (1 + len(speakers)))
        self.top_log_densities = allocate_aligned((top_component_count, column_count))
        self.log_likelihoods = allocate_aligned((column_count,))
        self.density_sums = allocate_aligned((column_count,))

    def compute_frame_llrs(self, frames: FeatureMatrix) -> Floats:
        """Return the LLRs of `frames` (frames, dimensions), as (frames, speakers) in nats."""
        frames = convert_frames(frames, self._dimension)
        validate_finite(frames)
        llrs = np.empty((len(frames), self.speaker_count), np.float32)
        score_frames(self, np.ascontiguousarray(frames, np.float32), llrs)
        return llrs

    def compute_cumulative_llrs(self, frames: FeatureMatrix) -> Doubles:
        """Return (frames, speakers), where row t is the sum of the LLRs of frames 0 to t."""
        return np.cumsum(self.compute_frame_llrs(frames), axis=0, dtype=np.float64)

    def compute_prefix_averages(self, frames: FeatureMatrix) -> Doubles:
        """Return (frames, speakers), where row t is the mean of the LLRs of frames 0 to t."""
        return self.compute_cumulative_llrs(frames) / np.arange(1.0, len(frames) + 1)[:, None]

    def identify_speaker(self, frames: FeatureMatrix, threshold: float) -> int | None:
        """Return the index of the speaker with the highest mean LLR, or None if that LLR is below `threshold`."""
        if not len(frames) or not self.speaker_count:
            return None
        mean_llrs = self.compute_prefix_averages(frames)[-1]
        return int(mean_llrs.argmax()) if mean_llrs.max() >= threshold else None


@inline_kernel
def _expand_frame(frame: Floats, quadratic_indices: Ints, out: Floats) -> None:
    """Write phi(`frame`) to the start of `out`."""
    dimension = len(frame)
    linear = out[1:]
    quadratic = out[1 + dimension :]
    out[0] = 1
    for index in range(dimension):
        linear[index] = frame[index]
    if quadratic_indices.shape[1] == dimension:
        for index in range(dimension):
            quadratic[index] = frame[index] * frame[index]
    else:
        for term in range(quadratic_indices.shape[1]):
            quadratic[term] = frame[quadratic_indices[0, term]] * frame[quadratic_indices[1, term]]


@inline_kernel
def _select_top_components(log_densities: Floats, sort_keys: NDArray[np.int32], top_components: Ints) -> None:
    """Write the indices of the largest `log_densities` to `top_components`, in descending order.

    A sort key packs a value's high bits with its index, so that argmax becomes a vectorizable integer maximum.
    """
    index_mask = np.int32(1)
    while index_mask < len(sort_keys) - 1:
        index_mask = np.int32(2 * index_mask + 1)
    for component in range(len(sort_keys)):
        bits = np.float32(log_densities[component]).view(np.int32)
        sort_keys[component] = ((bits ^ ((bits >> 31) & 0x7FFFFFFF)) & ~index_mask) | component
    for rank in range(len(top_components)):
        max_key = _MIN_SORT_KEY
        for component in range(len(sort_keys)):
            max_key = max(max_key, sort_keys[component])
        top_components[rank] = max_key & index_mask
        sort_keys[top_components[rank]] = _MIN_SORT_KEY


@inline_kernel
def _compute_column_logsumexp(log_densities: Floats, sums: Floats, out: Floats) -> None:
    """Write the log-sum-exp of each column of `log_densities` to `out`. `sums` is a scratch buffer."""
    for column in range(len(out)):
        out[column] = log_densities[0, column]
        sums[column] = 0
    for rank in range(len(log_densities)):
        row = log_densities[rank]
        for column in range(len(out)):
            out[column] = max(out[column], row[column])
    for rank in range(len(log_densities)):
        row = log_densities[rank]
        for column in range(len(out)):
            sums[column] += exp(row[column] - out[column])
    for column in range(len(out)):
        out[column] += log(sums[column])


@inline_kernel
def _score_top_components(
    scorer: LlrScorer, expanded_frame: Floats, ubm_log_densities: Floats, first_column: int
) -> None:
    """Write one frame's columns of `scorer.top_log_densities`, relative to the first selected UBM component."""
    _, speaker_count, depth = scorer.coefficient_deltas.shape
    for rank, component in enumerate(scorer.top_components):
        row = scorer.top_log_densities[rank, first_column:]
        ubm_log_density = ubm_log_densities[component] - ubm_log_densities[scorer.top_components[0]]
        row[0] = ubm_log_density
        for speaker in range(speaker_count):
            sums = simd.create_zeros(np.float32, _VECTOR_WIDTH)
            offset = (component * speaker_count + speaker) * depth
            for term in range(0, depth, _VECTOR_WIDTH):
                inputs = simd.load_vector(expanded_frame, term, _VECTOR_WIDTH)
                sums += inputs * simd.load_vector(scorer.coefficient_deltas, offset + term, _VECTOR_WIDTH)
            row[1 + speaker] = ubm_log_density + simd.sum_elements(sums)


@kernel
def score_frames(scorer: LlrScorer, frames: Floats, out: Floats) -> None:
    """Write the LLRs of `frames` (frames, dimensions) to `out` (frames, speakers), in blocks of BLOCK_ROWS frames."""
    term_count = scorer.ubm_panels.shape[1]
    speaker_count = scorer.coefficient_deltas.shape[1]
    for start in range(0, len(frames), BLOCK_ROWS):
        row_count = min(BLOCK_ROWS, len(frames) - start)
        for row in range(row_count):
            _expand_frame(frames[start + row], scorer.quadratic_indices, scorer.expanded_frames[row * term_count :])
        matmul(scorer.expanded_frames, scorer.ubm_panels, scorer.ubm_log_densities)
        for row in range(row_count):
            if len(scorer.top_components) < len(scorer.sort_keys):
                _select_top_components(scorer.ubm_log_densities[row], scorer.sort_keys, scorer.top_components)
            expanded_frame = scorer.expanded_frames[row * term_count :]
            _score_top_components(scorer, expanded_frame, scorer.ubm_log_densities[row], row * (1 + speaker_count))
        _compute_column_logsumexp(scorer.top_log_densities, scorer.density_sums, scorer.log_likelihoods)
        for row in range(row_count):
            log_likelihoods = scorer.log_likelihoods[row * (1 + speaker_count) :]
            for speaker in range(speaker_count):
                out[start + row, speaker] = log_likelihoods[1 + speaker] - log_likelihoods[0]
