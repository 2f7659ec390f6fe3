"""Computes the phonetic and speaker feature vectors of each 40 ms step, for template matching."""

import numpy as np

from edgeverify.common.arrays import Bools, Floats, Ints
from edgeverify.common.constants import STEP_HOPS
from edgeverify.features.network import StreamingNetwork, run_network
from edgeverify.kernels.elementary import exp
from edgeverify.kernels.jit import inline_kernel, kernel
from edgeverify.kernels.matmul import allocate_aligned
from edgeverify.kernels.struct import KernelStruct
from edgeverify.model.config import FBANK_BAND_COUNT
from edgeverify.model.model import Model
from edgeverify.model.voiceprint import StepFeatures

_CEPSTRUM_COUNT = 14  # low-order cepstra in the phonetic vector, with their first deltas
_CEPSTRAL_WEIGHT = np.float32(0.7)  # relative to the posteriorgram


class StepFeatureExtractor(KernelStruct):
    """Buffers whose first rows hold the step features of the latest block.

    `speaker_outputs` (capacity steps, channels) is the first speaker network's output buffer, which is standardized in
    place. It has zero columns if no speaker network runs.
    """

    def __init__(self, model: Model, speaker_outputs: Floats) -> None:
        config = model.config.frontend
        capacity_steps = len(speaker_outputs)
        self.network = StreamingNetwork(model.acoustic_unit_network, FBANK_BAND_COUNT)
        self.speaker_output_statistics = (
            model.speaker_networks[0].output_statistics if model.speaker_networks else np.zeros((2, 0), np.float32)
        )
        feature_indices = np.arange(config.feature_dimension).reshape(-1, config.cepstrum_count)
        self.cepstrum_indices = feature_indices[:2, :_CEPSTRUM_COUNT].flatten()
        self.delayed_cepstra = np.zeros(len(self.cepstrum_indices), np.float32)
        self.logits = allocate_aligned((capacity_steps, self.network.output_dimension))
        phonetic_dimension = self.network.output_dimension + len(self.cepstrum_indices)
        self.phonetic = np.zeros((capacity_steps, phonetic_dimension), np.float32)
        self.speaker = speaker_outputs
        self.silence_probability = np.zeros(capacity_steps, np.float32)
        self.step_features = StepFeatures(self.phonetic, self.speaker, self.silence_probability)

    def reset(self) -> None:
        """Clear the network state and the delayed cepstra."""
        self.network.reset()
        self.delayed_cepstra.fill(0)


@inline_kernel
def _normalize_vector(vector: Floats, target_norm: np.float32, epsilon: np.float32) -> None:
    squared_norm = epsilon
    for i in range(len(vector)):
        squared_norm += vector[i] * vector[i]
    gain = target_norm / np.sqrt(squared_norm)
    for i in range(len(vector)):
        vector[i] *= gain


@inline_kernel
def _compute_phonetic_features(
    logits: Floats,
    speech_features: Floats,
    is_speech: Bools,
    cepstrum_indices: Ints,
    delayed_cepstra: Floats,
    out: Floats,
    silence_probability: Floats,
) -> None:
    unit_count = logits.shape[1]
    frame_index = 0
    for step in range(len(logits)):
        root_posteriors = out[step, :unit_count]
        cepstra = out[step, unit_count:]
        max_logit = logits[step, 0]
        for unit in range(unit_count):
            max_logit = max(max_logit, logits[step, unit])
        for unit in range(unit_count):
            root_posteriors[unit] = exp(np.float32(0.5) * (logits[step, unit] - max_logit))
        _normalize_vector(root_posteriors, np.float32(1), np.float32(0))
        silence_probability[step] = root_posteriors[0] * root_posteriors[0]  # unit 0 is silence

        # The network's output is delayed by one step, so the cepstra are delayed to match.
        for i in range(len(delayed_cepstra)):
            cepstra[i] = delayed_cepstra[i]
            delayed_cepstra[i] = 0
        for hop in range(step * STEP_HOPS, (step + 1) * STEP_HOPS):
            if is_speech[hop]:
                for i in range(len(delayed_cepstra)):
                    delayed_cepstra[i] += speech_features[frame_index, cepstrum_indices[i]] / STEP_HOPS
                frame_index += 1
        _normalize_vector(cepstra, _CEPSTRAL_WEIGHT, np.float32(1))
        _normalize_vector(out[step], np.float32(1), np.float32(0))


@inline_kernel
def _standardize_outputs(outputs: Floats, output_statistics: Floats) -> None:
    mean = output_statistics[0]
    standard_deviation = output_statistics[1]
    for step in range(len(outputs)):
        output = outputs[step]
        for channel in range(len(output)):
            output[channel] = (output[channel] - mean[channel]) / standard_deviation[channel]
        _normalize_vector(output, np.float32(1), np.float32(1e-12))


@kernel
def extract_step_features(
    extractor: StepFeatureExtractor, log_fbank: Floats, speech_features: Floats, is_speech: Bools, step_count: int
) -> None:
    """Fill the first `step_count` rows of the extractor's buffers. The speaker network must have run on the block.

    `log_fbank` and `is_speech` have one row per hop, and `speech_features` one normalized row per speech hop.
    """
    run_network(extractor.network, log_fbank[: step_count * STEP_HOPS], extractor.logits)
    _compute_phonetic_features(
        extractor.logits[:step_count],
        speech_features,
        is_speech,
        extractor.cepstrum_indices,
        extractor.delayed_cepstra,
        extractor.phonetic,
        extractor.silence_probability,
    )
    _standardize_outputs(extractor.speaker[:step_count], extractor.speaker_output_statistics)
