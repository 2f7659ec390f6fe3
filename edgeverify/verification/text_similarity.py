"""Measurements of how closely speech matches the template with which it was aligned."""

import numpy as np

from edgeverify.acoustic.viterbi import RING_STEPS, TemplateMatcher, backtrack_path
from edgeverify.common.arrays import Floats
from edgeverify.kernels.jit import inline_kernel
from edgeverify.verification.hypotheses import Hypothesis

f32 = np.float32
_WINDOW_STATES = 8  # about one word
# The context around the path in which each state's unordered best match is searched for.
_LEFT_CONTEXT_STEPS = 8
_RIGHT_CONTEXT_STEPS = 3
_MISMATCH_RATIO = f32(0.75)  # a step below this fraction of step_similarity is a mismatch
_PAUSE_SIMILARITY = f32(0.3)  # assigned to any sound that the path skipped as a pause


@inline_kernel
def _measure_states(state_similarities: Floats, state_count: int, hypothesis: Hypothesis) -> None:
    """`state_similarities` has shape (2, states): the combined similarity, then the speaker similarity."""
    window_size = min(_WINDOW_STATES, state_count)
    window_sum = f32(0)
    min_window_similarity = f32(1)
    for state in range(state_count):
        hypothesis["state_similarity"] += state_similarities[0, state] / state_count
        hypothesis["state_speaker_similarity"] += state_similarities[1, state] / state_count
        dropped_similarity = state_similarities[0, state - window_size] if state >= window_size else f32(0)
        window_sum += state_similarities[0, state] - dropped_similarity
        if state >= window_size - 1:
            min_window_similarity = min(min_window_similarity, window_sum / window_size)
    hypothesis["min_window_similarity"] = min_window_similarity
    hypothesis["state_count"] = state_count


@inline_kernel
def _measure_steps(
    matcher: TemplateMatcher, first_state: int, end_state: int, start_step: int, last_step: int, hypothesis: Hypothesis
) -> None:
    """Set `step_similarity` and both order gaps. Overwrites row 1 of `matcher.state_similarities`."""
    trellis = matcher.trellis
    state_count = end_state - first_state
    aligned_similarities = matcher.state_similarities[0]
    unordered_similarities = matcher.state_similarities[1]
    unordered_similarities[:state_count] = -1
    similarity_sum = f32(0)
    gap_sum = f32(0)
    weight_sum = f32(1e-3)
    last_context_step = min(last_step + _RIGHT_CONTEXT_STEPS, hypothesis["step"])
    for step in range(max(0, start_step - _LEFT_CONTEXT_STEPS), last_context_step + 1):
        row = step % RING_STEPS
        similarities = trellis.similarity[row, first_state:end_state]
        max_similarity = f32(-1)
        for state in range(state_count):
            unordered_similarities[state] = max(unordered_similarities[state], similarities[state])
            max_similarity = max(max_similarity, similarities[state])
        if start_step <= step <= last_step and matcher.path_states[row] >= 0:
            weight = f32(1) - trellis.silence_probability[row]
            similarity = trellis.similarity[row, matcher.path_states[row]]
            similarity_sum += weight * similarity
            gap_sum += weight * (max_similarity - similarity)
            weight_sum += weight
    hypothesis["step_similarity"] = similarity_sum / weight_sum
    hypothesis["step_order_gap"] = gap_sum / weight_sum
    for state in range(state_count):
        hypothesis["state_order_gap"] += (unordered_similarities[state] - aligned_similarities[state]) / state_count


@inline_kernel
def _compute_max_mismatch_run(
    matcher: TemplateMatcher, start_step: int, last_step: int, mean_similarity: np.float32
) -> np.float32:
    """Return the maximum sum of the similarity deficit over consecutive steps of the path (a CUSUM statistic)."""
    trellis = matcher.trellis
    run = f32(0)
    max_run = f32(0)
    for step in range(start_step, last_step + 1):
        row = step % RING_STEPS
        state = matcher.path_states[row]
        similarity = trellis.similarity[row, state] if state >= 0 else _PAUSE_SIMILARITY
        weight = f32(1) - trellis.silence_probability[row]
        run = max(f32(0), run + weight * (_MISMATCH_RATIO * mean_similarity - similarity))
        max_run = max(max_run, run)
    return max_run


@inline_kernel
def measure_text_similarity(
    matcher: TemplateMatcher, first_state: int, end_state: int, last_step: int, hypothesis: Hypothesis
) -> int:
    """Backtrack the path that ends at `last_step`, set the text fields of `hypothesis`, and return the start step.

    The template has the states from `first_state` to `end_state`. `hypothesis` must have its `step` set and its text
    fields at 0. The path remains in `matcher.path_states`.
    """
    start_step = backtrack_path(
        matcher.trellis, first_state, end_state, last_step, matcher.path_states, matcher.state_similarities
    )
    _measure_states(matcher.state_similarities, end_state - first_state, hypothesis)
    _measure_steps(matcher, first_state, end_state, start_step, last_step, hypothesis)
    hypothesis["max_mismatch_run"] = _compute_max_mismatch_run(
        matcher, start_step, last_step, hypothesis["step_similarity"]
    )
    return start_step
