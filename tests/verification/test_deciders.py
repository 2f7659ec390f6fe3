"""Both deciders, on synthetic hypotheses. Each case runs as one batch and as one batch per step."""

import numpy as np
import pytest

from edgeverify.common.errors import EdgeVerifyError
from edgeverify.model.calibration import ModeCalibration, TextCalibration
from edgeverify.schema.events import NO_SCORE, Decision, Reason, Started
from edgeverify.verification.deciders import convert_step_to_seconds, create_decider
from edgeverify.verification.fusion import FUSED_SCORE_DTYPE
from edgeverify.verification.hypotheses import AttemptSummary, HypothesisBatch, create_hypotheses

NAMES = ["ada", "ben"]
ADA, BEN = range(2)
ACCEPT_THRESHOLD = 5.0
TEXT_THRESHOLD = 4.0
ORIGIN_STEP = 1000
LAST_STEP = 99
TEXT = TextCalibration({}, min_llr=-2, threshold=TEXT_THRESHOLD)


def create_test_decider(mode, text=TEXT):
    return create_decider(
        ModeCalibration({}, text, (0.001,), (ACCEPT_THRESHOLD,), 0.001), mode, NAMES, ACCEPT_THRESHOLD
    )


def create_row(step, profile_index, score, **fields):
    """Return the fields of a hypothesis and its fused score. The default is a text match over the last 20 steps."""
    defaults = {"first_step": max(0, step - 20), "end_step": step, "speaker_llr": score, "text_llr": 6}
    row = {"step": step, "profile_index": profile_index, "score": score, **defaults, **fields}
    return row | {"is_text_match": row["text_llr"] >= TEXT_THRESHOLD}


def create_free_rows(*scores_by_step, **fields):
    """Return a row for every profile from each tuple (step, score of ada, score of ben)."""
    return [
        create_row(step, profile_index, score, **fields)
        for step, *scores in scores_by_step
        for profile_index, score in enumerate(scores)
    ]


def create_summary(speech_seconds=3.0, looped_seconds=0.0, digit_count=0):
    return AttemptSummary(speech_seconds, looped_seconds, digit_count, np.array([0.25, 0.5], np.float32))


def run_attempt(decider, rows, summary, block_steps=LAST_STEP + 1, abort_reason=None):
    hypotheses = create_hypotheses(len(rows))
    scores = np.zeros(len(rows), FUSED_SCORE_DTYPE)
    for index, row in enumerate(rows):
        for name, value in row.items():
            (scores if name in FUSED_SCORE_DTYPE.names else hypotheses)[name][index] = value
    events = []
    for first_step in range(0, LAST_STEP + 1, block_steps):
        end_step = first_step + block_steps
        in_block = (first_step <= hypotheses["step"]) & (hypotheses["step"] < end_step)
        block_summary = summary if end_step > LAST_STEP else None
        batch = HypothesisBatch(ORIGIN_STEP, end_step, first_step == 0, hypotheses[in_block], block_summary)
        events += decider.decide(batch, scores[in_block], abort_reason)
    return events


def assert_decisions(mode, rows, summary, expected_decisions):
    """`expected_decisions` has one tuple (reason, step, candidate) per decision."""
    expected = [
        (reason, convert_step_to_seconds(ORIGIN_STEP + step), candidate, candidate if reason is Reason.MATCH else None)
        for reason, step, candidate in expected_decisions
    ]
    for block_steps in (LAST_STEP + 1, 1):
        events = run_attempt(create_test_decider(mode), rows, summary, block_steps)
        assert [type(event) for event in events] == ([Started, Decision] * len(expected) or [Started])
        assert [(event.reason, event.seconds, event.candidate, event.name) for event in events[1::2]] == expected


@pytest.mark.parametrize(
    ("weights", "speech_seconds", "score", "expected_reason"),
    [
        ({"second_pass_cosine": 1}, 1.5, -2, Reason.UNKNOWN_VOICE),
        ({"second_pass_cosine": 1}, 1.5, -1.9, Reason.MATCH),
        ({"second_pass_cosine": 1}, 1.4, -5.9, Reason.MATCH),
        ({"cosine": 1}, 1.5, -5.9, Reason.MATCH),
    ],
)
def test_second_pass_raises_the_reject_threshold_given_enough_speech(weights, speech_seconds, score, expected_reason):
    calibration = ModeCalibration(weights, None, (0.001,), (ACCEPT_THRESHOLD,), 0.001)
    decider = create_decider(calibration, "free", NAMES, ACCEPT_THRESHOLD)
    rows = create_free_rows((30, score, score), (60, 9, 0), speech_seconds=speech_seconds)
    assert run_attempt(decider, rows, create_summary())[-1].reason is expected_reason


