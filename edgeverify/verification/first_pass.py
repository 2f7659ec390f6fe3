"""The first pass: from audio to measured hypotheses.

It does not depend on a calibration, so evaluation runs it once per trial and reuses the result for each calibration.
"""

from collections.abc import Iterable, Iterator, Sequence

from edgeverify.acoustic.encoder import NON_LOOPED_HOPS, SPEECH_HOPS, AcousticEncoder
from edgeverify.common.arrays import Floats
from edgeverify.common.constants import HOP_SECONDS, SAMPLE_RATE, STEP_SAMPLES
from edgeverify.common.errors import EdgeVerifyError, PromptNotApplicableError
from edgeverify.features.endpointing import AttemptChunk, Endpointer
from edgeverify.features.frontend import FrameBlock, StreamingFrontend
from edgeverify.model.model import Model
from edgeverify.model.voiceprint import Voiceprint
from edgeverify.schema.modes import MODE_CONFIGS, MODES, Mode
from edgeverify.schema.prompts import ANSWER_TIMEOUT_SECONDS, validate_prompt
from edgeverify.verification.hypotheses import NO_HYPOTHESES, AttemptSummary, HypothesisBatch
from edgeverify.verification.keyword_spotter import KeywordSpotter
from edgeverify.verification.prefix_nominator import PrefixNominator
from edgeverify.verification.speaker_scorer import SpeakerScorer

MAX_BLOCK_STEPS = 64


