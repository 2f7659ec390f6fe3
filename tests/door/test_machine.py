import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from edgeverify.common.constants import DAY_SECONDS
from edgeverify.door.lockout import Lockout
from edgeverify.door.machine import DoorPolicy, DoorStateMachine
from edgeverify.door.messages import (
    AccessListChanged,
    ActionFailed,
    ButtonPressed,
    DoorEvent,
    LockoutCleared,
    MicrophoneLeased,
    PlaybackFinished,
    PlaySound,
    RestrictionsChanged,
    SaveLockout,
    Tick,
    Unlock,
    VerifierConfig,
)
from edgeverify.schema.events import NO_SCORE, Decision, Reason
from edgeverify.schema.status import LockoutSnapshot

ADA_ONLY = frozenset({"ada"})
ALL_NAMES = frozenset({"ada", "bo"})


def create_door(mode="challenge", has_button=False, failure_count=0):
    prompts = ("".join(digits) for digits in itertools.permutations("0123456789", 5))
    lockout = Lockout(20, LockoutSnapshot({"ada": [DAY_SECONDS] * failure_count}), 0)
    door = DoorStateMachine(DoorPolicy(mode, has_button, 0.001, 0.1, 3.0), lockout, lambda: next(prompts))
    door.handle_input(AccessListChanged(ALL_NAMES), 0)
    return door


def create_accept(name="ada"):
    return Decision("accept", Reason.MATCH, 0, name, name, score=9.0, llr=0.5, speech_seconds=2.0)


def create_reject(reason, candidate="ada", speech_seconds=2.0):
    return Decision("reject", reason, 0, None, candidate, speech_seconds=speech_seconds)


def filter_actions(action_type, actions):
    return [action for action in actions if isinstance(action, action_type)]


def count_failures(door, now=1):
    return door.lockout.count_failures("ada", now), door.lockout.count_failures("bo", now)


def advance_to_answering(door):
    door.handle_input(ButtonPressed() if door.policy.has_button else create_accept(), 1)
    door.handle_input(PlaybackFinished(), 4)
    return door


def test_default_policy_from_passphrase_to_cool_down():
    door = create_door()
    assert door.verifier_config == VerifierConfig("phrase", ALL_NAMES, 0.1)
    assert door.handle_input(create_accept(), 1) == [
        DoorEvent("woken", "ada", "match", 9.0, 0.5, 2.0),
        SaveLockout(),
        DoorEvent("challenged", "ada", prompt="01234"),
        PlaySound("ready", "01234"),
    ]
    assert (door.verifier_config, count_failures(door)) == (None, (1, 0))
    assert door.handle_input(PlaybackFinished(), 4) == []
    assert door.verifier_config == VerifierConfig("challenge", ADA_ONLY, 0.001, "01234")
    assert door.handle_input(create_accept(), 7) == [
        SaveLockout(),
        Unlock(10),
        DoorEvent("opened", "ada", "match", 9, 0.5, 2),
        PlaySound("opened"),
    ]
    assert count_failures(door) == (0, 0)
    states = [(door.handle_input(Tick(), now), door.state)[1] for now in (9.9, 10, 11.9, 12)]
    assert states == ["open", "cooling-down", "cooling-down", "listening"]


@pytest.mark.parametrize("reason", [Reason.WRONG_WORDS, Reason.WRONG_VOICE, Reason.EXTRA_DIGITS, Reason.TOO_NOISY])
def test_three_challenges_record_failures_and_play_same_tone_for_any_reason(reason):
    door = advance_to_answering(create_door())
    sounds = []
    for now in (5, 10, 15):
        actions = door.handle_input(create_reject(reason), now)
        assert (actions[0].event, actions[0].reason) == ("refused", reason)
        sounds += filter_actions(PlaySound, actions)
        door.handle_input(PlaybackFinished(), now + 3)
    assert sounds == [PlaySound("refused", "01235"), PlaySound("refused", "01236"), PlaySound("refused")]
    assert count_failures(door) == (3, 0)


