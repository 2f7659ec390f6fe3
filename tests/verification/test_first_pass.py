"""Argument validation and prompt changes of `FirstPassScorer`."""

import numpy as np
import pytest

from edgeverify import EdgeVerifyError
from edgeverify.common.constants import SAMPLE_RATE
from edgeverify.demo.clips import DEMO_PROMPT
from edgeverify.verification.first_pass import MAX_BLOCK_STEPS, FirstPassScorer
from tests.support.speech import read_demo_clip

ANSWER_CLIP = f"ada-digits-{DEMO_PROMPT}"


def collect_hypotheses(scorer, clip_name):
    return np.concatenate([batch.hypotheses for batch in scorer.score_clip(read_demo_clip(clip_name))])


@pytest.mark.parametrize("llr_only", [False, True])
def test_set_prompt_is_equivalent_to_a_new_scorer(model, demo_voiceprints, llr_only):
    expected = collect_hypotheses(
        FirstPassScorer(model, demo_voiceprints[:1], "challenge", DEMO_PROMPT, llr_only), ANSWER_CLIP
    )
    assert len(expected)
    scorer = FirstPassScorer(model, demo_voiceprints[:1], "challenge", "01234", llr_only)
    collect_hypotheses(scorer, "ada-digits-62583")
    scorer.set_prompt(DEMO_PROMPT)
    np.testing.assert_array_equal(collect_hypotheses(scorer, ANSWER_CLIP), expected)


def test_stop_nominating_keeps_the_llrs_and_ends_with_the_attempt(model, demo_voiceprints):
    speech = read_demo_clip("ada-enroll-free")[: 20 * SAMPLE_RATE]
    expected = FirstPassScorer(model, demo_voiceprints, "free").score_clip(speech)
    scorer = FirstPassScorer(model, demo_voiceprints, "free")
    batches = []
    for frames in scorer.generate_clip_frames(speech):
        for chunk in scorer.endpointer.split_frames(frames):
            batches.append(scorer.score_chunk(chunk))
            if len(batches) == 1:
                scorer.stop_nominating()
    end_index = next(index for index, batch in enumerate(batches) if batch.summary) + 1
    assert not any(len(batch.hypotheses) for batch in batches[:end_index])
    np.testing.assert_array_equal(batches[end_index - 1].summary.mean_llrs, expected[end_index - 1].summary.mean_llrs)
    later_hypotheses = np.concatenate([batch.hypotheses for batch in batches[end_index:]])
    assert len(later_hypotheses)
    assert later_hypotheses.tolist() == np.concatenate([batch.hypotheses for batch in expected[end_index:]]).tolist()


def test_set_prompt_during_an_attempt_raises(model, demo_voiceprints):
    scorer = FirstPassScorer(model, demo_voiceprints[:1], "challenge", DEMO_PROMPT)
    for frames in scorer.push_samples(read_demo_clip(ANSWER_CLIP)):
        scorer.score_frames(frames)
    with pytest.raises(RuntimeError, match="during an attempt"):
        scorer.set_prompt("62583")


@pytest.mark.parametrize(
    ("mode", "initial_prompt", "invalid_prompt"),
    [("challenge", DEMO_PROMPT, None), ("challenge", DEMO_PROMPT, "12"), ("phrase", None, DEMO_PROMPT)],
)
def test_invalid_prompt_raises(model, demo_voiceprints, mode, initial_prompt, invalid_prompt):
    with pytest.raises(EdgeVerifyError, match="prompt"):
        FirstPassScorer(model, demo_voiceprints[:1], mode, invalid_prompt)
    with pytest.raises(EdgeVerifyError, match="prompt"):
        FirstPassScorer(model, demo_voiceprints[:1], mode, initial_prompt).set_prompt(invalid_prompt)


@pytest.mark.parametrize("block_steps", [0, MAX_BLOCK_STEPS + 1])
def test_block_steps_out_of_range_raises(model, demo_voiceprints, block_steps):
    with pytest.raises(ValueError, match="block_steps"):
        FirstPassScorer(model, demo_voiceprints, "free", block_steps=block_steps)
