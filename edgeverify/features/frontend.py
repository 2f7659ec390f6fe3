"""The streaming front end: converts sample blocks of any size to whole 40 ms steps of features and VAD logits."""

from collections.abc import Iterable, Iterator

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple

from edgeverify.common.arrays import Floats
from edgeverify.common.constants import HOP_SAMPLES, STEP_HOPS, STEP_SAMPLES, WINDOW_SAMPLES
from edgeverify.common.samples import MAX_AMPLITUDE, validate_amplitudes
from edgeverify.features.mfcc import CEPSTRUM_WIDTH, MfccExtractor, compute_mfcc
from edgeverify.features.network import StreamingNetwork, run_network
from edgeverify.features.network_input import compute_relative_log_fbank, create_level_state
from edgeverify.kernels import simd
from edgeverify.kernels.jit import inline_kernel, kernel
from edgeverify.kernels.matmul import allocate_aligned
from edgeverify.kernels.struct import KernelStruct
from edgeverify.model.config import FBANK_BAND_COUNT, FrontendConfig
from edgeverify.model.weights import NetworkWeights

_OVERLAP_SAMPLES = WINDOW_SAMPLES - HOP_SAMPLES
_CONTEXT_HOPS = 2 * STEP_HOPS  # one step on each side: the VAD's delay, and the lookahead of second-order deltas
_FLUSH_STEPS = 2  # covers the output delay and a partial step
_FLOAT32 = np.dtype(np.float32)


class FrameBlock(Struct, frozen=True):  # constructed every step, and a Struct is faster to construct than a NamedTuple
    """Front-end output for a whole number of steps, with one row per 10 ms hop."""

    fbank: Floats  # (hops, FBANK_BAND_COUNT): linear mel band powers
    features: Floats  # (hops, feature dimension): cepstra and their deltas, before CMVN
    vad_logits: Floats  # (hops,): positive for speech

    @property
    def step_count(self) -> int:
        return len(self.fbank) // STEP_HOPS

    def slice_steps(self, first_step: int, end_step: int) -> "FrameBlock":
        """Return a view of the steps from `first_step` up to, but excluding, `end_step`."""
        hops = slice(first_step * STEP_HOPS, end_step * STEP_HOPS)
        return FrameBlock(self.fbank[hops], self.features[hops], self.vad_logits[hops])


def concatenate_frame_blocks(blocks: Iterable[FrameBlock]) -> FrameBlock:
    """Concatenate one or more `blocks` along the time axis."""
    return FrameBlock(*(np.concatenate(arrays) for arrays in zip(*map(astuple, blocks), strict=True)))


def _build_delta_filters(order: int) -> Floats:
    """Return (order + 1, taps): Kaldi's regression over two hops on each side, applied 0 to `order` times."""
    filters = [np.eye(_CONTEXT_HOPS + 1)[STEP_HOPS]]
    for _ in range(order):
        filters.append(np.convolve(filters[-1], np.arange(-2, 3) / 10, "same"))
    return np.array(filters, np.float32)


class StreamingFrontend(KernelStruct):
    """Computes fbank powers, MFCCs, deltas and VAD logits, in blocks of at most `block_steps` steps."""

    def __init__(self, config: FrontendConfig, vad_network: NetworkWeights, block_steps: int = 64) -> None:
        if block_steps < 1:
            raise ValueError(f"block_steps must be at least 1, got {block_steps}")
        self.mfcc = MfccExtractor(config)
        self.vad_network = StreamingNetwork(vad_network, FBANK_BAND_COUNT)
        if self.vad_network.output_dimension != STEP_HOPS:
            raise ValueError(f"vad_network must have {STEP_HOPS} outputs, got {self.vad_network.output_dimension}")
        self.level_state = create_level_state()
        self.delta_filters = _build_delta_filters(config.delta_order)
        self.samples = np.zeros(block_steps * STEP_SAMPLES + _OVERLAP_SAMPLES, np.float32)
        self.fbank = allocate_aligned((_CONTEXT_HOPS + block_steps * STEP_HOPS, FBANK_BAND_COUNT))
        self.cepstra = allocate_aligned((len(self.fbank), CEPSTRUM_WIDTH))
        self.vad_logits = np.zeros((block_steps, STEP_HOPS), np.float32)
        self.deltas = allocate_aligned((CEPSTRUM_WIDTH,))
        self.sample_variance = np.zeros(1, np.float32)
        self._feature_dimension = config.feature_dimension
        self._capacity = len(self.samples)
        self.reset()

    @property
    def step_power(self) -> float:
        """The sample variance of the first step that the latest block consumed."""
        return float(self.sample_variance[0])

    def reset(self) -> None:
        """Discard buffered samples and all streaming state."""
        self._buffered_count = 0
        self._has_context = False
        self.level_state[:] = create_level_state()
        self.vad_network.reset()

    def push_samples(self, samples: Floats) -> Iterable[FrameBlock]:
        """Consume 16 kHz `samples` (n,), and return the frames that they complete, which lag the audio by 55 ms.

        The result may be lazy: exhaust it before the next call.
        """
        buffered_count = self._buffered_count + len(samples)
        if buffered_count > self._capacity:
            return self._push_in_chunks(samples)
        if not _copy_samples(self.samples, samples, self._buffered_count):
            validate_amplitudes(samples)  # raises
        if buffered_count < STEP_SAMPLES + _OVERLAP_SAMPLES:
            self._buffered_count = buffered_count
            return ()
        step_count = (buffered_count - _OVERLAP_SAMPLES) // STEP_SAMPLES
        hop_count = step_count * STEP_HOPS
        fbank = np.empty((hop_count, FBANK_BAND_COUNT), _FLOAT32)
        features = np.empty((hop_count, self._feature_dimension), _FLOAT32)
        vad_logits = np.empty(hop_count, _FLOAT32)
        _process_steps(self, buffered_count, self._has_context, fbank, features, vad_logits)
        self._buffered_count = buffered_count - step_count * STEP_SAMPLES
        frames = FrameBlock(fbank, features, vad_logits)
        if not self._has_context:  # output is delayed by one step, so the first step precedes the audio
            self._has_context = True
            frames = frames.slice_steps(1, step_count)
        return (frames,)

    def _push_in_chunks(self, samples: Floats) -> Iterator[FrameBlock]:
        """Yield blocks lazily, so that memory use is independent of the recording's length."""
        while len(samples):
            free_count = self._capacity - self._buffered_count
            yield from self.push_samples(samples[:free_count])
            samples = samples[free_count:]

    def flush_frames(self, extra_steps: int = 0) -> Iterable[FrameBlock]:
        """Return the delayed frames at the end of the audio, followed by `extra_steps` steps of constant padding."""
        last_sample = self.samples[max(0, self._buffered_count - 1)]
        return self.push_samples(np.full((_FLUSH_STEPS + extra_steps) * STEP_SAMPLES, last_sample))

    def process_clip(self, samples: Floats) -> FrameBlock:
        """Reset, and return all frames of the complete clip `samples` (n,)."""
        self.reset()
        return concatenate_frame_blocks([*self.push_samples(samples), *self.flush_frames()])