class FirstPassScorer:
    """Splits a 16 kHz stream into attempts, and nominates and measures hypotheses for each of `voiceprints`.

    Args:
        model: The model that computed `voiceprints`.
        voiceprints: The profiles, in the order of `profile_index`.
        mode: A mode in which every profile is enrolled.
        prompt: The prompted digits in challenge mode; otherwise None.
        llr_only: Whether to skip the speaker networks.
        block_steps: The maximum number of steps in a `FrameBlock`, from 1 to `MAX_BLOCK_STEPS`.
        encoder: An encoder for `model`, `mode` and `llr_only`, to share among the scorers of `score_clip_jointly`.

    Attributes:
        sample_count: The number of samples consumed.
        is_expired: Whether a challenge has reached `ANSWER_TIMEOUT_SECONDS`. Later samples are ignored.
    """

    def __init__(
        self,
        model: Model,
        voiceprints: Sequence[Voiceprint],
        mode: Mode,
        prompt: str | None = None,
        llr_only: bool = False,
        block_steps: int = MAX_BLOCK_STEPS,
        encoder: AcousticEncoder | None = None,
    ) -> None:
        if mode not in MODES:
            raise EdgeVerifyError(f"There is no mode {mode!r}: choose {', '.join(MODES)}.")
        if not 1 <= block_steps <= MAX_BLOCK_STEPS:
            raise ValueError(f"block_steps must be from 1 to {MAX_BLOCK_STEPS}, not {block_steps}")
        _validate_mode_prompt(mode, prompt)
        _validate_voiceprints(model, voiceprints, mode)
        config = MODE_CONFIGS[mode]
        self._mode = mode
        speaker_models = [voiceprint.speaker_models[mode] for voiceprint in voiceprints]
        self._max_sample_count = round(ANSWER_TIMEOUT_SECONDS * SAMPLE_RATE) if config.requires_prompt else None

        self.frontend = StreamingFrontend(model.config.frontend, model.vad_network, block_steps)
        self.endpointer = Endpointer(config.endpoint)
        self._encoder = encoder or AcousticEncoder(model, mode, use_speaker_networks=not llr_only)
        self.speaker_scorer = SpeakerScorer(model, self._encoder, speaker_models, prompt, MAX_BLOCK_STEPS)
        self._nominator = (
            KeywordSpotter(self._encoder, speaker_models, prompt, MAX_BLOCK_STEPS)
            if config.is_text_dependent
            else PrefixNominator(self._encoder, speaker_models, MAX_BLOCK_STEPS)
        )

        self.sample_count = 0
        self.is_expired = False
        self._prompt = prompt
        self._origin_step = 0
        self._is_nominating = True

    @property
    def latency_steps(self) -> int:
        """The steps of silence that `flush_frames` appends. It depends on the prompt."""
        return self._nominator.latency_steps

    def set_prompt(self, prompt: str | None) -> None:
        """Change the prompt between attempts. This is much faster than creating a scorer."""
        if prompt == self._prompt:
            return
        _validate_mode_prompt(self._mode, prompt)
        if self.endpointer.in_attempt:
            raise RuntimeError(f"cannot set the prompt to {prompt!r} during an attempt: call restart_stream first")
        self._prompt = prompt
        assert prompt is not None and isinstance(self._nominator, KeywordSpotter)
        self._nominator.set_prompt(prompt)
        self.speaker_scorer.set_prompt(prompt)

    def push_samples(self, samples: Floats) -> Iterable[FrameBlock]:
        """Return the frame blocks that `samples` complete. Pass each to `score_frames` before taking the next."""
        if self._max_sample_count is not None:
            samples = samples[: self._max_sample_count - self.sample_count]
            self.is_expired = self.sample_count + len(samples) == self._max_sample_count
        self.sample_count += len(samples)
        return self.frontend.push_samples(samples)

    def flush_frames(self) -> Iterable[FrameBlock]:
        """Return the last frame blocks of the audio, padded with enough silence to nominate a final hypothesis."""
        return self.frontend.flush_frames(self.latency_steps)

    def score_frames(self, frames: FrameBlock) -> list[HypothesisBatch]:
        """Return one batch for each attempt that overlaps `frames`."""
        return [self.score_chunk(chunk) for chunk in self.endpointer.split_frames(frames)]

    def score_chunk(self, chunk: AttemptChunk) -> HypothesisBatch:
        """Return the batch for the next `chunk` from an endpointer."""
        self._encode_chunk(chunk)
        return self._measure_chunk(chunk)

    def stop_nominating(self) -> None:
        """Compute only the frame LLRs for the rest of the current attempt: no networks, and no hypotheses."""
        self._is_nominating = False

    def restart_stream(self) -> list[HypothesisBatch]:
        """Discard the buffered audio. Return the batch that ends the open attempt, if there is one."""
        batches = [self._end_attempt()] if self.endpointer.in_attempt else []
        self.frontend.reset()
        self.endpointer.reset(self.sample_count // STEP_SAMPLES)
        return batches

    def score_clip(self, samples: Floats) -> list[HypothesisBatch]:
        """Return all the batches of the recording `samples`, independently of any earlier audio."""
        return self.score_clip_jointly(samples, [self])[0]

    def score_clip_jointly(self, samples: Floats, scorers: Sequence["FirstPassScorer"]) -> list[list[HypothesisBatch]]:
        """Return `score_clip(samples)` of each of `scorers`, but run the front end and the networks only once.

        All of `scorers` must have this scorer's `encoder` and `latency_steps`.
        """
        if any(
            scorer._encoder is not self._encoder or scorer.latency_steps != self.latency_steps for scorer in scorers
        ):
            raise ValueError("scorers must have the same encoder and latency_steps as this scorer")
        self.sample_count = 0
        self.restart_stream()
        batches: list[list[HypothesisBatch]] = [[] for _ in scorers]
        for frames in self.generate_clip_frames(samples):
            for chunk in self.endpointer.split_frames(frames):
                self._encode_chunk(chunk)
                for scorer, scorer_batches in zip(scorers, batches, strict=True):
                    scorer_batches.append(scorer._measure_chunk(chunk))
        if self.endpointer.in_attempt:
            for scorer, scorer_batches in zip(scorers, batches, strict=True):
                scorer_batches.append(scorer._end_attempt())
        self.restart_stream()
        return batches

    def summarize_attempt(self) -> AttemptSummary:
        """Return the totals of the current attempt so far."""
        encoder = self._encoder
        row = encoder.statistics[encoder.step_count % len(encoder.statistics)]
        return AttemptSummary(
            speech_seconds=float(row[NON_LOOPED_HOPS]) * HOP_SECONDS,
            looped_seconds=float(row[SPEECH_HOPS] - row[NON_LOOPED_HOPS]) * HOP_SECONDS,
            digit_count=self._nominator.count_digits(encoder.step_count - 1),
            mean_llrs=self.speaker_scorer.compute_mean_llrs(),
        )

    def generate_clip_frames(self, samples: Floats) -> Iterator[FrameBlock]:
        """Yield the frame blocks of the complete recording `samples`, including those of `flush_frames`."""
        yield from self.push_samples(samples)
        yield from self.flush_frames()

    def _end_attempt(self) -> HypothesisBatch:
        summary = self.summarize_attempt()
        return HypothesisBatch(self._origin_step, self._encoder.step_count, False, NO_HYPOTHESES, summary)

    def _encode_chunk(self, chunk: AttemptChunk) -> None:
        if chunk.is_first:
            self._encoder.reset()
            self._is_nominating = True
        self._encoder.encode_frames(chunk.frames, run_networks=self._is_nominating)

    def _measure_chunk(self, chunk: AttemptChunk) -> HypothesisBatch:
        if chunk.is_first:
            self._origin_step = chunk.first_step
            self._nominator.reset()
        end_step = self._encoder.step_count
        first_step = end_step - chunk.frames.step_count
        self.speaker_scorer.accumulate_llrs(first_step, end_step)
        hypotheses = self._nominator.nominate_hypotheses(first_step, end_step) if self._is_nominating else NO_HYPOTHESES
        if len(hypotheses):
            self.speaker_scorer.measure_hypotheses(hypotheses)
        summary = self.summarize_attempt() if chunk.is_last else None
        return HypothesisBatch(self._origin_step, end_step, chunk.is_first, hypotheses, summary)


def _validate_mode_prompt(mode: Mode, prompt: str | None) -> None:
    if MODE_CONFIGS[mode].requires_prompt:
        validate_prompt(prompt)
    elif prompt is not None:
        raise PromptNotApplicableError(f"A prompt applies to challenge mode, not to {mode} mode")


def _validate_voiceprints(model: Model, voiceprints: Sequence[Voiceprint], mode: Mode) -> None:
    if not voiceprints:
        raise EdgeVerifyError("There is nobody to verify, since voiceprints is empty: enroll a speaker first.")
    for voiceprint in voiceprints:
        if mode not in voiceprint.speaker_models:
            raise EdgeVerifyError(f"{voiceprint.name} is not enrolled in {mode} mode.")
        if voiceprint.model_hash != model.hash:
            raise EdgeVerifyError(
                f"{voiceprint.name}'s voiceprint was computed by another model: enroll again from the same takes."
            )
