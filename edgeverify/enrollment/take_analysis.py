"""Extracts the features of a complete take, with the same front end and encoder as verification."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from edgeverify.acoustic.encoder import NON_LOOPED_HOPS, AcousticEncoder, compute_snr_db
from edgeverify.common.arrays import Bools, Floats, Ints
from edgeverify.common.constants import HOP_SECONDS, STEP_HOPS, STEP_SAMPLES, STEP_SECONDS
from edgeverify.common.errors import EdgeVerifyError
from edgeverify.features.endpointing import Endpointer
from edgeverify.features.energy_gate import apply_energy_gate, compute_gate_threshold
from edgeverify.features.frontend import FrameBlock, StreamingFrontend, concatenate_frame_blocks
from edgeverify.model.model import Model
from edgeverify.model.voiceprint import StepFeatures
from edgeverify.schema.modes import MODE_CONFIGS, EndpointConfig, Mode
from edgeverify.schema.takes import Take

MAX_TEXT_TAKE_SECONDS = 12.0
_MAX_SEGMENT_SECONDS = 20.0  # free speech is encoded in segments, which bounds memory use and rounding error
_CAPACITY_STEPS = round(_MAX_SEGMENT_SECONDS / STEP_SECONDS) + 16  # includes the endpointer's pre-roll
_TRAILING_STEPS = 8  # kept after the last speech hop, for a low-energy final phone that the VAD missed
_CROP_MARGIN_STEPS = 2
_EXCERPT_SPEECH_STEPS = 75
_EXCERPT_MARGIN_STEPS = 8
_NOISE_POWER_QUANTILE = 0.2
_GATE_LOOKAHEAD_STEPS = 1
_VOWEL_BAND_COUNT = 32  # the fbank bands below about 1.8 kHz
_VOWEL_LOGIT_RATIO = 0.4  # relative to the take's highest VAD logit
_VOWEL_POWER_RATIO = 0.02  # relative to the take's loudest vowel
_NOISE_DISTANCE_STEPS = 8
_AUDIBLE_POWER_RATIO = 10**-3.5
_UTTERANCE_LOGIT = 1.0
_UTTERANCE_DELAY_TAPS = (0, 1, 1)  # the acoustic unit network has one step of delay, and one more step is kept
_ENDPOINT_CONFIG = EndpointConfig(
    onset_logit=0.0, onset_hops=3, min_trailing_silence_seconds=3, max_attempt_seconds=_MAX_SEGMENT_SECONDS
)
_NO_STEP_FEATURES = StepFeatures(*[np.zeros(0, np.float32)] * len(StepFeatures._fields))


@dataclass(frozen=True)
class TakeFeatures:
    """The encoder's output for one take. The last four fields apply to text-dependent modes only."""

    samples: Floats  # the whole take
    speech_steps: Ints  # the indices of the 40 ms steps of `samples` that contain speech
    speech_features: Floats  # (non-looped speech hops, feature dimension), after CMVN
    pooling_statistics: Floats  # (speaker networks, 2 * channels + 1)
    speech_seconds: float
    snr_db: float
    origin_step: int  # the step of `samples` from which the following fields count
    step_features: StepFeatures
    frame_steps: Ints  # the step index of each row of `speech_features`
    cumulative_pooling_statistics: Floats  # (steps + 1, speaker networks, 2 * channels + 1)

    def crop_to_steps(self, first_step: int, last_step: int) -> "TakeFeatures":
        """Restrict the speaker features to the range that a hypothesis from `first_step` to `last_step` would score."""
        cumulative = self.cumulative_pooling_statistics
        start = max(0, first_step - _CROP_MARGIN_STEPS)
        end = min(last_step + _CROP_MARGIN_STEPS, len(cumulative) - 1)
        speech_features = self.speech_features[(start <= self.frame_steps) & (self.frame_steps < end)]
        speech_steps = self.speech_steps - self.origin_step
        return replace(
            self,
            speech_steps=self.speech_steps[(start <= speech_steps) & (speech_steps < end)],
            speech_features=speech_features,
            pooling_statistics=cumulative[end] - cumulative[start],
        )

    def drop_cumulative_statistics(self) -> "TakeFeatures":
        """Return a copy without the largest field, which only `crop_to_steps` reads."""
        return replace(self, cumulative_pooling_statistics=np.zeros(0, np.float32))

    @property
    def speech_samples(self) -> Floats:
        """The samples from the first to the last of `speech_steps`, which must not be empty."""
        return self._slice_samples(self.speech_steps, _CROP_MARGIN_STEPS)

    def split_speech_excerpts(self) -> list[Floats]:
        """Return consecutive excerpts of `samples`, each with at most 3 s of speech and the pauses around it."""
        excerpt_count = -(-len(self.speech_steps) // _EXCERPT_SPEECH_STEPS)
        step_groups = np.array_split(self.speech_steps, excerpt_count) if excerpt_count else []
        return [self._slice_samples(steps, _EXCERPT_MARGIN_STEPS) for steps in step_groups]

    def _slice_samples(self, steps: Ints, margin_steps: int) -> Floats:
        first_step = max(0, steps[0] - margin_steps)
        return self.samples[first_step * STEP_SAMPLES : (steps[-1] + 1 + margin_steps) * STEP_SAMPLES]


class TakeAnalyzer:
    """Computes `TakeFeatures` for takes of one `mode`.

    Without `use_speaker_networks`, which take most of the time, the pooling statistics and speaker features are empty.
    """

    def __init__(self, model: Model, mode: Mode, use_speaker_networks: bool = True) -> None:
        self._mode_config = MODE_CONFIGS[mode]
        self._frontend = StreamingFrontend(model.config.frontend, model.vad_network)
        self._encoder = AcousticEncoder(model, mode, use_speaker_networks, _CAPACITY_STEPS)

    def analyze_take(self, take: Take, keep_normalization: bool = False) -> TakeFeatures:
        """Return the features of `take`.

        With `keep_normalization`, a text-dependent take is normalized as if it followed the previous take in one
        attempt. Raises EdgeVerifyError if such a take's speech exceeds MAX_TEXT_TAKE_SECONDS.
        """
        samples = take.samples
        if self._mode_config.requires_prompt:
            samples = _normalize_gain(samples)
        if self._mode_config.is_text_dependent:
            return self._analyze_text(samples, self._frontend.process_clip(samples), keep_normalization)
        segments = [
            self._encode_segment(samples, *segment, keep_normalization=False).drop_cumulative_statistics()
            for segment in _split_segments(self._generate_frames(samples))
        ]
        return replace(
            max(segments, key=lambda segment: segment.speech_seconds),
            speech_steps=np.concatenate([segment.speech_steps for segment in segments]),
            speech_features=np.concatenate([segment.speech_features for segment in segments]),
            pooling_statistics=np.sum([segment.pooling_statistics for segment in segments], axis=0),
            speech_seconds=sum(segment.speech_seconds for segment in segments),
        )

    def extract_embeddings(self, pooling_statistics: Floats) -> Floats:
        """Return (speaker networks, dimension): the unit-length embedding of each row of `pooling_statistics`."""
        pairs = zip(self._encoder.embedding_extractors, pooling_statistics, strict=True)
        return np.array([extractor.extract_embedding(row)[0] for extractor, row in pairs], np.float32)

    def _generate_frames(self, samples: Floats) -> Iterator[FrameBlock]:
        self._frontend.reset()
        yield from self._frontend.push_samples(samples)
        yield from self._frontend.flush_frames()

    def _analyze_text(self, samples: Floats, frames: FrameBlock, keep_normalization: bool) -> TakeFeatures:
        origin_step, segment = max(_split_segments([frames]), key=lambda pair: int((pair[1].vad_logits > 0).sum()))
        last_step = int(np.flatnonzero(segment.vad_logits > 0).max(initial=0)) // STEP_HOPS
        if last_step * STEP_SECONDS > MAX_TEXT_TAKE_SECONDS:
            raise EdgeVerifyError(
                f"A passphrase or digit take may last {MAX_TEXT_TAKE_SECONDS:.0f} s at most, "
                f"got {last_step * STEP_SECONDS:.1f} s: say only the words, once."
            )
        segment = segment.slice_steps(0, last_step + _TRAILING_STEPS)
        features = self._encode_segment(samples, origin_step, segment, keep_normalization)
        if segment.step_count:  # the gate keeps background speech out of the template
            apply_energy_gate(
                _compute_step_powers(segment.fbank),
                _estimate_gate_threshold(frames.fbank),
                0,
                _GATE_LOOKAHEAD_STEPS,
                features.step_features.silence_probability,
            )
            is_utterance = _find_utterance_steps(segment)
            # Trimming can cost a weak fricative, which a lone digit cannot spare unless there is noise to remove.
            if not self._mode_config.requires_prompt or _has_noise(frames, origin_step + np.flatnonzero(is_utterance)):
                features.step_features.silence_probability[~is_utterance] = 1
        return features

    def _encode_segment(
        self, samples: Floats, origin_step: int, frames: FrameBlock, keep_normalization: bool
    ) -> TakeFeatures:
        encoder = self._encoder
        encoder.reset(keep_normalization)
        encoded = encoder.encode_and_copy(frames)
        row_count = encoder.step_count + 1
        tables = [extractor.pooling_statistics[:row_count] for extractor in encoder.embedding_extractors]
        cumulative_statistics = np.stack(tables, axis=1) if tables else np.zeros((row_count, 0), np.float32)
        is_non_looped = ~encoded.is_looped[encoded.is_speech]
        end_row = encoder.statistics[encoder.step_count]
        frame_steps = np.flatnonzero(encoded.is_speech)[is_non_looped] // STEP_HOPS
        return TakeFeatures(
            samples=samples,
            speech_steps=origin_step + np.unique(frame_steps),
            speech_features=encoded.speech_features[is_non_looped],
            pooling_statistics=cumulative_statistics[-1].copy(),
            speech_seconds=float(end_row[NON_LOOPED_HOPS]) * HOP_SECONDS,
            snr_db=float(compute_snr_db(encoder.statistics[0], end_row)),
            origin_step=origin_step,
            step_features=encoded.step_features or _NO_STEP_FEATURES,
            frame_steps=frame_steps,
            cumulative_pooling_statistics=cumulative_statistics,
        )


def _find_utterance_steps(frames: FrameBlock) -> Bools:
    """Return the (steps,) mask of the runs of VAD speech that contain a vowel, delayed to match the step features.

    Birds, insects and footsteps can pass both the VAD and the energy gate, but they lack either the VAD's confidence
    or a vowel's low-frequency power.
    """
    logits = frames.vad_logits.reshape(-1, STEP_HOPS).mean(axis=1)
    powers = _compute_step_powers(frames.fbank[:, :_VOWEL_BAND_COUNT])
    is_confident = logits >= min(_VOWEL_LOGIT_RATIO * logits.max(), logits.max())
    is_vowel = is_confident & (powers >= _VOWEL_POWER_RATIO * powers[is_confident].max())
    is_speech = (logits > _UTTERANCE_LOGIT) | is_vowel
    is_speech[1:-1] |= is_speech[:-2] & is_speech[2:]  # a stop closure does not end a run
    run_indices = np.cumsum(~is_speech)
    is_kept = is_speech & np.isin(run_indices, run_indices[is_vowel])
    return np.convolve(is_kept, _UTTERANCE_DELAY_TAPS)[: len(is_kept)] > 0


def _has_noise(frames: FrameBlock, utterance_steps: Ints) -> bool:
    """Return whether `frames` has audible sound well before or after `utterance_steps`."""
    powers = _compute_step_powers(frames.fbank)
    start = max(0, utterance_steps.min(initial=len(powers)) - _NOISE_DISTANCE_STEPS)
    end = utterance_steps.max(initial=0) + _NOISE_DISTANCE_STEPS
    return bool(np.concatenate([powers[:start], powers[end:]]).max(initial=0) > _AUDIBLE_POWER_RATIO * powers.max())


def _compute_step_powers(fbank: Floats) -> Floats:
    return np.asarray(fbank.sum(axis=1).reshape(-1, STEP_HOPS).mean(axis=1))


def _estimate_gate_threshold(fbank: Floats) -> np.float32:
    """Return the lowest step power that opens the energy gate. It is above 0, so digital silence is always gated."""
    noise_power, peak_power = np.quantile(_compute_step_powers(fbank), (_NOISE_POWER_QUANTILE, 1))
    threshold = np.float32(compute_gate_threshold(np.float32(noise_power), np.float32(peak_power)))
    return np.float32(np.nextafter(threshold, np.float32(np.inf)))


def _normalize_gain(samples: Floats) -> Floats:
    """Scale the highest step RMS to 1, because digit takes share normalization state but may differ in gain."""
    steps = samples[: len(samples) // STEP_SAMPLES * STEP_SAMPLES].reshape(-1, STEP_SAMPLES)
    peak_rms = steps.std(axis=1).max(initial=0)
    return samples / peak_rms if 0 < peak_rms < np.inf else samples


def _split_segments(blocks: Iterable[FrameBlock]) -> Iterator[tuple[int, FrameBlock]]:
    """Yield the first step and the frames of each speech segment, or one empty segment if there is no speech."""
    endpointer = Endpointer(_ENDPOINT_CONFIG)
    first_step = 0
    segment_blocks: list[FrameBlock] = []
    for block in blocks:
        for chunk in endpointer.split_frames(block):
            if chunk.is_first:
                if segment_blocks:
                    yield first_step, concatenate_frame_blocks(segment_blocks)
                first_step = chunk.first_step
                segment_blocks = []
            segment_blocks.append(chunk.frames)
    yield first_step, concatenate_frame_blocks(segment_blocks or [block.slice_steps(0, 0)])
