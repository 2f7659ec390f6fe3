"""Builds a word template by iteratively aligning and averaging a person's takes of the same text."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edgeverify.acoustic.viterbi import UNREACHABLE_SCORE, TemplateMatcher, Trellis, advance_trellis, backtrack_path
from edgeverify.common.arrays import Floats, Ints
from edgeverify.kernels.jit import kernel
from edgeverify.model.voiceprint import StepFeatures

_SILENCE_THRESHOLD = 0.8
_MIN_STATE_COUNT = 3
_MIN_STATE_SIMILARITY = 0.45  # a state that matches the other takes less well is a breath, a click or transient noise
_SIMILARITY_FLOOR = 0.3  # for each take, so that one take that lacks a word does not remove it from the template
_PREVIOUS_TEMPLATE_WEIGHT = 0.1  # keeps a state defined when every take skips it
_ITERATION_COUNT = 2
_MAX_CANDIDATE_COUNT = 8  # each candidate is aligned with every take


class Alignment(NamedTuple):
    """The best path of a template through one take."""

    score: float
    path_states: Ints  # (steps,): -1 outside the path and in pauses
    state_similarities: Floats  # (states,)

    @property
    def span(self) -> tuple[int, int]:
        """The first and last aligned steps."""
        steps = np.flatnonzero(self.path_states >= 0)
        return int(steps[0]), int(steps[-1])


class _Candidate(NamedTuple):
    """An initial template, from the speech steps of one take."""

    template: StepFeatures
    matched_takes: list[StepFeatures]  # that take, and the others that score above the filler model
    alignments: list[Alignment]  # with those others


@kernel
def _find_best_path(
    trellis: Trellis, state_count: int, step_count: int, path_states: Ints, state_similarities: Floats
) -> float:
    best_score = UNREACHABLE_SCORE
    last_step = step_count - 1
    for step in range(step_count):
        advance_trellis(trellis, 0, state_count, step, np.float32(0), 0)
        if trellis.scores[state_count - 1] > best_score:
            best_score = trellis.scores[state_count - 1]
            last_step = step
    path_states[:] = -1
    backtrack_path(trellis, 0, state_count, last_step, path_states, state_similarities)
    return float(best_score)


def align_template(template: StepFeatures, takes: Sequence[StepFeatures]) -> list[Alignment]:
    """Return the best alignment of `template` with each of `takes`. Raises ValueError above RING_STEPS steps."""
    matcher = TemplateMatcher([template])
    path_states = matcher.path_states
    similarities = matcher.state_similarities
    alignments = []
    for take in takes:
        matcher.reset()
        matcher.compare_steps(take, 0)
        score = _find_best_path(matcher.trellis, template.step_count, take.step_count, path_states, similarities)
        alignments.append(Alignment(score, path_states[: take.step_count].copy(), similarities[0].copy()))
    return alignments


def select_speech_steps(take: StepFeatures) -> StepFeatures:
    """Return the non-silent steps of `take` in order, or its three least silent steps if there are fewer."""
    step_count = max(_MIN_STATE_COUNT, int((take.silence_probability < _SILENCE_THRESHOLD).sum()))
    return take.select_steps(np.sort(np.argsort(take.silence_probability)[:step_count]))


def build_template(takes: Sequence[StepFeatures]) -> StepFeatures:
    """Initialize from the take that aligns best with the other `takes`, then re-estimate each state as a mean.

    A take that does not contain the template, such as a truncated one, is ignored. It would otherwise favor a
    fragment of the text, which matches every take.
    """
    candidate_indices = range(0, len(takes), -(-len(takes) // _MAX_CANDIDATE_COUNT))
    candidates = [_align_candidate(takes, index) for index in candidate_indices]
    template, matched_takes, alignments = max(
        candidates, key=lambda candidate: sum(alignment.score for alignment in candidate.alignments)
    )
    if alignments:
        similarities = np.maximum([alignment.state_similarities for alignment in alignments], _SIMILARITY_FLOOR)
        is_matched = similarities.mean(axis=0) > _MIN_STATE_SIMILARITY
        if is_matched.sum() >= _MIN_STATE_COUNT:
            template = template.select_steps(is_matched)
    for _ in range(_ITERATION_COUNT):
        template = _reestimate_template(template, matched_takes if alignments else takes)
    return template


def _align_candidate(takes: Sequence[StepFeatures], source_index: int) -> _Candidate:
    candidate = _Candidate(select_speech_steps(takes[source_index]), [], [])
    for index, alignment in enumerate(align_template(candidate.template, takes)):
        if index == source_index or alignment.score > 0:
            candidate.matched_takes.append(takes[index])
        if index != source_index and alignment.score > 0:
            candidate.alignments.append(alignment)
    return candidate


def compute_expected_similarity(takes: Sequence[StepFeatures], alignments: Sequence[Alignment]) -> Floats:
    """Return (states,): the speaker similarity that a new take should have with the mean of the aligned `takes`.

    It is estimated from the pairwise similarities of `takes`.
    """
    state_means = _average_by_state([take.speaker for take in takes], alignments)
    total = state_means.sum(axis=0)
    other_take_count = np.maximum(state_means.any(axis=2).sum(axis=0, dtype=np.float32) - 1, 1)
    return np.asarray((state_means * (total - state_means)).sum(axis=(0, 2)) / other_take_count / _compute_norms(total))


def compute_mean_speaker_states(takes: Sequence[StepFeatures], alignments: Sequence[Alignment]) -> Floats:
    """Return (states, channels): each state's mean speaker features over the aligned `takes` that visit it."""
    state_means = _average_by_state([take.speaker for take in takes], alignments)
    take_counts = state_means.any(axis=2).sum(axis=0, dtype=np.float32)
    return np.asarray(state_means.sum(axis=0) / np.maximum(take_counts, 1)[:, None])


def _average_by_state(sequences: Sequence[Floats], alignments: Sequence[Alignment]) -> Floats:
    """Return (takes, states, columns): the mean of each sequence's rows that align with each state, or zeros."""
    means = []
    for vectors, alignment in zip(sequences, alignments, strict=True):
        weights = (np.arange(len(alignment.state_similarities))[:, None] == alignment.path_states).astype(np.float32)
        weights /= np.maximum(1, weights.sum(axis=1, keepdims=True))
        means.append(weights @ vectors)
    return np.stack(means)


def _compute_norms(vectors: Floats) -> Floats:
    return np.asarray(np.linalg.norm(vectors, axis=1) + np.float32(1e-9))


def _reestimate_template(template: StepFeatures, takes: Sequence[StepFeatures]) -> StepFeatures:
    alignments = align_template(template, takes)

    def update_states(states: Floats, sequences: Sequence[Floats]) -> Floats:
        total = sum(_average_by_state(sequences, alignments), _PREVIOUS_TEMPLATE_WEIGHT * states)
        return np.asarray(total / _compute_norms(total)[:, None])

    return StepFeatures(
        update_states(template.phonetic, [take.phonetic for take in takes]),
        update_states(template.speaker, [take.speaker for take in takes]),
        template.silence_probability,
    )
