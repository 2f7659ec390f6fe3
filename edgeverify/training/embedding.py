"""The embedding projection and the cohort, fitted in closed form after a speaker network is trained.

The projection learned with the network overfits the training speakers. Within-speaker whitening of the pooled
statistics, followed by PCA, generalizes better to new speakers.
"""

from dataclasses import replace

import numpy as np

from edgeverify.acoustic.embedding import accumulate_attentive_sums, compute_pooled_statistics
from edgeverify.common.arrays import Doubles, Floats
from edgeverify.features.network import StreamingNetwork
from edgeverify.kernels.matmul import COLUMN_MULTIPLE
from edgeverify.model.config import FBANK_BAND_COUNT, LayerConfig
from edgeverify.model.weights import NetworkWeights, SpeakerNetworkWeights, quantize_layer
from edgeverify.training.augmentation import CLIP_SAMPLES, Augmenter
from edgeverify.training.corpus import Corpus, count_samples
from edgeverify.training.parallel import map_in_processes

# For a given compressed file size, many coarsely quantized dimensions are more accurate than fewer precise ones.
_EMBEDDING_DIMENSION = 416
_QUANTIZATION_BITS = 6
_MAX_SPEAKERS = 768  # those with the most audio
_CLIPS_PER_SPEAKER = 32
_COVARIANCE_SHRINKAGE = 0.3


def pool_network_outputs(outputs: Floats, attention: Floats) -> tuple[Floats, Floats]:
    """Apply the verifier's attentive pooling to all the (steps, channels) `outputs`.

    Returns the (2 * channels,) input of the projection, and the (2 * channels,) weighted means of the outputs and of
    their squares. `attention` has shape (channels + 1,).
    """
    step_count, channel_count = outputs.shape
    sums = np.zeros((step_count + 1, 2 * channel_count + 1), np.float32)
    accumulate_attentive_sums(outputs, np.ones(step_count, np.bool_), attention, sums, 0)
    pooled = np.zeros(2 * channel_count, np.float32)
    compute_pooled_statistics(sums[0], sums[-1], pooled)
    return pooled, sums[-1, :-1] / sums[-1, -1]


def fit_embedding_projection(
    network_weights: NetworkWeights,
    attention: Floats,
    corpus: Corpus,
    augmenter: Augmenter,
    mean_normalized: bool,
    seed: int,
) -> SpeakerNetworkWeights:
    """Return the trained network and its (channels + 1,) `attention`, with a projection and a cohort from `corpus`."""
    network = StreamingNetwork(network_weights, FBANK_BAND_COUNT)

    speaker_sessions = sorted(corpus.sessions_by_speaker.values(), key=count_samples, reverse=True)[:_MAX_SPEAKERS]

    def pool_speaker_clips(speaker_index: int) -> list[tuple[Floats, Floats]]:
        """Return the statistics of clips that are distributed evenly over the speaker's sessions."""
        rng = np.random.default_rng([seed, speaker_index])
        clip_statistics = []
        for session in (speaker_sessions[speaker_index] * _CLIPS_PER_SPEAKER)[:_CLIPS_PER_SPEAKER]:
            log_fbank = augmenter.sample_speaker_network_input(
                session[rng.integers(len(session))], CLIP_SAMPLES, mean_normalized, rng, far_field_probability=0.5
            )
            network.reset()
            clip_statistics.append(pool_network_outputs(network.compute_outputs(log_fbank), attention))
        return clip_statistics

    speaker_statistics = map_in_processes(pool_speaker_clips, range(len(speaker_sessions)), "Fitting the embedding")
    statistics = np.array(list(speaker_statistics), np.float64)
    pooled = statistics[:, :, 0]  # (speakers, clips, 2 * channels)
    output_mean, output_mean_square = statistics[:, :, 1].mean(axis=(0, 1)).reshape(2, -1)
    output_std = np.sqrt(np.maximum(output_mean_square - output_mean**2, 0))
    output_statistics = np.stack([output_mean, output_std + 0.1 * output_std.mean()])

    projection = quantize_layer(
        LayerConfig(_EMBEDDING_DIMENSION, linear=True),
        _fit_projection_matrix(pooled),
        np.zeros(_EMBEDDING_DIMENSION),
        _QUANTIZATION_BITS,
    )
    # The bias is computed after quantization, because the large mean of `pooled` amplifies the quantization error.
    embeddings = pooled @ (projection.matrix * projection.scale)
    bias = -embeddings.mean(axis=(0, 1))
    cohort = _normalize_length(_normalize_length(embeddings + bias).mean(axis=1))
    cohort_size = max(1, len(cohort) // COLUMN_MULTIPLE) * COLUMN_MULTIPLE
    cohort = np.resize(cohort, (cohort_size, _EMBEDDING_DIMENSION))
    return SpeakerNetworkWeights(
        mean_normalized,
        network_weights,
        attention,
        output_statistics.astype(np.float32),
        replace(projection, bias=bias.astype(np.float32)),
        quantize_layer(LayerConfig(cohort_size, linear=True), cohort.T, np.zeros(cohort_size), _QUANTIZATION_BITS),
    )


def _normalize_length(vectors: Doubles) -> Doubles:
    return np.asarray(vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-12))


def _fit_projection_matrix(pooled: Doubles) -> Doubles:
    """Return the (statistics, _EMBEDDING_DIMENSION) matrix for `pooled`, of shape (speakers, clips, statistics)."""
    dimension = pooled.shape[-1]
    std = pooled.std(axis=(0, 1)) + 1e-3
    standardized = (pooled - pooled.mean(axis=(0, 1))) / std
    residuals = (standardized - standardized.mean(axis=1, keepdims=True)).reshape(-1, dimension)
    variances, axes = np.linalg.eigh(residuals.T @ residuals / len(residuals))
    whitening = axes / np.sqrt(variances + _COVARIANCE_SHRINKAGE * variances.mean())
    whitened = standardized.reshape(-1, dimension) @ whitening
    principal_axes = np.linalg.eigh(whitened.T @ whitened)[1][:, -_EMBEDDING_DIMENSION:]
    return np.asarray(whitening @ principal_axes / std[:, None])
