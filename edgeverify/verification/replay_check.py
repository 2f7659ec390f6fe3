"""Connects a decider to a replay history: reads the audio of each utterance from the stream."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from edgeverify.common.arrays import Floats
from edgeverify.common.constants import STEP_SAMPLES
from edgeverify.schema.modes import Mode
from edgeverify.verification.deciders import Utterance
from edgeverify.verification.replay_history import ReplayDetector

_MARGIN_STEPS = 5  # around an utterance, for the noise estimate
_MAX_SPAN_STEPS = 260  # back from the current step; covers a whole answer


class _CheckedSpan(NamedTuple):
    middle_step: int
    end_step: int
    is_replay: bool


class ReplayCheck:
    """Checks the utterances of one stream, which `read_samples` slices by sample index."""

    def __init__(
        self, history: ReplayDetector, names: Sequence[str], mode: Mode, read_samples: Callable[[slice], Floats]
    ) -> None:
        self._history = history
        self._names = names
        self._mode = mode
        self._read_samples = read_samples
        self._last_spans: dict[int, _CheckedSpan] = {}  # by profile index

    def check_utterance(self, utterance: Utterance) -> bool:
        """Return whether `utterance` is a replay. It never reads beyond `current_step`, so it is causal."""
        first_step = max(utterance.first_step - _MARGIN_STEPS, utterance.current_step - _MAX_SPAN_STEPS, 0)
        end_step = min(utterance.end_step + _MARGIN_STEPS, utterance.current_step + 1)
        # Audio that is already stored would match itself, so none is checked twice.
        if last_span := self._last_spans.get(utterance.profile_index):
            if utterance.first_step < last_span.middle_step:  # the same utterance, with a later end point
                return last_span.is_replay
            first_step = max(first_step, last_span.end_step)
        samples = self._read_samples(slice(first_step * STEP_SAMPLES, end_step * STEP_SAMPLES))
        name = self._names[utterance.profile_index]
        is_replay = self._history.check_utterance(name, self._mode, samples, utterance.is_accepted)
        middle_step = (utterance.first_step + utterance.end_step) // 2
        self._last_spans[utterance.profile_index] = _CheckedSpan(middle_step, end_step, is_replay)
        return is_replay
