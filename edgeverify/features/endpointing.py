"""Segments the stream into attempts: from just before a speech onset until trailing silence or a maximum duration."""

from collections import deque

import numpy as np
from msgspec import Struct

from edgeverify.common.arrays import Floats, Ints
from edgeverify.common.constants import HOP_SECONDS, STEP_HOPS
from edgeverify.features.frontend import FrameBlock, concatenate_frame_blocks
from edgeverify.kernels.jit import kernel
from edgeverify.schema.modes import EndpointConfig

_PRE_ROLL_STEPS = 8  # the VAD logit crosses the onset threshold after the word starts, and the networks need its start
_ONSET_HOPS, _SILENCE_HOPS, _ATTEMPT_HOPS = range(3)  # indices of the hop counters
_NOT_FOUND = -1


class AttemptChunk(Struct, frozen=True):
    """Consecutive steps of one attempt."""

    frames: FrameBlock
    first_step: int  # counted from the start of the stream
    is_first: bool
    is_last: bool


@kernel
def _find_onset_step(vad_logits: Floats, counters: Ints, first_step: int, onset_logit: float, onset_hops: int) -> int:
    for hop in range(first_step * STEP_HOPS, len(vad_logits)):
        counters[_ONSET_HOPS] = counters[_ONSET_HOPS] + 1 if vad_logits[hop] > onset_logit else 0
        if counters[_ONSET_HOPS] == onset_hops:
            counters[:] = 0
            return hop // STEP_HOPS
    return _NOT_FOUND


@kernel
def _find_end_step(
    vad_logits: Floats, counters: Ints, first_step: int, min_silence_hops: int, max_attempt_hops: int
) -> int:
    for hop in range(first_step * STEP_HOPS, len(vad_logits)):
        counters[_SILENCE_HOPS] = 0 if vad_logits[hop] > 0 else counters[_SILENCE_HOPS] + 1
        counters[_ATTEMPT_HOPS] += 1
        if counters[_SILENCE_HOPS] >= min_silence_hops or counters[_ATTEMPT_HOPS] >= max_attempt_hops:
            return hop // STEP_HOPS + 1
    return _NOT_FOUND


class Endpointer:
    """Applies the rules in `config` to a stream of frames. `next_step` is the stream index of the next input step."""

    def __init__(self, config: EndpointConfig) -> None:
        self._onset_logit = config.onset_logit
        self._onset_hops = config.onset_hops
        self._min_silence_hops = round(config.min_trailing_silence_seconds / HOP_SECONDS)
        self._max_attempt_hops = round(config.max_attempt_seconds / HOP_SECONDS)
        self._counters = np.zeros(_ATTEMPT_HOPS + 1, np.int64)
        self._pre_roll: deque[FrameBlock] = deque(maxlen=_PRE_ROLL_STEPS)
        self.reset(0)

    def reset(self, step: int) -> None:
        """Discard the current attempt, and continue at stream index `step`."""
        self.next_step = step
        self.in_attempt = False
        self._pre_roll.clear()
        self._counters.fill(0)

    def split_frames(self, frames: FrameBlock) -> list[AttemptChunk]:
        """Consume the next `frames` of the stream, and return the chunks that belong to attempts."""
        chunks = []
        logits = frames.vad_logits
        step_count = len(logits) // STEP_HOPS
        base_step = self.next_step
        self.next_step += step_count
        start = 0
        while start < step_count:
            if self.in_attempt:
                end = _find_end_step(logits, self._counters, start, self._min_silence_hops, self._max_attempt_hops)
                self.in_attempt = end == _NOT_FOUND
                end = step_count if self.in_attempt else end
                block = frames if end - start == step_count else frames.slice_steps(start, end)
                chunks.append(AttemptChunk(block, base_step + start, False, not self.in_attempt))
            else:
                onset_step = _find_onset_step(logits, self._counters, start, self._onset_logit, self._onset_hops)
                self.in_attempt = onset_step != _NOT_FOUND
                end = onset_step + 1 if self.in_attempt else step_count
                self._pre_roll.append(frames if end - start == step_count else frames.slice_steps(start, end))
                if self.in_attempt:
                    block = self._pop_pre_roll()
                    chunks.append(AttemptChunk(block, base_step + end - block.step_count, True, False))
            start = end
        return chunks

    def _pop_pre_roll(self) -> FrameBlock:
        block = concatenate_frame_blocks(self._pre_roll)
        self._pre_roll.clear()
        return block.slice_steps(max(0, block.step_count - _PRE_ROLL_STEPS), block.step_count)
