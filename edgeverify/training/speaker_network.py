"""Training of the speaker networks by AM-softmax classification of the corpus's speakers."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional

from edgeverify.acoustic.embedding import VARIANCE_FLOOR
from edgeverify.common.arrays import Floats
from edgeverify.model.config import LayerConfig
from edgeverify.model.weights import SpeakerNetworkWeights
from edgeverify.training.augmentation import CLIP_HOPS, SOURCE_LENGTHS, Augmenter
from edgeverify.training.corpus import Corpus, count_samples
from edgeverify.training.embedding import fit_embedding_projection
from edgeverify.training.loop import Batch, train_module
from edgeverify.training.torch_network import TorchNetwork

LAYERS = (
    LayerConfig(32, taps=5, stride=2, band_taps=5, band_stride=2),
    LayerConfig(32, taps=3, band_taps=3, band_stride=2),
    LayerConfig(32, taps=3, band_taps=3, residual=True),
    LayerConfig(64, taps=3, stride=2, band_taps=3, band_stride=2),
    LayerConfig(64, taps=3, band_taps=3, residual=True),
    LayerConfig(64, taps=3, band_taps=3, residual=True),
    LayerConfig(192),
    LayerConfig(192, taps=2, residual=True),
    LayerConfig(192, taps=2, dilation=2, residual=True),
    LayerConfig(512),
)
_TRAINING_EMBEDDING_DIMENSION = 192
_BATCH_SIZE = 72
_CROP_HOPS = 152
_DROPOUT_PROBABILITY = 0.1
_AM_SOFTMAX_MARGIN = 0.2
_AM_SOFTMAX_SCALE = 30
_MARGIN_WARMUP_STEPS = 1000
_SPEED_PROBABILITIES = (0.14, 0.22, 0.28, 0.22, 0.14)  # one for each of SOURCE_LENGTHS
_MAX_MASKED_BANDS = 7
_MEAN_NORMALIZED_CHECKPOINT = "mean-normalized-speaker.pt"
_PLAIN_CHECKPOINT = "speaker.pt"


class SpeakerClassifier(nn.Module):
    """The speaker network with attentive statistics pooling and a classification head for `class_count` classes."""

    def __init__(self, class_count: int) -> None:
        super().__init__()
        channel_count = LAYERS[-1].channels
        self.network = TorchNetwork(LAYERS)
        self.attention = nn.Linear(channel_count, 1)
        self.pooled_norm = nn.BatchNorm1d(2 * channel_count, affine=False)
        self.projection = nn.Linear(2 * channel_count, _TRAINING_EMBEDDING_DIMENSION, bias=False)
        self.embedding_norm = nn.BatchNorm1d(_TRAINING_EMBEDDING_DIMENSION, affine=False)
        self.class_centers = nn.Parameter(torch.randn(class_count, _TRAINING_EMBEDDING_DIMENSION) * 0.05)

    def forward(self, log_fbank: Tensor) -> Tensor:
        """Map (batch, hops, bands) to (batch, dimension) training embeddings."""
        pooled = self.pooled_norm(self.pool_outputs(self.network(log_fbank)))
        pooled = functional.dropout(pooled, _DROPOUT_PROBABILITY, self.training)
        embeddings: Tensor = self.embedding_norm(self.projection(pooled))
        return embeddings

    def pool_outputs(self, outputs: Tensor) -> Tensor:
        """Map (batch, steps, channels) to the attention-weighted mean and standard deviation, (batch, 2 * channels).

        This is the differentiable counterpart of the pooling in `acoustic.embedding`.
        """
        weights = torch.sigmoid(self.attention(outputs)).mT
        weights = weights / weights.sum(dim=2, keepdim=True)
        mean = (weights @ outputs)[:, 0]
        std = ((weights @ outputs.square())[:, 0] - mean.square()).clamp(min=VARIANCE_FLOOR).sqrt()
        return torch.cat([mean, std], dim=1)

    def export_attention(self) -> Floats:
        """Return the (channels + 1,) attention weights, with the bias last."""
        return np.append(self.attention.weight.detach().numpy(), self.attention.bias.detach().numpy())

    def compute_loss(self, log_fbank: Tensor, class_indices: Tensor, margin: float) -> Tensor:
        """Return the AM-softmax loss, with `margin` subtracted from the cosine of each true class."""
        cosines = functional.normalize(self(log_fbank)) @ functional.normalize(self.class_centers).T
        cosines[torch.arange(len(class_indices), device=cosines.device), class_indices] -= margin
        return functional.cross_entropy(_AM_SOFTMAX_SCALE * cosines, class_indices)


class _BatchSampler:
    """Samples augmented crops. Each speed factor of a speaker is a separate class."""

    def __init__(self, corpus: Corpus, augmenter: Augmenter, mean_normalized: bool) -> None:
        self._augmenter = augmenter
        self._mean_normalized = mean_normalized
        self._speaker_sessions = list(corpus.sessions_by_speaker.values())
        # Only speakers with several sessions show session variability, so they get twice the weight.
        sample_counts = np.array([count_samples(sessions) for sessions in self._speaker_sessions])
        session_weights = np.array([2.0 if len(sessions) > 1 else 1.0 for sessions in self._speaker_sessions])
        weights = sample_counts**0.7 * session_weights
        self._speaker_probabilities = weights / weights.sum()
        self.class_count = len(self._speaker_sessions) * len(SOURCE_LENGTHS)

    def sample_batch(self, rng: Generator) -> Batch:
        """Return (batch, hops, bands) inputs and (batch,) class indices."""
        speaker_indices = rng.choice(len(self._speaker_sessions), _BATCH_SIZE, p=self._speaker_probabilities)
        speed_indices = rng.choice(len(SOURCE_LENGTHS), _BATCH_SIZE, p=_SPEED_PROBABILITIES)
        crops = [
            self._sample_crop(speaker_index, SOURCE_LENGTHS[speed_index], rng)
            for speaker_index, speed_index in zip(speaker_indices, speed_indices, strict=True)
        ]
        class_indices = speaker_indices * len(SOURCE_LENGTHS) + speed_indices
        return np.stack(crops), class_indices

    def _sample_crop(self, speaker_index: int, source_length: int, rng: Generator) -> Floats:
        sessions = self._speaker_sessions[speaker_index]
        session = sessions[rng.integers(len(sessions))]
        utterance = session[rng.integers(len(session))]
        first_hop = rng.integers(CLIP_HOPS - _CROP_HOPS) * rng.integers(2)
        log_fbank = self._augmenter.sample_speaker_network_input(utterance, source_length, self._mean_normalized, rng)
        crop = log_fbank[first_hop : first_hop + _CROP_HOPS]
        if rng.random() < 0.4:  # frequency masking
            first_band = rng.integers(crop.shape[1])
            crop[:, first_band : first_band + rng.integers(1, _MAX_MASKED_BANDS + 1)] = 0
        return crop


def train_speaker_network(
    corpus: Corpus, augmenter: Augmenter, mean_normalized: bool, step_count: int, seed: int, work_directory: Path
) -> tuple[SpeakerNetworkWeights, list[float]]:
    """Return the trained weights and the loss of each step.

    Train the `mean_normalized` network first. The plain network is initialized from its checkpoint in
    `work_directory`, because mean normalization prevents it from identifying speakers by their microphones.
    """
    sampler = _BatchSampler(corpus, augmenter, mean_normalized)
    torch.manual_seed(seed)
    classifier = SpeakerClassifier(sampler.class_count)
    if not mean_normalized:
        classifier.load_state_dict(
            torch.load(work_directory / _MEAN_NORMALIZED_CHECKPOINT, "cpu", weights_only=True)[0]
        )
    margin_warmup_steps = _MARGIN_WARMUP_STEPS if mean_normalized else 1

    def compute_loss(step: int, batch: Sequence[Tensor]) -> Tensor:
        crops, class_indices = batch
        margin = _AM_SOFTMAX_MARGIN * min(1, step / margin_warmup_steps)
        return classifier.compute_loss(crops, class_indices, margin)

    checkpoint_path = work_directory / (_MEAN_NORMALIZED_CHECKPOINT if mean_normalized else _PLAIN_CHECKPOINT)
    batch_seed = seed if mean_normalized else seed + 1
    losses = train_module(classifier, sampler.sample_batch, compute_loss, step_count, batch_seed, checkpoint_path)
    network = classifier.network.export_weights()
    weights = fit_embedding_projection(network, classifier.export_attention(), corpus, augmenter, mean_normalized, seed)
    return weights, losses
