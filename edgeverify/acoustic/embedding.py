"""Speaker embeddings: attentive statistics pooling of a speaker network's outputs, followed by a projection."""

import numpy as np

from edgeverify.common.arrays import Bools, Floats
from edgeverify.common.constants import STEP_HOPS
from edgeverify.features.network import StreamingNetwork, run_network
from edgeverify.features.network_input import create_spectral_mean_state, subtract_spectral_mean
from edgeverify.kernels.elementary import exp
from edgeverify.kernels.fixed_point import QuantizedProjection, project_rows
from edgeverify.kernels.jit import kernel
from edgeverify.kernels.matmul import allocate_aligned
from edgeverify.kernels.struct import KernelStruct
from edgeverify.model.config import FBANK_BAND_COUNT
from edgeverify.model.weights import SpeakerNetworkWeights, validate_shape

VARIANCE_FLOOR = 1e-4
_COHORT_INVERSE_TEMPERATURE = np.float32(20)  # of the log-mean-exp over the cohort's cosine similarities
_MAX_EXPONENT = np.float32(80)  # keeps the sigmoid's exp finite in float32


class StreamingEmbeddingExtractor(KernelStruct):
    """Runs a speaker network over an attempt, and keeps cumulative pooling statistics for `capacity_steps` steps.

    `pooling_statistics` is a ring buffer. Row `step % capacity_steps` covers the steps before `step`, and holds the
    attention-weighted sums of the outputs and of their squares, then the sum of the weights.
    """

    def __init__(self, weights: SpeakerNetworkWeights, capacity_steps: int) -> None:
        self.network = StreamingNetwork(weights.network, FBANK_BAND_COUNT)
        channel_count = self.network.output_dimension
        self.attention = weights.attention
        self.mean_normalized = np.bool_(weights.mean_normalized)
        self.spectral_mean_state = create_spectral_mean_state()
        self.network_inputs = allocate_aligned((capacity_steps * STEP_HOPS, FBANK_BAND_COUNT))
        self.network_outputs = allocate_aligned((capacity_steps, channel_count))  # starts with the latest block
        self.pooling_statistics = np.zeros((capacity_steps, 2 * channel_count + 1), np.float32)
        projection = weights.projection
        self.projection = QuantizedProjection(projection.matrix, projection.scale, projection.bias)
        self.cohort = QuantizedProjection(weights.cohort.matrix, weights.cohort.scale, weights.cohort.bias)
        self.pooled_moments = allocate_aligned((1, 2 * channel_count))
        self.embedding = self.projection.outputs[0]
        self.dimension = self.projection.width

    def reset(self) -> None:
        """Clear the network state and the pooling statistics. The spectral mean is kept."""
        self.network.reset()
        self.pooling_statistics[0] = 0

    def extract_embedding(self, pooling_statistics: Floats) -> tuple[Floats, float]:
        """Return the unit-length embedding (dimension,) and cohort score of one row of `pooling_statistics`."""
        validate_shape("pooling_statistics", pooling_statistics, self.pooling_statistics.shape[1:])
        cohort_score = compute_embedding(self, np.zeros_like(pooling_statistics), pooling_statistics)
        return self.embedding.copy(), float(cohort_score)


@kernel
def accumulate_attentive_sums(
    outputs: Floats, is_pooled: Bools, attention: Floats, statistics: Floats, first_step: int
) -> None:
    """Add `outputs` (steps, channels), from `first_step` on, to the ring buffer `statistics` (rows, 2 * channels + 1).

    A step's weight is the sigmoid of its `attention` (channels + 1,) logit, or 0 where `is_pooled` (steps,) is false.
    """
    channel_count = outputs.shape[1]
    for step in range(len(outputs)):
        output = outputs[step]  # indexed, since a row from an iterator has no known stride and would not vectorize
        previous = statistics[(first_step + step) % len(statistics)]
        current = statistics[(first_step + step + 1) % len(statistics)]
        logit = attention[channel_count]
        for channel in range(channel_count):
            logit += attention[channel] * output[channel]
        weight = np.float32(is_pooled[step]) / (np.float32(1) + exp(min(np.float32(-logit), _MAX_EXPONENT)))
        for channel in range(channel_count):
            current[channel] = previous[channel] + weight * output[channel]
        previous_squares = previous[channel_count:]
        current_squares = current[channel_count:]
        for channel in range(channel_count):
            current_squares[channel] = previous_squares[channel] + weight * output[channel] * output[channel]
        current_squares[channel_count] = previous_squares[channel_count] + weight


@kernel
def accumulate_pooling_statistics(
    extractor: StreamingEmbeddingExtractor, fbank: Floats, log_fbank: Floats, is_pooled: Bools, first_step: int
) -> None:
    """Run the network on `fbank` (hops, bands), which starts at the attempt's step `first_step`, and pool its outputs.

    `log_fbank` starts with the relative logs of `fbank`, and `is_pooled` with a flag for each of its steps.
    """
    if extractor.mean_normalized:
        subtract_spectral_mean(fbank, log_fbank, extractor.spectral_mean_state, extractor.network_inputs)
        log_fbank = extractor.network_inputs
    run_network(extractor.network, log_fbank[: len(fbank)], extractor.network_outputs)
    outputs = extractor.network_outputs[: len(fbank) // STEP_HOPS]
    accumulate_attentive_sums(outputs, is_pooled, extractor.attention, extractor.pooling_statistics, first_step)


@kernel
def compute_pooled_statistics(start_row: Floats, end_row: Floats, moments: Floats) -> None:
    """Write the weighted means and standard deviations between two cumulative rows to `moments` (2 * channels,).

    Both are compressed by a square root, which shortens their tails.
    """
    channel_count = len(moments) // 2
    scale = np.float32(1) / max(end_row[2 * channel_count] - start_row[2 * channel_count], np.float32(1e-6))
    for i in range(2 * channel_count):
        moments[i] = (end_row[i] - start_row[i]) * scale
    deviations = moments[channel_count:]
    for i in range(channel_count):
        deviations[i] = np.sqrt(max(deviations[i] - moments[i] * moments[i], np.float32(VARIANCE_FLOOR)))
    for i in range(2 * channel_count):
        moments[i] = np.sqrt(max(moments[i], np.float32(0)))


@kernel
def compute_embedding(extractor: StreamingEmbeddingExtractor, start_row: Floats, end_row: Floats) -> np.float32:
    """Set the unit-length `extractor.embedding` of the steps between two rows of pooling statistics.

    Returns its cohort score: a soft maximum of its cosine similarities with the cohort.
    """
    compute_pooled_statistics(start_row, end_row, extractor.pooled_moments[0])
    project_rows(extractor.projection, extractor.pooled_moments)
    embedding = extractor.embedding
    squared_norm = np.float32(1e-12)
    for i in range(len(embedding)):
        squared_norm += embedding[i] * embedding[i]
    for i in range(len(embedding)):
        embedding[i] /= np.sqrt(squared_norm)

    project_rows(extractor.cohort, extractor.projection.outputs)
    cohort_similarities = extractor.cohort.outputs[0]
    cohort_size = len(cohort_similarities)
    exponential_sum = np.float32(0)
    for i in range(cohort_size):
        exponential_sum += exp(_COHORT_INVERSE_TEMPERATURE * cohort_similarities[i])
    return np.float32(np.log(exponential_sum / np.float32(cohort_size)) / _COHORT_INVERSE_TEMPERATURE)
