"""The profile-independent processing of an attempt, shared by enrollment and verification."""

from typing import NamedTuple

import numpy as np

from edgeverify.acoustic.embedding import StreamingEmbeddingExtractor, accumulate_pooling_statistics
from edgeverify.acoustic.step_features import StepFeatureExtractor, extract_step_features
from edgeverify.acoustic.viterbi import RING_STEPS
from edgeverify.common.arrays import Bools, Floats
from edgeverify.common.constants import STEP_HOPS
from edgeverify.features.cmvn import OnlineCmvn, apply_cmvn
from edgeverify.features.frontend import FrameBlock
from edgeverify.features.loop_detection import AudioLoopDetector, detect_looped_hops
from edgeverify.features.network_input import compute_relative_log_fbank, create_level_state
from edgeverify.kernels.jit import inline_kernel, kernel
from edgeverify.kernels.matmul import allocate_aligned
from edgeverify.kernels.struct import KernelStruct
from edgeverify.model.config import FBANK_BAND_COUNT
from edgeverify.model.model import Model
from edgeverify.model.voiceprint import StepFeatures
from edgeverify.schema.modes import MODE_CONFIGS, Mode

f32 = np.float32

# Columns of AcousticEncoder.statistics. The first four are cumulative, so two rows' difference covers a step range.
(
    SPEECH_HOPS,
    NON_LOOPED_HOPS,  # speech hops that are not looped audio
    LEVEL_DB_SUM,  # over non-looped speech hops
    VAD_LOGIT_SUM,  # over non-looped speech hops
    NOISE_FLOOR_DB,  # the lowest step level so far, with a slow rise
    TRAILING_SILENCE_STEPS,  # since the last non-looped speech hop
    STEP_POWER,  # the total fbank power of the latest step
    MIN_STEP_POWER,
    MAX_STEP_POWER,
    _COLUMN_COUNT,
) = range(10)

POOLING_HANGOVER_STEPS = 3  # the speaker network's outputs depend on speech for this many steps after it ends
_NOISE_FLOOR_RISE_DB = f32(0.02)  # per step, so that an old minimum expires
_MAX_SNR_DB = f32(30)

_INITIAL_STATISTICS = np.zeros(_COLUMN_COUNT, f32)
_INITIAL_STATISTICS[[NOISE_FLOOR_DB, MIN_STEP_POWER]] = np.inf
_INITIAL_STATISTICS[TRAILING_SILENCE_STEPS] = POOLING_HANGOVER_STEPS


class EncodedFrames(NamedTuple):
    """A copy of the encoder's output for one block."""

    is_speech: Bools  # (hops,)
    is_looped: Bools  # (hops,)
    speech_features: Floats  # (speech hops, feature dimension), after CMVN
    step_features: StepFeatures | None  # None in the text-independent mode


class AcousticEncoder(KernelStruct):
    """Runs loop detection, CMVN, the speaker networks and the acoustic unit network, as far as `mode` uses them.

    `statistics` is a ring buffer whose row `step % capacity_steps` describes the attempt before `step`. The other
    buffers start with the latest block, which may have up to `capacity_steps` steps. `step_count` counts the attempt's
    steps, and `speech_hop_count` the latest block's speech hops.
    """

    def __init__(self, model: Model, mode: Mode, use_speaker_networks: bool, capacity_steps: int = RING_STEPS) -> None:
        mode_config = MODE_CONFIGS[mode]
        frontend_config = model.config.frontend
        capacity_hops = capacity_steps * STEP_HOPS
        self.cmvn = OnlineCmvn(model.cmvn_prior, frontend_config.cmvn_prior_hops)
        self.loop_detector = AudioLoopDetector()
        self.detects_loops = np.bool_(mode_config.detects_loops)
        self.c0_to_db_scale = f32(10 / np.log(10) / np.sqrt(frontend_config.mel_band_count))

        networks = model.speaker_networks[: mode_config.max_speaker_networks] if use_speaker_networks else ()
        self.embedding_extractors = [StreamingEmbeddingExtractor(weights, capacity_steps) for weights in networks]
        speaker_outputs = (
            self.embedding_extractors[0].network_outputs if networks else np.zeros((capacity_steps, 0), f32)
        )
        self._step_feature_extractor = (
            StepFeatureExtractor(model, speaker_outputs) if mode_config.is_text_dependent else None
        )
        self.runs_networks = np.bool_(bool(networks) or mode_config.is_text_dependent)

        self.level_state = create_level_state()
        self.statistics = np.zeros((capacity_steps, _COLUMN_COUNT), f32)
        self.is_speech = np.zeros(capacity_hops, np.bool_)
        self.is_looped = np.zeros(capacity_hops, np.bool_)
        self.is_pooled = np.zeros(capacity_steps, np.bool_)
        self.log_fbank = allocate_aligned((capacity_hops, FBANK_BAND_COUNT))
        self.speech_features = allocate_aligned((capacity_hops, frontend_config.feature_dimension))
        self.reset()

    @property
    def step_feature_extractor(self) -> StepFeatureExtractor | None:
        """None in the text-independent mode. It is hidden from kernels, so that all modes share one struct layout."""
        return self._step_feature_extractor

    def reset(self, keep_normalization: bool = False) -> None:
        """Start a new attempt. `keep_normalization` keeps the running level, the CMVN state and the spectral mean."""
        self.step_count = 0
        self.speech_hop_count = 0
        self.statistics[0] = _INITIAL_STATISTICS
        self.loop_detector.reset()
        for extractor in self.embedding_extractors:
            extractor.reset()
        if self._step_feature_extractor is not None:
            self._step_feature_extractor.reset()
        if not keep_normalization:
            self.level_state[:] = create_level_state()
            self.cmvn.reset()
            for extractor in self.embedding_extractors:
                extractor.spectral_mean_state.fill(0)

    def encode_frames(self, frames: FrameBlock, run_networks: bool = True) -> None:
        """Encode the attempt's next `frames`. Without `run_networks`, their outputs are invalid until `reset`."""
        fbank = frames.fbank
        first_step = self.step_count
        step_count = len(fbank) // STEP_HOPS
        if step_count > len(self.statistics):
            raise ValueError(f"frames must have at most capacity_steps={len(self.statistics)} steps, got {step_count}")
        self.step_count = first_step + step_count
        self.speech_hop_count = preprocess_frames(self, fbank, frames.features, frames.vad_logits, first_step)
        if not run_networks:
            return
        for extractor in self.embedding_extractors:
            accumulate_pooling_statistics(extractor, fbank, self.log_fbank, self.is_pooled, first_step)
        if self._step_feature_extractor is not None:
            extract_step_features(
                self._step_feature_extractor, self.log_fbank, self.speech_features, self.is_speech, step_count
            )

    def encode_and_copy(self, frames: FrameBlock) -> EncodedFrames:
        """Encode `frames`, and return a copy of the output that later calls do not overwrite."""
        self.encode_frames(frames)
        hop_count = len(frames.fbank)
        extractor = self._step_feature_extractor
        return EncodedFrames(
            self.is_speech[:hop_count].copy(),
            self.is_looped[:hop_count].copy(),
            self.speech_features[: self.speech_hop_count].copy(),
            None if extractor is None else extractor.step_features.select_steps(np.arange(frames.step_count)),
        )


