"""The streaming verifier: audio -> `FirstPassScorer` -> `SecondPassScorer` -> `ScoreFusion` -> `Decider` -> events."""

from collections.abc import Iterable, Iterator, Sequence
from numbers import Real

from msgspec.structs import replace

from edgeverify.acoustic.viterbi import RING_STEPS
from edgeverify.audio.levels import convert_power_to_dbfs
from edgeverify.audio.resample import Resampler
from edgeverify.common.arguments import collect_items, create_argument_error
from edgeverify.common.arrays import Floats, Samples
from edgeverify.common.constants import SAMPLE_RATE, STEP_SAMPLES
from edgeverify.common.samples import SampleDecoder, validate_amplitudes, validate_sample_rate
from edgeverify.features.frontend import FrameBlock
from edgeverify.model.model import Model
from edgeverify.model.voiceprint import Voiceprint
from edgeverify.schema.events import Decision, Event, Progress, Reason
from edgeverify.schema.modes import DEFAULT_MODE, Mode
from edgeverify.verification.arguments import collect_voiceprints
from edgeverify.verification.deciders import convert_step_to_seconds, create_decider
from edgeverify.verification.first_pass import MAX_BLOCK_STEPS, FirstPassScorer
from edgeverify.verification.fusion import ScoreFusion
from edgeverify.verification.hypotheses import HypothesisBatch
from edgeverify.verification.replay_check import ReplayCheck
from edgeverify.verification.replay_history import ReplayDetector
from edgeverify.verification.sample_buffer import SampleBuffer
from edgeverify.verification.second_pass import SecondPassScorer, create_span_embedder

_MAX_CHUNK_SAMPLES = MAX_BLOCK_STEPS * STEP_SAMPLES


