"""Speaker measurements over a span of steps: GMM-UBM LLRs and embedding cosines, net of the pseudo-impostors'."""

from collections.abc import Sequence

import numpy as np

from edgeverify.acoustic.embedding import StreamingEmbeddingExtractor, compute_embedding
from edgeverify.acoustic.encoder import NON_LOOPED_HOPS, SPEECH_HOPS, VAD_LOGIT_SUM, AcousticEncoder, compute_snr_db
from edgeverify.common.arrays import Floats
from edgeverify.common.constants import HOP_SECONDS, STEP_HOPS
from edgeverify.gmm.scorer import LlrScorer, score_frames
from edgeverify.kernels.jit import kernel
from edgeverify.kernels.struct import KernelStruct
from edgeverify.model.model import Model
from edgeverify.model.voiceprint import SpeakerModel
from edgeverify.verification.hypotheses import Hypotheses

f32 = np.float32
_MAX_FRAME_LLR = f32(2)  # the magnitude at which normalized_llr clips a frame's LLR
_RAW, _NORMALIZED = range(2)  # along axis 1 of cumulative_llrs


class _EmbeddingScorer(KernelStruct):
    """For one speaker network, each profile's enrollment embedding minus its mean pseudo-impostor embedding."""

    def __init__(
        self,
        extractor: StreamingEmbeddingExtractor,
        pooling_statistics: Sequence[Floats],
        pseudo_impostor_embeddings: Sequence[Floats],
    ) -> None:
        embeddings, cohort_scores = zip(*map(extractor.extract_embedding, pooling_statistics), strict=True)
        self.extractor = extractor
        self.enrollment_embeddings = np.array(embeddings) - pseudo_impostor_embeddings
        self.enrollment_cohort_scores = np.array(cohort_scores, f32)


class SpeakerScorer(KernelStruct):
    """Scores the output of `encoder`, at most `block_steps` steps at a time, against each of `speaker_models`."""

    def __init__(
        self,
        model: Model,
        encoder: AcousticEncoder,
        speaker_models: Sequence[SpeakerModel],
        prompt: str | None,
        block_steps: int,
    ) -> None:
        gmms = [speaker_model.gmm for speaker_model in speaker_models]
        gmms += [speaker_model.pseudo_impostor_gmm for speaker_model in speaker_models]
        self.encoder = encoder
        self.llr_scorer = LlrScorer(model.ubm, gmms, model.config.top_component_count)
        self.llr_buffer = np.zeros((block_steps * STEP_HOPS, len(gmms)), f32)
        # A ring buffer with the same row indices as encoder.statistics.
        self.cumulative_llrs = np.zeros((len(encoder.statistics), 2, len(speaker_models)), f32)
        self._speaker_models = speaker_models
        self.set_prompt(prompt)

    @property
    def frame_llrs(self) -> Floats:
        """The LLRs of the last block, of shape (speech hops, profiles)."""
        return self.llr_buffer[: self.encoder.speech_hop_count, : len(self._speaker_models)]

    def set_prompt(self, prompt: str | None) -> None:
        """Recompute the enrollment embeddings, in which the digits of `prompt` have the most weight."""
        statistics = [speaker_model.combine_pooling_statistics(prompt) for speaker_model in self._speaker_models]
        self._embedding_scorers = [
            _EmbeddingScorer(
                extractor,
                [profile_statistics[network_index] for profile_statistics in statistics],
                [speaker_model.pseudo_impostor_embeddings[network_index] for speaker_model in self._speaker_models],
            )
            for network_index, extractor in enumerate(self.encoder.embedding_extractors)
        ]

    def accumulate_llrs(self, first_step: int, end_step: int) -> None:
        """Score the encoder's last block, which holds the attempt's steps from `first_step` to `end_step`."""
        _accumulate_llrs(self, self.encoder.speech_hop_count, first_step, end_step)

    def measure_hypotheses(self, hypotheses: Hypotheses) -> None:
        """Set the speaker fields of `hypotheses` from their `profile_index`, `first_step` and `end_step`."""
        _measure_llrs(self, hypotheses)
        for embedding_scorer in self._embedding_scorers:
            _measure_embeddings(embedding_scorer, hypotheses)

    def compute_mean_llrs(self) -> Floats:
        """Return each profile's mean frame LLR over the attempt so far, of shape (profiles,)."""
        row = self.encoder.step_count % len(self.cumulative_llrs)
        speech_hop_count = max(self.encoder.statistics[row, SPEECH_HOPS], f32(1))
        return np.asarray(self.cumulative_llrs[row, _RAW] / speech_hop_count)


