"""The second pass: rescores the spans that the first pass nominates, with a pretrained speaker embedding.

A hypothesis that is not nominated keeps a second-pass cosine of 0, which is an impostor's typical value. If its text is
wrong, it gets the first pass's cosine instead, so that a target's wrong words are not reported as a wrong voice.
"""

from collections import deque
from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np
from msgspec.structs import replace

from edgeverify.common.arrays import Bools, Floats
from edgeverify.common.constants import STEP_SAMPLES
from edgeverify.model.extractor import SpeakerEmbeddingExtractor
from edgeverify.model.model import Model
from edgeverify.model.voiceprint import SpeakerModel
from edgeverify.schema.events import NO_SCORE
from edgeverify.schema.modes import MODE_CONFIGS, Mode
from edgeverify.verification.fusion import ScoreFusion
from edgeverify.verification.hypotheses import Hypotheses, Hypothesis, HypothesisBatch, copy_hypotheses

# Takes the first step and the end step of a span in the stream, and returns its unit-length embedding.
SpanEmbedder = Callable[[int, int], Floats]

_MIN_FIRST_PASS_LLR = -6.0  # nats
# In free mode, the second pass hardly ever raises a score to the accept threshold from this many nats below it.
_FIRST_PASS_MARGIN = 9.0
_TEXT_LLR_MARGIN = 1.0  # nats below the first pass's text threshold, since the final threshold may be lower
_MAX_SPAN_STEPS = 200
# Profiles with nearly the same span share an embedding, since spans are rounded outward to multiples of this.
_SPAN_GRID_STEPS = 4
_LOOKAHEAD_STEPS = 2  # of audio beyond a hypothesis' step, which the first pass has always consumed
_CACHED_SPAN_COUNT = 64

# Free mode rescores the prefix at each of these speech durations, and in pauses. A score changes little between
# them, and the early decision penalty applies until 4 s.
_CHECKPOINT_SECONDS = (1.5, 5.0)
_MAX_PREFIX_COUNT = 5  # per attempt
# A text-dependent mode rescores each profile at most this often, however long an attempt lasts.
_MAX_KEYWORD_COUNT = 3
_KEYWORD_WINDOW_STEPS = 125


def create_span_embedder(extractor: SpeakerEmbeddingExtractor, read_samples: Callable[[slice], Floats]) -> SpanEmbedder:
    """Return a memoizing embedder of the stream that `read_samples` slices by sample index."""

    @lru_cache(_CACHED_SPAN_COUNT)
    def embed_span(first_step: int, end_step: int) -> Floats:
        samples = read_samples(slice(first_step * STEP_SAMPLES, end_step * STEP_SAMPLES))
        return extractor.extract_embedding(np.pad(samples, (0, max(0, extractor.min_sample_count - len(samples)))))

    return embed_span