FREE_CASES = {
    "accepts the best profile of the first step that reaches the threshold": (
        create_free_rows((30, 4, 4), (33, 5, 6), (36, 9, 7)),
        create_summary(),
        (Reason.MATCH, 33, "ben"),
    ),
    "accepts at exactly the threshold": (create_free_rows((30, 5, 0)), create_summary(), (Reason.MATCH, 30, "ada")),
    "rejects when the last profile is excluded": (
        create_free_rows((30, -7, -1), (33, -7, -6), (36, 9, 9)),
        create_summary(),
        (Reason.UNKNOWN_VOICE, 33, "ben"),
    ),
    "never accepts an excluded profile": (
        create_free_rows((30, -6, -1), (33, 9, -1)),
        create_summary(),
        (Reason.UNKNOWN_VOICE, LAST_STEP, "ben"),
    ),
    "does not exclude a profile on a hypothesis without a score": (
        create_free_rows((30, NO_SCORE, NO_SCORE), (33, 9, 0)),
        create_summary(),
        (Reason.MATCH, 33, "ada"),
    ),
    "no hypothesis": ([], create_summary(0.3), (Reason.TOO_SHORT, LAST_STEP, "ben")),
    "positive score on short speech": (
        create_free_rows((30, 1, 0)),
        create_summary(1.5),
        (Reason.TOO_SHORT, LAST_STEP, "ada"),
    ),
    "positive score on sufficient speech": (
        create_free_rows((30, 1, 0)),
        create_summary(2.0),
        (Reason.UNKNOWN_VOICE, LAST_STEP, "ada"),
    ),
    "low SNR": (
        create_free_rows((30, NO_SCORE, NO_SCORE), is_too_noisy=True),
        create_summary(),
        (Reason.TOO_NOISY, LAST_STEP, "ada"),
    ),
    "looped audio": ([], create_summary(1, looped_seconds=2), (Reason.REPEATING, LAST_STEP, "ben")),
}

# A text mismatch that meets every condition for being reported as an impostor.
IMPOSTOR_FIELDS = {"text_llr": 1, "speaker_llr": -3, "speech_seconds": 2.5, "state_count": 20, "mean_vad_logit": 3}
PHRASE_CASES = {
    "accepts the best profile": ([create_row(30, ADA, 6), create_row(30, BEN, 7)], [(Reason.MATCH, 30, "ben")]),
    "rejects a low score after the delay": ([create_row(30, ADA, 1)], [(Reason.WRONG_VOICE, 34, "ada")]),
    "accepts within the delay": ([create_row(30, ADA, 1), create_row(34, BEN, 6)], [(Reason.MATCH, 34, "ben")]),
    "does not extend the delay": (
        [create_row(30, ADA, 1), create_row(33, BEN, 2)],
        [(Reason.WRONG_VOICE, 34, "ben")],
    ),
    "accepts after a reject": (
        [create_row(30, ADA, 1), create_row(35, ADA, 6)],
        [(Reason.WRONG_VOICE, 34, "ada"), (Reason.MATCH, 35, "ada")],
    ),
    "accepts one utterance once": ([create_row(30, ADA, 6), create_row(36, ADA, 8)], [(Reason.MATCH, 30, "ada")]),
    "rejects one utterance once": (
        [create_row(30, ADA, 1), create_row(36, ADA, 2)],
        [(Reason.WRONG_VOICE, 34, "ada")],
    ),
    "decides each repetition": (
        [create_row(30, ADA, 6), create_row(60, ADA, 1), create_row(90, ADA, 6)],
        [(Reason.MATCH, 30, "ada"), (Reason.WRONG_VOICE, 64, "ada"), (Reason.MATCH, 90, "ada")],
    ),
    "never accepts a text mismatch": ([create_row(30, ADA, 9, text_llr=3)], [(Reason.WRONG_WORDS, LAST_STEP, "ada")]),
    "reports a text match rather than a higher score": (
        [create_row(30, ADA, 3, text_llr=3), create_row(30, BEN, -4)],
        [(Reason.WRONG_VOICE, 34, "ben")],
    ),
    "low SNR": ([create_row(30, ADA, NO_SCORE, is_too_noisy=True)], [(Reason.TOO_NOISY, 34, "ada")]),
    "no hypothesis": ([], [(Reason.WRONG_WORDS, LAST_STEP, "ben")]),
    "likely impostor": ([create_row(30, ADA, -3, **IMPOSTOR_FIELDS)], [(Reason.WRONG_VOICE, LAST_STEP, "ada")]),
} | {
    f"not a likely impostor with {name}={value}": (
        [create_row(30, ADA, -3, **IMPOSTOR_FIELDS | {name: value})],
        [(Reason.WRONG_WORDS, LAST_STEP, "ada")],
    )
    for name, value in {
        "text_llr": 0,
        "speaker_llr": -2,
        "speech_seconds": 2,
        "state_count": 19,
        "mean_vad_logit": 2,
    }.items()
}