@kernel
def _accumulate_llrs(scorer: SpeakerScorer, speech_hop_count: int, first_step: int, end_step: int) -> None:
    encoder = scorer.encoder
    frame_llrs = scorer.llr_buffer
    sums = scorer.cumulative_llrs
    profile_count = sums.shape[2]
    score_frames(scorer.llr_scorer, encoder.speech_features[:speech_hop_count], frame_llrs)
    if first_step == 0:
        sums[0] = 0
    frame_index = 0
    for block_step in range(end_step - first_step):
        previous_row = sums[(first_step + block_step) % len(sums)]
        row = sums[(first_step + block_step + 1) % len(sums)]
        for profile_index in range(profile_count):
            row[_RAW, profile_index] = previous_row[_RAW, profile_index]
            row[_NORMALIZED, profile_index] = previous_row[_NORMALIZED, profile_index]
        for hop in range(block_step * STEP_HOPS, (block_step + 1) * STEP_HOPS):
            if encoder.is_speech[hop]:
                limit = f32(0) if encoder.is_looped[hop] else _MAX_FRAME_LLR
                for profile_index in range(profile_count):
                    llr = frame_llrs[frame_index, profile_index]
                    pseudo_impostor_llr = frame_llrs[frame_index, profile_count + profile_index]
                    row[_RAW, profile_index] += llr
                    row[_NORMALIZED, profile_index] += min(max(llr, -limit), limit)
                    row[_NORMALIZED, profile_index] -= min(max(pseudo_impostor_llr, -limit), limit)
                frame_index += 1


@kernel
def _measure_llrs(scorer: SpeakerScorer, hypotheses: Hypotheses) -> None:
    statistics = scorer.encoder.statistics
    for hypothesis in hypotheses:
        start_index = hypothesis["first_step"] % len(statistics)
        end_index = hypothesis["end_step"] % len(statistics)
        start_row = statistics[start_index]
        end_row = statistics[end_index]
        start_llrs = scorer.cumulative_llrs[start_index, :, hypothesis["profile_index"]]
        end_llrs = scorer.cumulative_llrs[end_index, :, hypothesis["profile_index"]]
        speech_hop_count = max(end_row[SPEECH_HOPS] - start_row[SPEECH_HOPS], f32(1))
        non_looped_hop_count = max(end_row[NON_LOOPED_HOPS] - start_row[NON_LOOPED_HOPS], f32(1))
        hypothesis["speech_seconds"] = non_looped_hop_count * HOP_SECONDS
        hypothesis["snr_db"] = compute_snr_db(start_row, end_row)
        hypothesis["mean_vad_logit"] = (end_row[VAD_LOGIT_SUM] - start_row[VAD_LOGIT_SUM]) / non_looped_hop_count
        hypothesis["llr"] = (end_llrs[_RAW] - start_llrs[_RAW]) / speech_hop_count
        hypothesis["normalized_llr"] = (end_llrs[_NORMALIZED] - start_llrs[_NORMALIZED]) / non_looped_hop_count


@kernel
def _measure_embeddings(scorer: _EmbeddingScorer, hypotheses: Hypotheses) -> None:
    statistics = scorer.extractor.pooling_statistics
    test_embedding = scorer.extractor.embedding
    test_cohort_score = f32(0)
    for index in range(len(hypotheses)):
        hypothesis = hypotheses[index]
        first_step = hypothesis["first_step"]
        end_step = hypothesis["end_step"]
        # Consecutive hypotheses with the same span share one test embedding.
        if (
            index == 0
            or first_step != hypotheses[index - 1]["first_step"]
            or end_step != hypotheses[index - 1]["end_step"]
        ):
            start_row = statistics[first_step % len(statistics)]
            end_row = statistics[end_step % len(statistics)]
            test_cohort_score = compute_embedding(scorer.extractor, start_row, end_row)
        enrollment_embedding = scorer.enrollment_embeddings[hypothesis["profile_index"]]
        enrollment_cohort_score = scorer.enrollment_cohort_scores[hypothesis["profile_index"]]
        cosine = f32(0)
        for dimension in range(len(test_embedding)):
            cosine += test_embedding[dimension] * enrollment_embedding[dimension]
        if scorer.extractor.mean_normalized:
            hypothesis["mean_normalized_cosine"] = cosine
            hypothesis["mean_normalized_test_cohort_score"] = test_cohort_score
            hypothesis["mean_normalized_enrollment_cohort_score"] = enrollment_cohort_score
        else:
            hypothesis["cosine"] = cosine
            hypothesis["test_cohort_score"] = test_cohort_score
            hypothesis["enrollment_cohort_score"] = enrollment_cohort_score