class SecondPassScorer:
    """Sets the second-pass fields of hypotheses about `speaker_models`. Each profile is rescored independently.

    In free mode, hypotheses far below `accept_threshold`, in nats, are not rescored. With its default, the result
    serves any threshold, after `discard_skipped_cosines`.

    Attributes:
        first_pass_llrs: The latest first-pass speaker LLR of this attempt, in nats, by profile index.
    """

    def __init__(
        self, model: Model, speaker_models: Sequence[SpeakerModel], mode: Mode, accept_threshold: float = -np.inf
    ) -> None:
        assert model.first_pass_calibration is not None
        calibration = model.first_pass_calibration.fused[mode]
        self._first_pass_fusion = ScoreFusion(calibration)
        self._min_text_llr = calibration.text.threshold - _TEXT_LLR_MARGIN if calibration.text else 0.0
        self._speaker_models = speaker_models
        self._is_text_dependent = MODE_CONFIGS[mode].is_text_dependent
        self._min_speaker_llr = _MIN_FIRST_PASS_LLR
        if not self._is_text_dependent:
            self._min_speaker_llr = max(_MIN_FIRST_PASS_LLR, accept_threshold - _FIRST_PASS_MARGIN)
        self._start_attempt()

    def rescore_batch(
        self, batch: HypothesisBatch, embed_span: SpanEmbedder, is_excluded: Bools | None = None
    ) -> HypothesisBatch:
        """Return `batch` with rescored hypotheses. In free mode, only those of checkpoints and pauses remain.

        `is_excluded` (profiles,) marks profiles whose scores the decider will ignore. They are not rescored.
        """
        if batch.is_first:
            self._start_attempt()
        if not len(batch.hypotheses):
            return batch
        scores = self._first_pass_fusion.compute_scores(batch.hypotheses)
        self.first_pass_llrs.update(
            zip(batch.hypotheses["profile_index"].tolist(), scores["speaker_llr"].tolist(), strict=True)
        )
        is_selected = self._select_hypotheses(batch.hypotheses)
        hypotheses = batch.hypotheses[is_selected]
        scores = scores[is_selected]
        is_wrong_text = scores["text_llr"] < self._min_text_llr
        hypotheses["second_pass_cosine"][is_wrong_text] = hypotheses["cosine"][is_wrong_text]
        is_nominated = ~is_wrong_text & (scores["score"] > NO_SCORE) & (scores["speaker_llr"] >= self._min_speaker_llr)
        if is_excluded is not None:
            is_nominated &= ~is_excluded[hypotheses["profile_index"]]
        for index in np.flatnonzero(is_nominated):
            hypothesis = hypotheses[index]
            if self._is_text_dependent and not self._reserve_keyword_slot(hypothesis):
                continue
            first_step, end_step = _round_span(hypothesis)
            embedding = embed_span(batch.origin_step + first_step, batch.origin_step + end_step)
            set_cosines(hypothesis, self._speaker_models[hypothesis["profile_index"]], embedding)
        speaker_llrs = None if self._is_text_dependent else scores["speaker_llr"].copy()
        return replace(batch, hypotheses=hypotheses, first_pass_llrs=speaker_llrs)

    def _start_attempt(self) -> None:
        self.first_pass_llrs: dict[int, float] = {}
        self._prefix_steps: list[int] = []
        self._prefix_seconds = 0.0
        self._keyword_steps: dict[int, deque[int]] = {}

    def _select_hypotheses(self, hypotheses: Hypotheses) -> Bools:
        if self._is_text_dependent:
            return np.ones(len(hypotheses), np.bool_)
        prefixes = hypotheses[["step", "end_step", "speech_seconds"]][:: len(self._speaker_models)]
        for step, end_step, speech_seconds in prefixes.tolist():
            is_pause = end_step <= step
            is_checkpoint = any(self._prefix_seconds < seconds <= speech_seconds for seconds in _CHECKPOINT_SECONDS)
            if (is_pause or is_checkpoint) and len(self._prefix_steps) < _MAX_PREFIX_COUNT:
                self._prefix_steps.append(step)
                self._prefix_seconds = speech_seconds
        return np.asarray((hypotheses["step"][:, None] == self._prefix_steps).any(axis=1))

    def _reserve_keyword_slot(self, hypothesis: Hypothesis) -> bool:
        """Return whether the rate limit allows rescoring `hypothesis`, and if so count it."""
        steps = self._keyword_steps.setdefault(int(hypothesis["profile_index"]), deque(maxlen=_MAX_KEYWORD_COUNT))
        if len(steps) == _MAX_KEYWORD_COUNT and hypothesis["step"] - steps[0] < _KEYWORD_WINDOW_STEPS:
            return False
        steps.append(int(hypothesis["step"]))
        return True


def set_cosines(hypothesis: Hypothesis, speaker_model: SpeakerModel, embedding: Floats) -> None:
    """Set the second-pass fields of `hypothesis` from the test `embedding`."""
    cosines = speaker_model.second_pass_embeddings @ embedding
    hypothesis["second_pass_cosine"], hypothesis["second_pass_pseudo_impostor_cosine"] = cosines


def discard_skipped_cosines(batch: HypothesisBatch, accept_threshold: float) -> HypothesisBatch:
    """Return `batch` as a `SecondPassScorer` with `accept_threshold` would have rescored it."""
    if batch.first_pass_llrs is None:
        return batch
    hypotheses = copy_hypotheses(batch.hypotheses)
    is_skipped = batch.first_pass_llrs < accept_threshold - _FIRST_PASS_MARGIN
    hypotheses["second_pass_cosine"][is_skipped] = 0
    hypotheses["second_pass_pseudo_impostor_cosine"][is_skipped] = 0
    return replace(batch, hypotheses=hypotheses)


def _round_span(hypothesis: Hypothesis) -> tuple[int, int]:
    """Return the attempt's first and end step to embed. The end never exceeds the audio consumed at the hypothesis."""
    first_step = int(hypothesis["first_step"]) // _SPAN_GRID_STEPS * _SPAN_GRID_STEPS
    end_step = min(int(hypothesis["end_step"]) + _SPAN_GRID_STEPS - 1, int(hypothesis["step"]) + _LOOKAHEAD_STEPS)
    return first_step, min(end_step // _SPAN_GRID_STEPS * _SPAN_GRID_STEPS, first_step + _MAX_SPAN_STEPS)