@pytest.mark.parametrize("reason", [Reason.WRONG_VOICE, Reason.WRONG_WORDS, Reason.REPLAY])
def test_only_wrong_voice_scores_carry_over_within_a_round_for_one_name(reason):
    def reject_answer(door, reason, score):
        door.handle_input(Decision("reject", reason, 0, None, "ada", score, speech_seconds=2.0), 5)
        door.handle_input(PlaybackFinished(), 5)

    door = advance_to_answering(create_door())
    reject_answer(door, Reason.WRONG_VOICE, 3.0)
    reject_answer(door, reason, 4.0)
    assert door.verifier_config.previous_scores == (3.0, 4.0 if reason is Reason.WRONG_VOICE else NO_SCORE)
    reject_answer(door, reason, 5.0)
    for event in (Tick(), create_accept(), PlaybackFinished()):
        door.handle_input(event, 8)
    assert (door.state, door.verifier_config.previous_scores) == ("answering", ())

    door = advance_to_answering(create_door(has_button=True))
    reject_answer(door, reason, 3.0)
    assert (door.verifier_config.names, door.verifier_config.previous_scores) == (ALL_NAMES, ())


def test_unanswered_challenge_records_one_failure():
    door = advance_to_answering(create_door())
    assert filter_actions(PlaySound, door.handle_input(create_reject(Reason.EXPIRED, None, 0), 14)) == [
        PlaySound("refused")
    ]
    assert count_failures(door) == (1, 0)


def test_success_does_not_clear_earlier_failures():
    door = advance_to_answering(create_door(failure_count=4))
    assert filter_actions(Unlock, door.handle_input(create_accept(), 5))
    assert count_failures(door) == (4, 0)


def test_late_answer_or_other_speaker_does_not_unlock():
    assert not filter_actions(Unlock, advance_to_answering(create_door()).handle_input(create_accept(), 17))
    assert not filter_actions(Unlock, advance_to_answering(create_door()).handle_input(create_accept("bo"), 5))


@pytest.mark.parametrize("mode", ["challenge", "phrase"])
def test_passphrase_with_text_match_records_failure_and_plays_no_sound(mode):
    door = create_door(mode)
    for reason in set(Reason) - {Reason.MATCH, Reason.WRONG_VOICE, Reason.REPLAY}:
        assert door.handle_input(create_reject(reason), 1) == []
    assert door.handle_input(create_reject(Reason.WRONG_VOICE), 1) == [
        DoorEvent("refused", "ada", "wrong-voice", None, 0, 2),
        SaveLockout(),
    ]
    assert count_failures(door) == (1, 0)


@pytest.mark.parametrize("is_answering", [False, True])
@pytest.mark.parametrize("failure_count", [0, 5, 19])
@pytest.mark.parametrize(
    ("mode", "has_button"), [("challenge", False), ("challenge", True), ("phrase", True), ("free", True)]
)
def test_replay_raises_event_and_is_otherwise_handled_like_wrong_voice(mode, has_button, failure_count, is_answering):
    outcomes = []
    for reason in (Reason.REPLAY, Reason.WRONG_VOICE):
        door = create_door(mode, has_button, failure_count)
        if is_answering or has_button:
            advance_to_answering(door)
        actions = door.handle_input(create_reject(reason), 5)
        replay_events = [event for event in filter_actions(DoorEvent, actions) if event.event == "replay"]
        assert replay_events == [DoorEvent("replay", "ada", "replay", None, 0, 2)] * (reason is Reason.REPLAY)
        assert not filter_actions(Unlock, actions)
        outcomes.append((filter_actions(PlaySound, actions), count_failures(door, 5), door.state))
    assert outcomes[0] == outcomes[1]


def test_replayed_passphrases_cause_lockout():
    door = create_door("phrase")
    for now in range(6):
        door.handle_input(create_reject(Reason.REPLAY), now)
    assert (count_failures(door, 6), door.locked_out_names) == ((6, 0), ADA_ONLY)


def test_phrase_mode_uses_unlock_false_accept_rate():
    door = create_door("phrase")
    assert door.verifier_config == VerifierConfig("phrase", ALL_NAMES, 0.001)
    assert filter_actions(Unlock, door.handle_input(create_accept(), 1)) == [Unlock(4)]