CHALLENGE_CASES = {
    "accepts one answer": (
        [create_row(30, ADA, 6), create_row(60, ADA, 9)],
        create_summary(digit_count=10),
        [(Reason.MATCH, 30, "ada")],
    ),
    "ignores a second answer": (
        [create_row(30, ADA, 1), create_row(60, ADA, 9)],
        create_summary(digit_count=10),
        [(Reason.WRONG_VOICE, 34, "ada")],
    ),
    "extra digits in a text match": (
        [create_row(30, ADA, NO_SCORE, has_extra_digits=True)],
        create_summary(digit_count=6),
        [(Reason.EXTRA_DIGITS, 34, "ada")],
    ),
    "extra digits in the attempt": ([], create_summary(digit_count=6), [(Reason.EXTRA_DIGITS, LAST_STEP, "ben")]),
    "one digit is an answer": ([], create_summary(0.5, digit_count=1), [(Reason.WRONG_WORDS, LAST_STEP, "ben")]),
    "one second of speech is an answer": ([], create_summary(1.0), [(Reason.WRONG_WORDS, LAST_STEP, "ben")]),
    "a short sound is not an answer": ([], create_summary(0.5), []),
}


@pytest.mark.parametrize(("rows", "summary", "expected_decision"), FREE_CASES.values(), ids=FREE_CASES)
def test_free_mode_decision(rows, summary, expected_decision):
    assert_decisions("free", rows, summary, [expected_decision])


@pytest.mark.parametrize(("rows", "expected_decisions"), PHRASE_CASES.values(), ids=PHRASE_CASES)
def test_phrase_mode_decisions(rows, expected_decisions):
    assert_decisions("phrase", rows, create_summary(), expected_decisions)


@pytest.mark.parametrize(("rows", "summary", "expected_decisions"), CHALLENGE_CASES.values(), ids=CHALLENGE_CASES)
def test_challenge_mode_decisions(rows, summary, expected_decisions):
    assert_decisions("challenge", rows, summary, expected_decisions)


def test_phrase_attempt_with_little_speech_is_rejected_as_no_speech():
    assert_decisions("phrase", [], create_summary(0.1), [(Reason.NO_SPEECH, LAST_STEP, "ben")])


@pytest.mark.parametrize("mode", ["free", "phrase", "challenge"])
def test_abort_reason_takes_precedence(mode):
    events = run_attempt(create_test_decider(mode), [], create_summary(0.1, 2), abort_reason=Reason.INTERRUPTED)
    assert (events[-1].reason, events[-1].score) == (Reason.INTERRUPTED, NO_SCORE)


@pytest.mark.parametrize(("score", "expected_llr", "expected_seconds"), [(6, 0.75, 1.23), (1, 0.25, 3.0)])
def test_decision_reports_the_hypothesis_or_the_whole_attempt(score, expected_llr, expected_seconds):
    rows = create_free_rows((30, score, 0), llr=0.75, speech_seconds=1.23)
    decision = run_attempt(create_test_decider("free"), rows, create_summary())[-1]
    assert (decision.score, decision.llr, decision.speech_seconds) == (score, expected_llr, expected_seconds)


def test_early_rejection_does_not_carry_over_to_the_next_attempt():
    decider = create_test_decider("free")
    assert not run_attempt(decider, create_free_rows((30, -7, -7)), create_summary())[-1].accepted
    assert run_attempt(decider, create_free_rows((33, 6, 0)), create_summary())[-1].accepted


def test_finished_challenge_ignores_attempts_until_reset():
    decider = create_test_decider("challenge")
    rows = [create_row(30, ADA, 6)]
    run_attempt(decider, [], create_summary(0.5))
    assert not decider.is_finished
    events = run_attempt(decider, rows, create_summary())
    assert decider.is_finished
    assert run_attempt(decider, rows, create_summary()) == []
    decider.reset()
    assert run_attempt(decider, rows, create_summary()) == events


@pytest.mark.parametrize("mode", ["phrase", "challenge"])
def test_text_dependent_mode_without_text_calibration_raises(mode):
    with pytest.raises(EdgeVerifyError, match="no text weights"):
        create_test_decider(mode, text=None)
