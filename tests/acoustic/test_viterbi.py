"""Viterbi alignment of orthogonal feature vectors, and the template matcher's limits."""

import numpy as np
import pytest

from edgeverify.acoustic.viterbi import RING_STEPS, TemplateMatcher, advance_trellis, backtrack_path
from edgeverify.model.voiceprint import StepFeatures


def create_one_hot_features(unit_indices, dimension=8):
    phonetic = np.eye(dimension, dtype=np.float32)[list(unit_indices)]
    empty = np.zeros((len(phonetic), 0), np.float32)
    return StepFeatures(phonetic, empty, np.zeros(len(phonetic), np.float32))


def test_best_path_starts_after_filler_and_repeats_a_state():
    matcher = TemplateMatcher([create_one_hot_features(range(4))])
    query = create_one_hot_features([7, 7, 0, 1, 1, 2, 3])
    matcher.compare_steps(query, 0)
    for step in range(query.step_count):
        advance_trellis(matcher.trellis, 0, 4, step, np.float32(0), 0)
    assert backtrack_path(matcher.trellis, 0, 4, 6, matcher.path_states, matcher.state_similarities) == 2
    assert matcher.path_states[2:7].tolist() == [0, 1, 1, 2, 3]
    np.testing.assert_allclose(matcher.state_similarities[0], 1, atol=1e-4)


def test_sequence_has_the_similarities_of_its_concatenated_templates():
    units_by_template = [[0, 1], [2], [3, 4, 5]]
    query = create_one_hot_features(np.random.default_rng(0).integers(8, size=37))
    matcher = TemplateMatcher([create_one_hot_features(units) for units in units_by_template], [[2, 2], [0]])
    matcher.set_sequences([[2, 1, 0], [1]])
    matcher.compare_steps(query, 0)
    assert matcher.state_offsets.tolist() == [0, 6, 7]
    np.testing.assert_allclose(matcher.trellis.similarity[:37, :7], query.phonetic[:, [3, 4, 5, 2, 0, 1, 2]], atol=1e-4)


@pytest.mark.parametrize("sequences", [[[0, 0, 0], []], [[0, 0], [0, 0]]])
def test_sequences_that_would_overrun_buffers_are_rejected(sequences):
    matcher = TemplateMatcher([create_one_hot_features(range(4))], [[0, 0], [0]])
    with pytest.raises(ValueError, match="must not be longer"):
        matcher.set_sequences(sequences)


def test_empty_template_is_rejected():
    with pytest.raises(ValueError, match="at least 1 state"):
        TemplateMatcher([create_one_hot_features([])])


@pytest.mark.parametrize(
    ("query", "message"),
    [
        (create_one_hot_features([0] * (RING_STEPS + 1)), "at most 512 steps, got 513"),
        (create_one_hot_features([0], dimension=9), r"phonetic must have shape \(1, 8\)"),
    ],
)
def test_query_that_would_overrun_buffers_is_rejected(query, message):
    with pytest.raises(ValueError, match=message):
        TemplateMatcher([create_one_hot_features(range(4))]).compare_steps(query, 0)
