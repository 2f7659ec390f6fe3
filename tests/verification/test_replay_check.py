"""Replay detection in the streaming verifier."""

import numpy as np
import pytest

from edgeverify import Decision, Reason, ReplayHistory, Verifier, read_audio
from edgeverify.common.constants import STEP_SECONDS
from edgeverify.demo.clips import DEMO_PROMPT, get_clip_path, load_enrollment_takes
from edgeverify.verification.deciders import Utterance
from edgeverify.verification.early_rejection import REJECT_DELAY_STEPS
from edgeverify.verification.replay_check import ReplayCheck

CLIPS = {"free": "ada-free", "phrase": "ada-phrase", "challenge": f"ada-digits-{DEMO_PROMPT}"}


@pytest.fixture
def history():
    history = ReplayHistory()
    history.add_takes("ada", load_enrollment_takes("ada"))
    return history


@pytest.fixture
def collect_decisions(model, demo_voiceprints):
    def collect_decisions(mode, history, clip=None, block_size=10**6, **options):
        samples = np.pad(read_audio(get_clip_path(clip or CLIPS[mode])), (0, 16000))
        prompt = DEMO_PROMPT if mode == "challenge" else None
        verifier = Verifier(model, demo_voiceprints[:1], mode, prompt=prompt, replay_history=history, **options)
        blocks = np.split(samples, range(block_size, len(samples), block_size))
        events = [event for block in blocks for event in verifier.feed(block)] + verifier.finish()
        return [event for event in events if isinstance(event, Decision)]

    return collect_decisions


@pytest.mark.parametrize("mode", CLIPS)
def test_first_use_is_unchanged_and_second_is_rejected_after_usual_delay(collect_decisions, history, mode):
    (accept,) = collect_decisions(mode, None)
    assert accept.accepted
    assert collect_decisions(mode, history) == [accept]
    (replay,) = collect_decisions(mode, history)
    assert (replay.decision, replay.reason, replay.name, replay.candidate) == ("reject", Reason.REPLAY, None, "ada")
    expected_delay = 0 if mode == "free" else REJECT_DELAY_STEPS * STEP_SECONDS
    assert replay.seconds - accept.seconds == pytest.approx(expected_delay)


@pytest.mark.parametrize("mode", CLIPS)
def test_history_does_not_depend_on_block_size(collect_decisions, mode):
    histories = [ReplayHistory(), ReplayHistory()]
    for history, block_size in zip(histories, (317, 10**6), strict=True):
        collect_decisions(mode, history, block_size=block_size)
    assert histories[0].export_profile("ada") == histories[1].export_profile("ada") != history.export_profile("ben")


def test_rejected_speech_is_stored_only_if_it_may_be_the_targets(collect_decisions, history, model, monkeypatch):
    initial_data = history.export_profile("ada")
    for clip in ("ben-phrase", "ada-other-phrase"):
        assert not any(decision.accepted for decision in collect_decisions("phrase", history, clip))
    assert history.export_profile("ada") == initial_data

    with monkeypatch.context() as patch:
        patch.setattr(type(model.get_mode_calibration("phrase", False)), "get_accept_threshold", lambda *_: 999.0)
        assert collect_decisions("phrase", history)[0].reason == Reason.WRONG_VOICE
    assert collect_decisions("phrase", history)[0].reason == Reason.REPLAY


def test_no_audio_is_checked_twice_or_ahead_of_the_stream():
    spans = []

    def read_samples(span):
        spans.append((span.start // 640, span.stop // 640))
        return np.zeros(span.stop - span.start, np.float32)

    check = ReplayCheck(ReplayHistory(), ["ada"], "phrase", read_samples)
    for first_step, end_step in [(10, 40), (11, 46), (41, 70)]:
        assert not check.check_utterance(Utterance(0, first_step, end_step, end_step + 2, True))
    assert spans == [(5, 43), (43, 73)]