@kernel
def _copy_samples(buffer: Floats, block: Floats, offset: int) -> bool:
    """Copy `block` into `buffer` at `offset`, and return whether every magnitude is below MAX_AMPLITUDE."""
    destination = buffer[offset:]
    is_valid = True
    for i in range(len(block)):
        destination[i] = block[i]
        is_valid &= abs(block[i]) < np.float32(MAX_AMPLITUDE)
    return is_valid


@inline_kernel
def _compute_variance(samples: Floats) -> np.float32:
    mean = np.float32(0)
    for i in range(len(samples)):
        mean += samples[i]
    mean /= np.float32(len(samples))
    square_sum = np.float32(0)
    for i in range(len(samples)):
        square_sum += (samples[i] - mean) * (samples[i] - mean)
    return np.float32(square_sum / np.float32(len(samples)))


@inline_kernel
def _apply_delta_filters(frontend: StreamingFrontend, features: Floats) -> None:
    filters = frontend.delta_filters
    dimension = features.shape[1]
    cepstrum_count = dimension // len(filters)
    for hop in range(len(features)):
        for order in range(len(filters)):
            sums = simd.create_zeros(np.float32, CEPSTRUM_WIDTH)
            for tap in range(_CONTEXT_HOPS + 1):
                cepstra = simd.load_vector(frontend.cepstra, (hop + tap) * CEPSTRUM_WIDTH, CEPSTRUM_WIDTH)
                sums += cepstra * filters[order, tap]
            simd.store_vector(frontend.deltas, 0, sums)
            simd.copy_elements(features, hop * dimension + order * cepstrum_count, frontend.deltas, 0, cepstrum_count)


@kernel
def _process_steps(
    frontend: StreamingFrontend,
    buffered_count: int,
    has_context: bool,
    fbank: Floats,
    features: Floats,
    vad_logits: Floats,
) -> None:
    """Analyze the buffered steps, write the frames delayed by one step, and keep the context for the next call."""
    hop_count = len(fbank)
    samples = frontend.samples
    cepstra = frontend.cepstra
    new_fbank = frontend.fbank[_CONTEXT_HOPS : _CONTEXT_HOPS + hop_count]
    frontend.sample_variance[0] = _compute_variance(samples[:STEP_SAMPLES])
    compute_mfcc(frontend.mfcc, samples, new_fbank, cepstra[_CONTEXT_HOPS:])
    compute_relative_log_fbank(new_fbank, frontend.level_state, fbank)  # `fbank` is a scratch buffer for the VAD input
    run_network(frontend.vad_network, fbank, frontend.vad_logits)
    simd.copy_elements(vad_logits, 0, frontend.vad_logits, 0, hop_count)
    if not has_context:  # replicate the first frame as left context
        for hop in range(_CONTEXT_HOPS):
            simd.copy_elements(cepstra, hop * CEPSTRUM_WIDTH, cepstra, _CONTEXT_HOPS * CEPSTRUM_WIDTH, CEPSTRUM_WIDTH)
    _apply_delta_filters(frontend, features)
    simd.copy_elements(fbank, 0, frontend.fbank, STEP_HOPS * FBANK_BAND_COUNT, hop_count * FBANK_BAND_COUNT)

    context_size = _CONTEXT_HOPS * FBANK_BAND_COUNT
    simd.copy_elements(frontend.fbank, 0, frontend.fbank, hop_count * FBANK_BAND_COUNT, context_size)
    simd.copy_elements(cepstra, 0, cepstra, hop_count * CEPSTRUM_WIDTH, _CONTEXT_HOPS * CEPSTRUM_WIDTH)
    simd.copy_elements(samples, 0, samples, hop_count * HOP_SAMPLES, buffered_count - hop_count * HOP_SAMPLES)