def test_lockout_is_announced_affects_one_profile_and_expires():
    door = advance_to_answering(create_door(failure_count=5))
    actions = door.handle_input(create_reject(Reason.EXPIRED, None, 0), 5)
    assert filter_actions(PlaySound, actions) == [PlaySound("locked-out")]
    assert DoorEvent("locked-out", "ada", wait_seconds=11) in actions
    door.handle_input(Tick(), 8)
    for now, decision in [(9, create_accept()), (12, create_reject(Reason.WRONG_VOICE))]:
        door.handle_input(Tick(), now)
        assert door.handle_input(decision, now) == [DoorEvent("refused", "ada", "locked-out"), PlaySound("locked-out")]
    assert door.handle_input(Tick(), 16) == [DoorEvent("lockout-ended", "ada"), SaveLockout()]

    door = create_door(failure_count=20)
    assert filter_actions(PlaySound, door.handle_input(create_accept("bo"), 1)) == [PlaySound("ready", "01234")]


@pytest.mark.parametrize(("failure_count", "expected_challenge_count"), [(5, 3), (17, 3), (18, 2), (19, 1)])
def test_backoff_applies_after_round_but_daily_limit_ends_round(failure_count, expected_challenge_count):
    door = create_door(failure_count=failure_count)
    now = 4000  # past the maximum backoff
    sounds = []
    door.handle_input(create_accept(), now)
    while door.state == "prompting":
        door.handle_input(PlaybackFinished(), now := now + 3)
        sounds += filter_actions(PlaySound, door.handle_input(create_reject(Reason.WRONG_VOICE), now := now + 3))
    assert (len(sounds), sounds[-1]) == (expected_challenge_count, PlaySound("locked-out"))
    assert count_failures(door, now) == (failure_count + expected_challenge_count, 0)


def test_clearing_lockout_ends_lockout_and_attempt():
    door = create_door(failure_count=20)
    assert DoorEvent("lockout-ended", "ada") in door.handle_input(LockoutCleared("ada"), 1)
    advance_to_answering(door).handle_input(LockoutCleared(), 5)
    assert not filter_actions(Unlock, door.handle_input(create_accept(), 6))
    assert count_failures(door) == (0, 0)


@pytest.mark.parametrize("mode", ["challenge", "phrase", "free"])
def test_verification_is_suspended_until_button_press(mode):
    door = create_door(mode, has_button=True)
    assert (door.verifier_config, door.handle_input(create_accept(), 0.5)) == (None, [])
    advance_to_answering(door)
    assert (door.verifier_config.mode, door.verifier_config.names, door.verifier_config.false_accept_rate) == (
        mode,
        ALL_NAMES,
        0.001,
    )
    assert filter_actions(Unlock, door.handle_input(create_accept("bo"), 5))
    assert count_failures(door) == (0, 0)


@pytest.mark.parametrize(
    ("answer", "expected_counts"),
    [
        (create_reject(Reason.UNKNOWN_VOICE, "bo"), (0, 1)),
        (create_reject(Reason.REPLAY, "bo"), (0, 1)),
        (create_reject(Reason.TOO_SHORT), (1, 1)),
        (create_reject(Reason.TOO_NOISY), (0, 0)),
    ],
)
def test_failures_recorded_after_button_press(answer, expected_counts):
    door = advance_to_answering(create_door("free", has_button=True))
    assert PlaySound("refused") in door.handle_input(answer, 5)
    assert count_failures(door) == expected_counts


def test_button_press_excludes_locked_out_profiles():
    assert advance_to_answering(create_door(has_button=True, failure_count=20)).verifier_config.names == {"bo"}


def test_removed_profile_cannot_complete_attempt():
    door = advance_to_answering(create_door())
    assert DoorEvent("refused", "ada", "profiles-changed") in door.handle_input(AccessListChanged(frozenset({"bo"})), 5)
    assert door.handle_input(create_accept(), 5.1) == []
    assert door.handle_input(create_accept(), 20) == door.handle_input(create_accept(), 21) == []