@inline_kernel
def _update_statistics(
    encoder: AcousticEncoder, fbank: Floats, features: Floats, vad_logits: Floats, first_step: int
) -> None:
    statistics = encoder.statistics
    is_speech = encoder.is_speech
    is_looped = encoder.is_looped
    for step in range(len(vad_logits) // STEP_HOPS):
        previous = statistics[(first_step + step) % len(statistics)]
        current = statistics[(first_step + step + 1) % len(statistics)]
        for column in range(len(current)):
            current[column] = previous[column]
        step_level_db = f32(0)
        step_power = f32(0)
        for hop in range(step * STEP_HOPS, (step + 1) * STEP_HOPS):
            level_db = features[hop, 0] * encoder.c0_to_db_scale
            step_level_db += level_db / STEP_HOPS
            for band in range(FBANK_BAND_COUNT):
                step_power += fbank[hop, band]
            is_speech[hop] = vad_logits[hop] > 0
            current[SPEECH_HOPS] += is_speech[hop]
            if is_speech[hop] and not is_looped[hop]:
                current[NON_LOOPED_HOPS] += 1
                current[LEVEL_DB_SUM] += level_db
                current[VAD_LOGIT_SUM] += vad_logits[hop]
        current[NOISE_FLOOR_DB] = min(previous[NOISE_FLOOR_DB] + _NOISE_FLOOR_RISE_DB, step_level_db)
        current[STEP_POWER] = step_power
        current[MIN_STEP_POWER] = min(previous[MIN_STEP_POWER], step_power)
        current[MAX_STEP_POWER] = max(previous[MAX_STEP_POWER], step_power)
        has_speech = current[NON_LOOPED_HOPS] > previous[NON_LOOPED_HOPS]
        current[TRAILING_SILENCE_STEPS] = 0 if has_speech else previous[TRAILING_SILENCE_STEPS] + 1
        encoder.is_pooled[step] = current[TRAILING_SILENCE_STEPS] < POOLING_HANGOVER_STEPS


@kernel
def preprocess_frames(
    encoder: AcousticEncoder, fbank: Floats, features: Floats, vad_logits: Floats, first_step: int
) -> int:
    """Run the stages that precede the networks on a block starting at `first_step`; return its speech hop count."""
    if encoder.detects_loops:
        detect_looped_hops(encoder.loop_detector, fbank, encoder.is_looped)
    if encoder.runs_networks:
        compute_relative_log_fbank(fbank, encoder.level_state, encoder.log_fbank)
    _update_statistics(encoder, fbank, features, vad_logits, first_step)
    return apply_cmvn(encoder.cmvn, features, encoder.is_speech, encoder.speech_features)


@kernel
def compute_snr_db(start_row: Floats, end_row: Floats) -> np.float32:
    """Return the mean speech level between two rows of statistics over the noise floor, clamped to 0 to 30 dB."""
    hop_count = max(end_row[NON_LOOPED_HOPS] - start_row[NON_LOOPED_HOPS], f32(1))
    speech_level_db = (end_row[LEVEL_DB_SUM] - start_row[LEVEL_DB_SUM]) / hop_count
    return f32(min(max(speech_level_db - end_row[NOISE_FLOOR_DB], f32(0)), _MAX_SNR_DB))
