"""Training of the VAD network on augmented clips, with labels from the energy of the clean speech."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from edgeverify.common.arrays import Bools, Floats
from edgeverify.common.constants import HOP_SAMPLES, SAMPLE_RATE, STEP_HOPS
from edgeverify.model.config import LayerConfig
from edgeverify.model.weights import NetworkWeights
from edgeverify.training.augmentation import CLIP_HOPS, CLIP_SAMPLES, SOURCE_LENGTHS, Augmenter
from edgeverify.training.corpus import Corpus
from edgeverify.training.loop import Batch, train_module
from edgeverify.training.torch_network import TorchNetwork

LAYERS = (
    LayerConfig(64, taps=STEP_HOPS, stride=STEP_HOPS),
    *(LayerConfig(64, taps=2, dilation=dilation, residual=True) for dilation in (1, 1, 2, 4, 8)),
    LayerConfig(STEP_HOPS, linear=True),
)
_BATCH_SIZE = 64
_CUT_MARGIN_HOPS = 40


def label_speech_hops(clean_samples: Floats) -> Bools:
    """Return (hops,) speech labels. The threshold is 6 times the noise floor, limited to 20 to 30 dB below the peak."""
    centered = clean_samples[HOP_SAMPLES * 3 // 4 :]
    emphasized = (centered[1:] - 0.8 * centered[:-1])[: (len(centered) - 1) // HOP_SAMPLES * HOP_SAMPLES]
    powers = np.convolve(emphasized.reshape(-1, HOP_SAMPLES).var(axis=1), np.ones(3), "same")
    peak_power = powers.max()
    noise_power = np.quantile(powers, 0.1)
    return np.asarray(powers > np.clip(6 * noise_power, peak_power * 1e-3, peak_power * 1e-2))


def insert_random_silence(source: Floats, is_speech: Bools, rng: Generator) -> Bools:
    """With probability 0.6, zero `source` in place before or after a random pause, to simulate an onset or an end.

    `is_speech` has shape (CLIP_HOPS,). Returns those labels, with the zeroed hops cleared.
    """
    pause_hops = np.flatnonzero(~is_speech[_CUT_MARGIN_HOPS:-_CUT_MARGIN_HOPS]) + _CUT_MARGIN_HOPS
    if not len(pause_hops) or rng.random() < 0.4:
        return is_speech
    cut_hop = int(rng.choice(pause_hops))
    cut_sample = cut_hop * HOP_SAMPLES * len(source) // CLIP_SAMPLES
    keep_end = is_speech[cut_hop:].sum() > is_speech[:cut_hop].sum()
    source[slice(0, cut_sample) if keep_end else slice(cut_sample, None)] = 0
    return np.asarray(is_speech & ((np.arange(CLIP_HOPS) >= cut_hop) == keep_end))


def _sample_speech_clip(corpus: Corpus, augmenter: Augmenter, rng: Generator) -> tuple[Floats, Bools]:
    utterance = corpus.utterances[rng.integers(len(corpus.utterances))]
    source_length = SOURCE_LENGTHS[rng.integers(len(SOURCE_LENGTHS))]
    source = corpus.read_segment(utterance, int(rng.integers(utterance.sample_count)), source_length)
    is_speech = label_speech_hops(source)[np.arange(CLIP_HOPS) * source_length // CLIP_SAMPLES]
    is_speech = insert_random_silence(source, is_speech, rng)
    return augmenter.augment_speech(source, rng), is_speech


def _sample_non_speech_clip(augmenter: Augmenter, rng: Generator) -> tuple[Floats, Bools]:
    clip = augmenter.sample_noise(rng) * np.float32(10 ** rng.uniform(-3, 0))
    if rng.random() < 0.9:
        onset = rng.integers(SAMPLE_RATE) if rng.random() < 0.7 else 0
        clip[onset:] += augmenter.sample_event(rng)[onset:]
    return augmenter.distort_clip(clip, rng), np.zeros(CLIP_HOPS, np.bool_)


def train_vad_network(
    corpus: Corpus, augmenter: Augmenter, step_count: int, seed: int, work_directory: Path
) -> tuple[NetworkWeights, list[float]]:
    """Return the trained weights and the loss of each step. The checkpoint is kept in `work_directory`."""
    torch.manual_seed(seed)
    network = TorchNetwork(LAYERS)

    def sample_batch(rng: Generator) -> Batch:
        examples = [
            _sample_speech_clip(corpus, augmenter, rng) if index % 2 else _sample_non_speech_clip(augmenter, rng)
            for index in range(_BATCH_SIZE)
        ]
        inputs = np.stack([augmenter.compute_network_input(clip) for clip, _ in examples])
        return inputs, np.array([is_speech for _, is_speech in examples], np.float32)

    def compute_loss(_step: int, batch: Sequence[Tensor]) -> Tensor:
        inputs, labels = batch
        # Each output predicts the labels of the previous step, which gives the network 40 to 70 ms of lookahead.
        return functional.binary_cross_entropy_with_logits(network(inputs)[:, 1:].flatten(1), labels[:, :-STEP_HOPS])

    losses = train_module(network, sample_batch, compute_loss, step_count, seed, work_directory / "vad.pt")
    return network.export_weights(), losses