@pytest.mark.parametrize("fault", [ActionFailed(), PlaybackFinished(succeeded=False)])
def test_save_or_playback_failure_aborts_challenge_and_reverts_failure(fault):
    door = create_door()
    door.handle_input(create_accept(), 1)
    assert DoorEvent("refused", "ada", "fault") in door.handle_input(fault, 1)
    door.handle_input(PlaybackFinished(), 2)
    assert (door.verifier_config, count_failures(door)) == (None, (0, 0))


def test_lease_suspends_verification_and_is_refused_during_attempt():
    door = create_door("phrase")
    door.handle_input(MicrophoneLeased(60), 1)
    assert (
        door.verifier_config,
        door.handle_input(create_accept(), 2),
        door.handle_input(create_reject(Reason.WRONG_VOICE), 3),
    ) == (None, [], [])
    door = advance_to_answering(create_door())
    door.handle_input(MicrophoneLeased(60), 5)
    assert door.state == "answering"


DOOR_VARIANTS = [("challenge", False), ("challenge", True), ("phrase", False), ("phrase", True), ("free", True)]


@pytest.mark.parametrize(("mode", "has_button"), DOOR_VARIANTS)
def test_barred_speaker_is_refused_by_name_without_any_failure(mode, has_button):
    door = create_door(mode, has_button)
    door.handle_input(RestrictionsChanged({"bo": "disabled"}), 0)
    if has_button:
        advance_to_answering(door)
    assert (door.verifier_config.names, door.verifier_config.barred_names) == (ALL_NAMES, {"bo"})
    actions = door.handle_input(create_accept("bo"), 5)
    is_verified = has_button or mode == "phrase"  # a passphrase before a challenge has a lenient threshold
    assert actions[:2] == [
        DoorEvent("refused", "bo", "disabled", 9, 0.5, 2, verified=is_verified),
        PlaySound("refused"),
    ]
    assert (filter_actions(Unlock, actions), count_failures(door, 5), door.state) == ([], (0, 0), "cooling-down")


def test_barred_profile_does_not_absorb_failures_against_shared_passphrase():
    door = create_door("phrase")
    door.handle_input(RestrictionsChanged({"bo": "disabled"}), 0)
    door.handle_input(replace(create_reject(Reason.WRONG_VOICE, "bo"), text_matches=("bo",)), 1)
    assert count_failures(door) == (0, 1)
    door.lockout.record_failure(["bo"] * 20, 1)
    door.handle_input(replace(create_reject(Reason.WRONG_VOICE, "bo"), text_matches=("bo", "ada")), 1)
    assert count_failures(door)[0] == 1


def test_barred_profile_gives_impostor_no_extra_attempt_at_button_door():
    door = create_door("free", has_button=True)
    door.handle_input(RestrictionsChanged({"bo": "disabled"}), 0)
    advance_to_answering(door).handle_input(create_reject(Reason.UNKNOWN_VOICE, "bo"), 5)
    assert count_failures(door, 5) == (1, 1)


def test_window_end_refuses_its_profile_and_aborts_no_other_attempt():
    for barred_name, expected_event in [("ada", ("refused", "outside-schedule")), ("bo", ("opened", "match"))]:
        door = advance_to_answering(create_door())
        assert door.handle_input(RestrictionsChanged({barred_name: "outside-schedule"}), 5) == []
        (event,) = filter_actions(DoorEvent, door.handle_input(create_accept(), 6))
        assert ((event.event, event.reason), count_failures(door, 6)) == (expected_event, (0, 0))


def test_barred_profile_changes_neither_lockout_message_nor_score_sum_at_button_door():
    door = create_door(has_button=True, failure_count=20)
    door.handle_input(RestrictionsChanged({"bo": "disabled"}), 0)
    assert door.handle_input(ButtonPressed(), 1)[0] == DoorEvent("refused", "ada", "locked-out")

    door = create_door(has_button=True)
    door.handle_input(RestrictionsChanged({"bo": "disabled"}), 0)
    advance_to_answering(door).handle_input(replace(create_reject(Reason.WRONG_VOICE), score=3.0), 5)
    door.handle_input(PlaybackFinished(), 5)
    assert (door.verifier_config.names, door.verifier_config.previous_scores) == (ADA_ONLY, (3.0,))


