"""Streaming Viterbi alignment (DTW) of step features with left-to-right templates.

A state is one 40 ms step of the enrolled words. Path scores are relative to a filler model that scores zero, so a path
can start at any step. Ring buffers hold the last RING_STEPS steps for backtracking.
"""

from collections.abc import Sequence

import numpy as np

from edgeverify.common.arrays import Floats, Ints
from edgeverify.kernels import simd
from edgeverify.kernels.fixed_point import QuantizedProjection, project_rows
from edgeverify.kernels.jit import kernel
from edgeverify.kernels.matmul import allocate_aligned, get_padded_width
from edgeverify.kernels.struct import KernelStruct
from edgeverify.model.voiceprint import StepFeatures, concatenate_step_features
from edgeverify.model.weights import validate_shape

f32 = np.float32
RING_STEPS = 512
UNREACHABLE_SCORE = f32(-1e9)
_MAX_PATH_STEPS = RING_STEPS - 128  # the rest of the ring buffer holds the current block and context
_PROJECTED_STEPS = 16  # compared with the states in one pass over them, since many profiles exceed the CPU cache
_SPEAKER_SIMILARITY_WEIGHT = f32(0.3)
_CHANCE_SIMILARITY = f32(0.35)
_EMISSION_SCALE = f32(4)
# The cost of advancing by 0 to 3 states in one step. Alternating 0 and 1 is half the enrolled tempo, and 2 is double.
_TRANSITION_COSTS = (f32(0.4), f32(0), f32(0.6), f32(2.5))
_MAX_JUMP = len(_TRANSITION_COSTS) - 1
_PAUSE_TRANSITION = _MAX_JUMP + 1
_PAUSE_COST = f32(0.002)  # near zero, since speakers pause to recall a digit


class Trellis(KernelStruct):
    """Viterbi state for `state_count` states. Two-dimensional members are ring buffers with one row per step."""

    def __init__(self, state_count: int, speaker_dimension: int) -> None:
        self.scores = np.full(state_count, UNREACHABLE_SCORE)  # of the best path that ends in each state
        self.start_steps = np.zeros(state_count, np.int32)  # of those paths
        self.transitions = np.zeros((RING_STEPS, state_count), np.int8)
        self.similarity = allocate_aligned((RING_STEPS, state_count))
        self.speaker_similarity = allocate_aligned((RING_STEPS, state_count))
        self.speaker_features = np.zeros((RING_STEPS, speaker_dimension), f32)  # for rescoring a complete path
        self.silence_probability = np.zeros(RING_STEPS, f32)
        padded_count = _MAX_JUMP + state_count
        self.previous_scores = np.full(padded_count, -np.inf, f32)
        self.previous_start_steps = np.zeros(padded_count, np.int32)
        self.skip_scores = np.zeros(padded_count, f32)


