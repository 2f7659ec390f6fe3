"""Training of the acoustic unit network, whose posteriorgrams are the features of the word templates.

The corpus has no transcripts, so the units are the components of a GMM fitted to clean speech: to a teacher's features,
or without a teacher to cepstra. The network learns to predict their posteriors from the same speech after augmentation.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from edgeverify.common.arrays import Bools, Floats
from edgeverify.common.constants import HOP_SAMPLES, STEP_HOPS
from edgeverify.features.mfcc import MfccExtractor
from edgeverify.gmm.em import EmConfig, train_mixture
from edgeverify.model.config import FrontendConfig, LayerConfig
from edgeverify.model.weights import NetworkWeights
from edgeverify.training.augmentation import CLIP_HOPS, CLIP_SAMPLES, SOURCE_LENGTHS, Augmenter
from edgeverify.training.corpus import Corpus, Utterance
from edgeverify.training.loop import Batch, train_module
from edgeverify.training.parallel import map_in_processes
from edgeverify.training.torch_network import TorchNetwork
from edgeverify.training.vad import insert_random_silence, label_speech_hops

UNIT_COUNT = 128  # unit 0 is silence
LAYERS = (
    LayerConfig(32, taps=5, stride=2, band_taps=5, band_stride=4),
    LayerConfig(64, taps=3, stride=2, band_taps=3, band_stride=2),
    LayerConfig(128),
    LayerConfig(128, taps=3, residual=True),
    LayerConfig(128, taps=2, residual=True),
    LayerConfig(128, taps=2, dilation=2, residual=True),
    LayerConfig(UNIT_COUNT, linear=True),
)
_BATCH_SIZE = 48
_CEPSTRUM_COUNT = 12  # the coarse spectral envelope; higher coefficients depend more on the speaker
_DELTA_COUNT = 6
_CLUSTERING_FRAME_COUNT = 300_000


def _extract_clustering_features(extractor: MfccExtractor, samples: Floats) -> tuple[Floats, Bools]:
    """Return (hops, features) smoothed cepstra and deltas, standardized over the speech, and (hops,) speech labels."""
    cepstra = extractor.compute_features(samples)[1][:, :_CEPSTRUM_COUNT]
    is_speech = label_speech_hops(samples)[: len(cepstra)]
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(cepstra, ((3, 3), (0, 0)), "edge"), 7, axis=0)
    deltas = windows[:, :_DELTA_COUNT] @ np.arange(-3, 4, dtype=np.float32)
    features = np.hstack([windows[..., 2:5].mean(axis=2), deltas])
    features = (features - features[is_speech].mean(axis=0)) / (features[is_speech].std(axis=0) + np.float32(1e-3))
    return np.asarray(features, np.float32), is_speech


class _BatchSampler:
    """Clusters the clean corpus into units, and samples augmented clips with the posteriors of their clean speech."""

    def __init__(
        self, corpus: Corpus, augmenter: Augmenter, teacher_directory: Path | None, seed: int, work_directory: Path
    ) -> None:
        self._corpus = corpus
        self._augmenter = augmenter
        hop_count = len(corpus.pcm) // HOP_SAMPLES + 1
        shape = (hop_count, _CEPSTRUM_COUNT + _DELTA_COUNT)
        self._features = np.asarray(np.memmap(work_directory / "acoustic-unit.frames", np.float32, "w+", shape=shape))
        self._is_speech = np.zeros(hop_count, np.bool_)
        extractor = MfccExtractor(FrontendConfig())
        results = map_in_processes(
            lambda utterance: _extract_clustering_features(extractor, corpus.read_utterance(utterance)),
            corpus.utterances,
            "Extracting clustering features",
        )
        for utterance, (features, is_speech) in zip(corpus.utterances, results, strict=True):
            first_hop = utterance.start // HOP_SAMPLES
            self._features[first_hop : first_hop + len(features)] = features
            self._is_speech[first_hop : first_hop + len(features)] = is_speech
        if teacher_directory:
            from edgeverify.training.teacher import extract_teacher_features  # loads transformers

            self._features = extract_teacher_features(corpus, self._is_speech, teacher_directory, work_directory)
        hops = np.random.default_rng(seed).integers(hop_count, size=_CLUSTERING_FRAME_COUNT)
        self._unit_gmm, _ = train_mixture(self._features[hops[self._is_speech[hops]]], EmConfig(UNIT_COUNT - 1), seed)
        sample_counts = np.array([utterance.sample_count for utterance in corpus.utterances])
        self._utterance_probabilities = sample_counts / sample_counts.sum()

    def sample_batch(self, rng: Generator) -> Batch:
        """Return (batch, hops, bands) inputs and (batch, steps, units) target posteriors."""
        indices = rng.choice(len(self._corpus.utterances), _BATCH_SIZE, p=self._utterance_probabilities)
        examples = [self._sample_example(self._corpus.utterances[index], rng) for index in indices]
        inputs, features, is_speech = (np.stack(arrays) for arrays in zip(*examples, strict=True))
        posteriors = np.zeros((_BATCH_SIZE, CLIP_HOPS, UNIT_COUNT), np.float32)
        posteriors[is_speech, 1:] = self._unit_gmm.compute_posteriors(features[is_speech])
        posteriors[~is_speech, 0] = 1
        return inputs, posteriors.reshape(_BATCH_SIZE, -1, STEP_HOPS, UNIT_COUNT).mean(axis=2)

    def _sample_example(self, utterance: Utterance, rng: Generator) -> tuple[Floats, Floats, Bools]:
        """Return the network input, the clean clustering features and the speech labels, each with CLIP_HOPS rows."""
        source_length = SOURCE_LENGTHS[rng.integers(len(SOURCE_LENGTHS))]
        offset = int(rng.integers(utterance.sample_count))
        source = self._corpus.read_segment(utterance, offset, source_length)
        source_offsets = np.arange(CLIP_HOPS) * HOP_SAMPLES * source_length // CLIP_SAMPLES
        utterance_offsets = (offset + source_offsets) % utterance.sample_count
        hops = utterance.start // HOP_SAMPLES + (utterance_offsets + HOP_SAMPLES // 2) // HOP_SAMPLES
        is_speech = insert_random_silence(source, self._is_speech[hops], rng)
        clip = self._augmenter.augment_speech(source, rng)
        return self._augmenter.compute_network_input(clip), self._features[hops], is_speech


def train_acoustic_unit_network(
    corpus: Corpus,
    augmenter: Augmenter,
    teacher_directory: Path | None,
    step_count: int,
    seed: int,
    work_directory: Path,
) -> tuple[NetworkWeights, list[float]]:
    """Return the trained weights and the loss of each step. The checkpoint is kept in `work_directory`."""
    sampler = _BatchSampler(corpus, augmenter, teacher_directory, seed, work_directory)
    torch.manual_seed(seed)
    network = TorchNetwork(LAYERS)

    def compute_loss(_step: int, batch: Sequence[Tensor]) -> Tensor:
        inputs, posteriors = batch
        # As in the VAD network, each output predicts the targets of the previous step.
        return functional.cross_entropy(network(inputs)[:, 1:].flatten(0, 1), posteriors[:, :-1].flatten(0, 1))

    checkpoint_path = work_directory / "acoustic-unit.pt"
    losses = train_module(network, sampler.sample_batch, compute_loss, step_count, seed, checkpoint_path)
    return network.export_weights(), losses
