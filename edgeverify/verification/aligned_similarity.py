"""Text-dependent speaker similarity along an aligned path, and its expected value for the target speaker."""

from collections.abc import Sequence

import numpy as np

from edgeverify.acoustic.encoder import STEP_POWER, AcousticEncoder
from edgeverify.acoustic.viterbi import RING_STEPS, TemplateMatcher
from edgeverify.kernels.jit import inline_kernel
from edgeverify.kernels.struct import KernelStruct
from edgeverify.model.voiceprint import WordTemplate
from edgeverify.verification.hypotheses import Hypothesis

f32 = np.float32
_POWER_EXPONENT = f32(0.3)  # weights vowels, which identify the speaker, above low-power steps, which are noisy


class AlignedSimilarityScorer(KernelStruct):
    """The inputs of `measure_aligned_similarity`. `templates` are those of the `TemplateMatcher`."""

    def __init__(self, encoder: AcousticEncoder, templates: Sequence[WordTemplate]) -> None:
        extractors = encoder.embedding_extractors
        self.statistics = encoder.statistics
        self.expected_similarity = np.concatenate([template.expected_similarity for template in templates])
        self.normalized_states = np.concatenate(
            [template.states.speaker - template.pseudo_impostor_states for template in templates]
        )
        # The last column is the cumulative attention weight. Without a speaker network, both results are 0.
        self.pooling_statistics = extractors[0].pooling_statistics if extractors else np.zeros((RING_STEPS, 1), f32)


@inline_kernel
def measure_aligned_similarity(
    scorer: AlignedSimilarityScorer, matcher: TemplateMatcher, start_step: int, last_step: int, hypothesis: Hypothesis
) -> None:
    """Set `aligned_speaker_similarity` and `expected_similarity` of `hypothesis`.

    `matcher.path_states` must hold the path from `start_step` to `last_step`, inclusive.
    """
    trellis = matcher.trellis
    similarity_sum = f32(0)
    expected_sum = f32(0)
    weight_sum = f32(1e-20)
    for step in range(start_step, last_step + 1):
        row = step % RING_STEPS
        state = matcher.path_states[row]
        if state < 0:  # a pause
            continue
        attention = scorer.pooling_statistics[(step + 1) % RING_STEPS, -1] - scorer.pooling_statistics[row, -1]
        # This row of statistics holds the previous step's power, which compensates for the network's delay.
        weight = attention * scorer.statistics[row, STEP_POWER] ** _POWER_EXPONENT
        speaker_features = trellis.speaker_features[row]
        normalized_state = scorer.normalized_states[matcher.source_states[state]]
        similarity = f32(0)
        for channel in range(len(speaker_features)):
            similarity += speaker_features[channel] * normalized_state[channel]
        similarity_sum += weight * similarity
        expected_sum += weight * scorer.expected_similarity[matcher.source_states[state]]
        weight_sum += weight
    hypothesis["aligned_speaker_similarity"] = similarity_sum / weight_sum
    hypothesis["expected_similarity"] = expected_sum / weight_sum