@pytest.mark.parametrize(("mode", "has_button"), DOOR_VARIANTS)
def test_paused_door_refuses_without_failure_until_every_source_ends(mode, has_button):
    door = create_door(mode, has_button)
    for now, sources in [(0, ("request", "input")), (10, ("input",))]:
        assert door.handle_input(RestrictionsChanged({}, sources), now) == [
            DoorEvent("paused", reason=", ".join(sources))
        ]
        event, sound = door.handle_input(ButtonPressed() if has_button else create_accept(), now)
        assert (event.event, event.reason, sound) == ("refused", "paused", PlaySound("refused"))
    assert count_failures(door) == (0, 0)
    assert door.handle_input(RestrictionsChanged(), 20) == [DoorEvent("resumed")]
    door.handle_input(ButtonPressed() if has_button else create_accept(), 21)
    assert door.state in ("prompting", "open")


def test_pause_aborts_attempt():
    door = advance_to_answering(create_door())
    assert DoorEvent("refused", "ada", "paused") in door.handle_input(RestrictionsChanged({}, ("request",)), 5)
    assert door.handle_input(create_accept(), 5) == []


def test_passphrase_masked_by_noise_is_reported_without_failure_or_sound():
    door = create_door()
    decision = replace(create_reject(Reason.WRONG_WORDS), is_masked_by_noise=True, snr_db=4.0)
    assert door.handle_input(decision, 1) == [DoorEvent("refused", "ada", "too-noisy", None, 0, 2, snr_db=4)]
    assert (count_failures(door), door.state) == ((0, 0), "listening")


def test_failed_unlock_is_refused_by_name():
    door = create_door("phrase")
    door.handle_input(create_accept(), 1)
    assert door.handle_input(ActionFailed(), 1) == [DoorEvent("refused", "ada", "fault"), PlaySound("refused")]


def test_idle_door_emits_no_actions():
    door = create_door(failure_count=2)
    assert not any(door.handle_input(Tick(), now) for now in range(0, int(DAY_SECONDS), 60))


name_strategy = st.sampled_from(["ada", "bo", "impostor"])
input_strategy = st.one_of(
    st.builds(create_accept, name_strategy),
    st.builds(create_reject, st.sampled_from(Reason), name_strategy | st.none(), st.sampled_from([0.0, 2.0])),
    st.sampled_from(
        [
            create_accept(),
            PlaybackFinished(),
            PlaybackFinished(),
            ButtonPressed(),
            Tick(),
            PlaybackFinished(False),
            ActionFailed(),
            LockoutCleared("ada"),
        ]
    ),
    st.sampled_from(
        [
            AccessListChanged(ALL_NAMES),
            AccessListChanged(ADA_ONLY),
            AccessListChanged(frozenset()),
            RestrictionsChanged(),
            RestrictionsChanged({"ada": "disabled"}),
            RestrictionsChanged(pause_sources=("input",)),
            MicrophoneLeased(0),
            MicrophoneLeased(30),
        ]
    ),
)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    st.sampled_from(DOOR_VARIANTS),
    st.integers(0, 8),
    st.lists(st.tuples(input_strategy, st.sampled_from([0.0, 0.5, 3.0, 30.0])), min_size=10, max_size=60),
)
def test_only_accept_at_unlock_rate_unlocks_and_every_state_times_out(door_variant, failure_count, steps):
    door = create_door(*door_variant, failure_count=failure_count)
    now = 0.0
    for event, seconds in steps:
        now += seconds
        verifier_config = door.verifier_config
        actions = door.handle_input(event, now)
        for unlock in filter_actions(Unlock, actions):
            assert event.accepted and event.name in verifier_config.names & door.authorized_names
            assert not door.is_paused
            assert (verifier_config.mode, verifier_config.false_accept_rate, unlock.until) == (
                door_variant[0],
                0.001,
                now + 3,
            )
            assert actions[0] == SaveLockout()
        for sound in filter_actions(PlaySound, actions):
            assert not sound.prompt or SaveLockout() in actions[: actions.index(sound)]
    door.handle_input(Tick(), now + 30)
    door.handle_input(Tick(), now + 60)
    assert door.is_idle
