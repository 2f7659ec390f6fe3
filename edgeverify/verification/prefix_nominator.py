"""Nominates the hypotheses of free mode: prefixes of the attempt, at regular intervals and in pauses."""

from collections.abc import Sequence

import numpy as np

from edgeverify.acoustic.encoder import (
    NON_LOOPED_HOPS,
    POOLING_HANGOVER_STEPS,
    SPEECH_HOPS,
    TRAILING_SILENCE_STEPS,
    AcousticEncoder,
)
from edgeverify.common.constants import HOP_SECONDS
from edgeverify.kernels.jit import kernel
from edgeverify.kernels.struct import KernelStruct
from edgeverify.model.voiceprint import SpeakerModel
from edgeverify.verification.hypotheses import (
    NO_HYPOTHESES,
    Hypotheses,
    copy_hypotheses,
    create_hypotheses,
    create_initial_hypotheses,
)

_MIN_CONTINUING_SPEECH_SECONDS = 1.0  # for a hypothesis during speech
_MIN_PAUSED_SPEECH_SECONDS = 0.6  # for a hypothesis in a pause
_UNPENALIZED_SPEECH_SECONDS = 4.0  # early_decision_weight falls from 1 to 0 over the second before this
_PAUSE_STEPS = 14
# An embedding changes slowly, and costs nearly half the multiplications of one step of its network.
_INTERVAL_STEPS = 3
# Looped hops per non-looped hop. A higher ratio indicates a stuck buffer, which must not count as a pause.
MAX_LOOPED_RATIO = np.float32(1 / 3)


class PrefixNominator(KernelStruct):
    """Nominates each of `speaker_models` at the same steps, for blocks of at most `block_steps` steps."""

    def __init__(self, encoder: AcousticEncoder, speaker_models: Sequence[SpeakerModel], block_steps: int) -> None:
        self.statistics = encoder.statistics
        self.initial_hypotheses = create_initial_hypotheses(speaker_models)
        self.hypothesis_buffer = create_hypotheses(block_steps * len(speaker_models))

    @property
    def latency_steps(self) -> int:
        """The steps of silence after speech that its last hypothesis requires."""
        return _PAUSE_STEPS + POOLING_HANGOVER_STEPS

    def reset(self) -> None:
        """Do nothing: the encoder holds all the state of an attempt."""

    def nominate_hypotheses(self, first_step: int, end_step: int) -> Hypotheses:
        """Return the hypotheses for the encoder's last block, which spans `first_step` to `end_step`."""
        count = _nominate_prefixes(self, first_step, end_step)
        return copy_hypotheses(self.hypothesis_buffer[:count]) if count else NO_HYPOTHESES

    def count_digits(self, last_step: int) -> int:
        """Return 0: free mode decodes no digits."""
        return 0


@kernel
def _nominate_prefixes(nominator: PrefixNominator, first_step: int, end_step: int) -> int:
    count = 0
    for step in range(first_step, end_step):
        row = nominator.statistics[(step + 1) % len(nominator.statistics)]
        speech_seconds = row[NON_LOOPED_HOPS] * HOP_SECONDS
        silence_steps = int(row[TRAILING_SILENCE_STEPS])
        is_interval_due = (
            silence_steps == 0 and speech_seconds >= _MIN_CONTINUING_SPEECH_SECONDS and step % _INTERVAL_STEPS == 0
        )
        is_pause = silence_steps == _PAUSE_STEPS and speech_seconds >= _MIN_PAUSED_SPEECH_SECONDS
        is_looped = row[SPEECH_HOPS] - row[NON_LOOPED_HOPS] > MAX_LOOPED_RATIO * row[NON_LOOPED_HOPS]
        if is_looped or not (is_interval_due or is_pause):
            continue
        for initial_hypothesis in nominator.initial_hypotheses:
            nominator.hypothesis_buffer[count] = initial_hypothesis
            hypothesis = nominator.hypothesis_buffer[count]
            hypothesis["step"] = step
            hypothesis["end_step"] = step + 1 - max(0, silence_steps - POOLING_HANGOVER_STEPS)
            if is_interval_due:
                hypothesis["early_decision_weight"] = min(max(_UNPENALIZED_SPEECH_SECONDS - speech_seconds, 0), 1)
            count += 1
    return count
