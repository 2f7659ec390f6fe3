import pytest

from edgeverify.schema.events import Decision, Reason, Started, select_final_decision

ACCEPT = Decision("accept", Reason.MATCH, 3.0, score=1.0)
WRONG_VOICE = Decision("reject", Reason.WRONG_VOICE, 1.0, score=2.0)
TOO_SHORT = Decision("reject", Reason.TOO_SHORT, 1.0, speech_seconds=0.2)
NO_SPEECH = Decision("reject", Reason.NO_SPEECH, 1.0)


@pytest.mark.parametrize(
    ("events", "is_live", "expected"),
    [
        ([Started(0.0), WRONG_VOICE, ACCEPT], False, ACCEPT),
        ([Started(0.0), WRONG_VOICE, ACCEPT], True, WRONG_VOICE),
        ([TOO_SHORT, ACCEPT], True, ACCEPT),
        ([TOO_SHORT, WRONG_VOICE, NO_SPEECH], False, WRONG_VOICE),
        ([NO_SPEECH, TOO_SHORT], False, TOO_SHORT),
    ],
)
def test_select_final_decision(events, is_live, expected):
    assert select_final_decision(events, is_live) is expected


def test_events_after_accept_are_not_consumed():
    events = iter([ACCEPT, NO_SPEECH])
    select_final_decision(events)
    assert list(events) == [NO_SPEECH]


def test_missing_decision_returns_default_or_raises_error():
    assert select_final_decision([Started(0.0)], default=NO_SPEECH) is NO_SPEECH
    with pytest.raises(ValueError, match="no Decision"):
        select_final_decision([Started(0.0)])