@kernel
def advance_trellis(
    trellis: Trellis, first_state: int, end_state: int, step: int, entry_score: np.float32, onset_state_count: int
) -> None:
    """Extend the paths through the template with states `first_state` to `end_state` (exclusive) by `step`.

    A new path starts with `entry_score`. Self-loops in the first `onset_state_count` states add no positive score, so
    that preceding speech is not aligned with the template's start.
    """
    row = step % RING_STEPS
    state_count = end_state - first_state
    scores = trellis.scores[first_state:]
    start_steps = trellis.start_steps[first_state:]
    transitions = trellis.transitions[row, first_state:]
    similarity = trellis.similarity[row, first_state:]
    previous_similarity = trellis.similarity[max(step - 1, 0) % RING_STEPS, first_state:]
    silence_probability = trellis.silence_probability[row]
    pause_score = f32(0.5) * np.log(min(f32(1), f32(2) * silence_probability + f32(1e-3))) - _PAUSE_COST
    # Silence resembles the low-energy edges of every word, so it must not add a positive score.
    speech_weight = min(f32(1), f32(2) * (f32(1) - silence_probability))

    # Reading from a copy, with the entry score just before the first state, lets the main loop vectorize.
    previous_scores = trellis.previous_scores
    previous_start_steps = trellis.previous_start_steps
    skip_scores = trellis.skip_scores
    previous_scores[_MAX_JUMP - 1] = entry_score
    previous_start_steps[_MAX_JUMP - 1] = step
    simd.copy_elements(previous_scores, _MAX_JUMP, scores, 0, state_count)
    simd.copy_elements(previous_start_steps, _MAX_JUMP, start_steps, 0, state_count)
    for state in range(state_count):  # a skipped state is penalized if it matches neither adjacent step
        margin = max(similarity[state], previous_similarity[state]) - _CHANCE_SIMILARITY
        skip_scores[_MAX_JUMP + state] = min(f32(0), _EMISSION_SCALE / f32(2) * margin)
    for state in range(state_count):
        index = _MAX_JUMP + state
        emission = _EMISSION_SCALE * (similarity[state] - _CHANCE_SIMILARITY)
        emission = min(emission, speech_weight * emission)
        self_loop_emission = min(emission, f32(0)) if state < onset_state_count else emission
        best_score = previous_scores[index] + self_loop_emission - _TRANSITION_COSTS[0]
        transition = 0
        start_step = previous_start_steps[index]
        if (state < state_count - 1) & (previous_scores[index] + pause_score > best_score):
            best_score = previous_scores[index] + pause_score
            transition = _PAUSE_TRANSITION
        for jump in range(1, _MAX_JUMP + 1):
            score = simd.load_scalar(previous_scores, index - jump) + emission - _TRANSITION_COSTS[jump]
            source_start_step = simd.load_scalar(previous_start_steps, index - jump)
            if score > best_score:
                best_score = score
                transition = jump
                start_step = source_start_step
            emission += simd.load_scalar(skip_scores, index - jump)
        scores[state] = best_score if step - start_step < _MAX_PATH_STEPS else UNREACHABLE_SCORE
        start_steps[state] = start_step
        transitions[state] = transition


@kernel
def backtrack_path(
    trellis: Trellis, first_state: int, end_state: int, last_step: int, path_states: Ints, state_similarities: Floats
) -> int:
    """Backtrack from state `end_state - 1` at `last_step`, and return the path's first step.

    Fills the ring buffer `path_states` with each step's state (-1 in a pause), and `state_similarities` (2, >= states)
    with each state's highest similarity and speaker similarity along the path.
    """
    state_similarities[:, : end_state - first_state] = -1
    state = end_state - 1
    step = last_step
    while state >= first_state and step >= 0:
        row = step % RING_STEPS
        previous_row = max(step - 1, 0) % RING_STEPS
        transition = trellis.transitions[row, state]
        path_states[row] = -1 if transition == _PAUSE_TRANSITION else state
        if transition != _PAUSE_TRANSITION:
            for visited_state in range(state - max(transition, 1) + 1, state + 1):
                index = visited_state - first_state
                for source_row in (row, previous_row if visited_state < state else row):
                    similarity = trellis.similarity[source_row, visited_state]
                    speaker_similarity = trellis.speaker_similarity[source_row, visited_state]
                    state_similarities[0, index] = max(state_similarities[0, index], similarity)
                    state_similarities[1, index] = max(state_similarities[1, index], speaker_similarity)
            state -= transition
        step -= 1
    return step + 1


def _quantize_states(states: Floats) -> QuantizedProjection:
    """Return the projection that computes a vector's dot product with each row of `states`."""
    scale = np.abs(states).max(axis=1, initial=1e-9) / 127
    return QuantizedProjection(
        (states.T / scale).round().astype(np.int8), scale, np.zeros_like(scale), _PROJECTED_STEPS
    )