class Verifier:
    """Verifies a stream against `voiceprints`, and reports one `Decision` per attempt.

    The events do not depend on how the audio is split into blocks.

    Args:
        model: The model that computed `voiceprints`.
        voiceprints: One profile for 1:1 verification, or several for open-set identification.
        mode: A mode in which every profile is enrolled.
        sample_rate: The rate of the audio in Hz, from 8,000 to 384,000.
        prompt: The prompted digits in challenge mode. The verifier takes one answer, and ignores later audio.
        false_accept_rate: The probability that one impostor attempt is accepted as any of the profiles. None selects
            the calibration's default, which is 0.001 for the shipped models.
        llr_only: Whether to skip the speaker networks and the second pass.
        progress: Whether to report a `Progress` event every 40 ms.
        previous_scores: In challenge mode with one profile, the scores of this round's rejected answers, which add up.
        replay_history: A `ReplayHistory`. An utterance that copies one in it is rejected, and any other speech of an
            enrolled speaker is added to it. None accepts a recording any number of times.
    """

    def __init__(
        self,
        model: Model,
        voiceprints: Iterable[Voiceprint],
        mode: Mode = DEFAULT_MODE,
        *,
        sample_rate: float = SAMPLE_RATE,
        prompt: str | None = None,
        false_accept_rate: float | None = None,
        llr_only: bool = False,
        progress: bool = False,
        previous_scores: Sequence[float] = (),
        replay_history: ReplayDetector | None = None,
    ) -> None:
        voiceprints = collect_voiceprints(model, voiceprints, mode, false_accept_rate)
        previous_scores = collect_items("previous_scores", previous_scores, Real, "a number")
        if replay_history is not None and not hasattr(replay_history, "check_utterance"):
            raise create_argument_error("replay_history", "a ReplayHistory", replay_history)
        validate_sample_rate(sample_rate)
        self._sample_rate = float(sample_rate)
        self._reset_input()
        block_steps = 1 if progress else MAX_BLOCK_STEPS
        self._first_pass = FirstPassScorer(model, voiceprints, mode, prompt, llr_only, block_steps)
        self._names = [voiceprint.name for voiceprint in voiceprints]
        calibration = model.get_mode_calibration(mode, llr_only)
        accept_threshold = calibration.get_accept_threshold(false_accept_rate, len(voiceprints), previous_scores)
        self._fusion = ScoreFusion(calibration)
        self._decider = create_decider(calibration, mode, self._names, accept_threshold)
        self._samples: SampleBuffer | None = None
        self._second_pass: SecondPassScorer | None = None
        if replay_history is not None or (model.second_pass and not llr_only):
            self._samples = SampleBuffer(RING_STEPS * STEP_SAMPLES + _MAX_CHUNK_SAMPLES)
        if self._samples and replay_history is not None:
            replay_check = ReplayCheck(replay_history, self._names, mode, self._samples.read_samples)
            self._decider.check_replay = replay_check.check_utterance
        if self._samples and model.second_pass and not llr_only:
            self._embed_span = create_span_embedder(model.second_pass, self._samples.read_samples)
            speaker_models = [voiceprint.speaker_models[mode] for voiceprint in voiceprints]
            self._second_pass = SecondPassScorer(model, speaker_models, mode, accept_threshold)
        self._reports_progress = progress
        self._has_decided = False

    @property
    def in_attempt(self) -> bool:
        """Whether speech has started and the endpointer has not yet detected its end."""
        return self._first_pass.endpointer.in_attempt

    def feed(self, samples: Samples) -> list[Event]:
        """Process any number of mono `samples`, and return the events that they complete."""
        block = self._decoder.decode_block(samples)
        if self._resampler:
            validate_amplitudes(block)  # first, because a NaN would remain in the filter's state
            block = self._resampler.resample_block(block)
        return self._process_samples(block)

    def finish(self) -> list[Event]:
        """End the audio and decide the open attempt. If there was never a decision, report a reject."""
        return self._flush_input() + self._end_stream(abort_reason=None)

    def interrupt(self) -> list[Event]:
        """Handle lost audio: reject the open attempt, and discard the audio before the discontinuity."""
        return self._flush_input() + self._decide_batches(self._first_pass.restart_stream(), Reason.INTERRUPTED)

    def _reset_input(self) -> None:
        self._decoder = SampleDecoder()
        self._resampler = None if self._sample_rate == SAMPLE_RATE else Resampler(self._sample_rate)

    def _flush_input(self) -> list[Event]:
        events = self._process_samples(self._resampler.flush_samples()) if self._resampler else []
        self._reset_input()
        return events

    def _process_samples(self, block: Floats) -> list[Event]:
        if self._decider.is_finished:
            return []
        blocks = (
            self._first_pass.push_samples(block) if self._samples is None else self._push_buffered(self._samples, block)
        )
        events = self._process_blocks(blocks) if blocks else []
        if self._first_pass.is_expired:
            events += self._end_stream(Reason.EXPIRED)
        return events

    def _push_buffered(self, buffer: SampleBuffer, samples: Floats) -> Iterator[FrameBlock]:
        """Push `samples` in chunks, so that `buffer` still holds a span when the first pass nominates it."""
        for offset in range(0, len(samples), _MAX_CHUNK_SAMPLES):
            chunk = samples[offset : offset + _MAX_CHUNK_SAMPLES]
            blocks = self._first_pass.push_samples(chunk)
            buffer.append_samples(chunk[: self._first_pass.sample_count - buffer.sample_count])
            yield from blocks

    def _end_stream(self, abort_reason: Reason | None) -> list[Event]:
        events = self._process_blocks(self._first_pass.flush_frames())
        events += self._decide_batches(self._first_pass.restart_stream(), abort_reason)
        end_seconds = self._first_pass.sample_count / SAMPLE_RATE
        if not self._has_decided:
            self._has_decided = True
            events.append(Decision("reject", abort_reason or Reason.NO_SPEECH, end_seconds))
        self._decider.end_stream()
        return [replace(event, seconds=min(event.seconds, end_seconds)) for event in events]

    def _process_blocks(self, blocks: Iterable[FrameBlock]) -> list[Event]:
        events: list[Event] = []
        for frames in blocks:
            was_finished = self._decider.is_finished
            batches = self._first_pass.score_frames(frames)
            block_events = self._decide_batches(batches)
            if self._reports_progress and frames.step_count and not was_finished:
                events.append(self._create_progress(frames, in_attempt=bool(batches)))
            if block_events and self._decider.ignores_attempt and not self._reports_progress:
                self._first_pass.stop_nominating()
            events += block_events
        return events

    def _decide_batches(self, batches: list[HypothesisBatch], abort_reason: Reason | None = None) -> list[Event]:
        events: list[Event] = []
        for batch in batches:
            if self._second_pass:
                is_excluded = self._decider.find_excluded_profiles(batch)
                batch = self._second_pass.rescore_batch(batch, self._embed_span, is_excluded)
            scores = self._fusion.compute_scores(batch.hypotheses)
            batch_events = self._decider.decide(batch, scores, abort_reason)
            if batch_events and any(isinstance(event, Decision) for event in batch_events):
                self._has_decided = True
            events += batch_events
        return events

    def _create_progress(self, frames: FrameBlock, in_attempt: bool) -> Progress:
        first_pass = self._first_pass
        progress = Progress(
            seconds=convert_step_to_seconds(first_pass.endpointer.next_step - 1),
            level_dbfs=convert_power_to_dbfs(first_pass.frontend.step_power),
            speech=bool((frames.vad_logits > 0).any()),
            accept_at=self._decider.accept_threshold,
            reject_at=self._decider.reject_threshold,
        )
        if not in_attempt:
            return progress
        summary = first_pass.summarize_attempt()
        leading_profile = self._decider.leading_profile
        profile_index = leading_profile.profile_index if leading_profile else int(summary.mean_llrs.argmax())
        return replace(
            progress,
            speech_seconds=round(summary.speech_seconds, 2),
            candidate=self._names[profile_index],
            frame_llrs=tuple(first_pass.speaker_scorer.frame_llrs[:, profile_index].tolist()),
            llr=float(summary.mean_llrs[profile_index]),
            score=leading_profile.score if leading_profile else None,
            first_pass_score=self._second_pass.first_pass_llrs.get(profile_index) if self._second_pass else None,
        )