class TemplateMatcher(KernelStruct):
    """One trellis for all `sequences`. Sequence i has the states from `state_offsets[i]` to `state_offsets[i + 1]`.

    A sequence is a concatenation of `templates`, given as their indices. By default each template is one sequence.
    `source_states` maps a state of the trellis to its index among the states of all `templates`.
    """

    def __init__(self, templates: Sequence[StepFeatures], sequences: Sequence[Sequence[int]] | None = None) -> None:
        state_counts = [template.step_count for template in templates]
        if min(state_counts, default=0) < 1:
            raise ValueError(f"templates must be one or more with at least 1 state each, got lengths {state_counts}")
        states = concatenate_step_features(templates)
        self._column_counts = [array.shape[1:] for array in states]
        self._state_counts = state_counts
        self._states_by_template = np.split(np.arange(states.step_count), np.cumsum(state_counts[:-1], dtype=np.int64))
        sequences = sequences or [[index] for index in range(len(templates))]
        lengths = [sum(state_counts[index] for index in sequence) for sequence in sequences]
        self.state_offsets = np.zeros(len(sequences) + 1, np.int64)
        self.source_states = np.zeros(sum(lengths), np.uint32)  # unsigned, so indexing has no negative-index check
        self.phonetic_projection = _quantize_states(states.phonetic)
        self.speaker_projection = _quantize_states(states.speaker)
        self.trellis = Trellis(get_padded_width(sum(lengths)), states.speaker.shape[1])
        # Output buffers for `backtrack_path`.
        self.path_states = np.zeros(RING_STEPS, np.int64)
        self.state_similarities = np.zeros((2, max(lengths)), f32)
        self.set_sequences(sequences)

    def set_sequences(self, sequences: Sequence[Sequence[int]]) -> None:
        """Replace the sequences with as many others. Their longest and total length must not exceed the initial."""
        states = [self._states_by_template[index] for sequence in sequences for index in sequence]
        lengths = [sum(map(self._state_counts.__getitem__, sequence)) for sequence in sequences]
        if max(lengths) > self.state_similarities.shape[1] or sum(lengths) > len(self.source_states):
            raise ValueError(f"sequences must not be longer than the initial ones, got lengths {lengths}")
        self.state_offsets[:] = np.cumsum([0, *lengths])
        self.source_states[: sum(lengths)] = np.concatenate(states)
        self.reset()

    def reset(self) -> None:
        """Discard all paths."""
        self.trellis.scores.fill(UNREACHABLE_SCORE)

    def compare_steps(self, step_features: StepFeatures, first_step: int) -> None:
        """Store the similarities of `step_features`, at most RING_STEPS steps from `first_step`, in the trellis."""
        step_count = step_features.step_count
        if step_count > RING_STEPS:
            raise ValueError(f"step_features must have at most {RING_STEPS} steps, got {step_count}")
        for name, array, columns in zip(StepFeatures._fields, step_features, self._column_counts, strict=True):
            validate_shape(f"step_features.{name}", array, (step_count, *columns))
        compute_similarities(self, *step_features, first_step)


@kernel
def compute_similarities(
    matcher: TemplateMatcher,
    phonetic: Floats,
    speaker: Floats,
    silence_probability: Floats,
    first_step: int,
) -> None:
    """Store each state's similarity with `len(silence_probability)` steps, from `first_step`, in the trellis."""
    trellis = matcher.trellis
    speaker_weight = _SPEAKER_SIMILARITY_WEIGHT if speaker.shape[1] else f32(0)
    step_count = len(silence_probability)
    for start in range(0, step_count, _PROJECTED_STEPS):
        end = min(start + _PROJECTED_STEPS, step_count)
        project_rows(matcher.phonetic_projection, phonetic[start:end])
        project_rows(matcher.speaker_projection, speaker[start:end])
        for step in range(start, end):
            row = (first_step + step) % RING_STEPS
            trellis.silence_probability[row] = silence_probability[step]
            simd.copy_elements(trellis.speaker_features[row], 0, speaker[step], 0, speaker.shape[1])
            combined = matcher.phonetic_projection.outputs[step - start]
            speaker_similarity = matcher.speaker_projection.outputs[step - start]
            for i in range(len(combined)):
                combined[i] = (f32(1) - speaker_weight) * combined[i] + speaker_weight * speaker_similarity[i]
            for state in range(matcher.state_offsets[-1]):
                trellis.similarity[row, state] = combined[matcher.source_states[state]]
                trellis.speaker_similarity[row, state] = speaker_similarity[matcher.source_states[state]]
