"""The controller and the access list, in process and faster than real time."""

import shutil
from concurrent.futures import Future
from datetime import date, datetime

import numpy as np
import pytest

from edgeverify import Decision, Reason, ReplayHistory, Verifier
from edgeverify.audio.files import read_audio
from edgeverify.audio.stream import Discontinuity
from edgeverify.daemon.access_list import AccessList
from edgeverify.daemon.controller import DoorCallbacks, DoorController
from edgeverify.demo.clips import get_clip_path, load_enrollment_takes
from edgeverify.door.lockout import Lockout
from edgeverify.door.machine import DoorPolicy, DoorStateMachine
from edgeverify.door.messages import AccessListChanged, ButtonPressed, RestrictionsChanged
from edgeverify.enrollment.enroll import enroll
from edgeverify.schema.events import select_final_decision
from edgeverify.schema.profiles import AccessLimits
from edgeverify.schema.requests import EnrollmentRequest
from edgeverify.schema.status import LockoutSnapshot
from edgeverify.service.local import LocalSpeakerService
from edgeverify.service.voiceprint_cache import VoiceprintCache
from edgeverify.storage.profiles import ProfileStore

EXPIRY_DATE = date(2030, 6, 1)  # a Saturday


def discard_argument(_):
    pass


class SimulatedDoor:
    """A passphrase door. The test sets `now` and `local_time`, and completes `playback`."""

    def __init__(self, model, state_directory):
        self.local_time = datetime(2030, 6, 1, 23, 59)
        self.pause_sources = ()
        self.now = 0.0
        self.pulse_end_times = []
        self.events = []
        self.playback = Future()
        self.service = LocalSpeakerService(state_directory, model, None)
        voiceprint_cache = VoiceprintCache(ProfileStore(state_directory), model)
        self.access_list = AccessList(voiceprint_cache, ("phrase",), lambda: self.local_time)
        policy = DoorPolicy("phrase", False, None, 0.02, 3.0)
        self.machine = DoorStateMachine(policy, Lockout(20, LockoutSnapshot(), 0), None)
        callbacks = DoorCallbacks(
            get_time=lambda: self.now,
            unlock=self.pulse_end_times.append,
            play_sound=lambda _: self.playback,
            save_lockout=discard_argument,
            publish_event=self.events.append,
            have_profiles_changed=self.access_list.is_stale,
            save_replay_history=self.access_list.replay_history.save_changes,
            read_restrictions=lambda: RestrictionsChanged(self.access_list.get_reject_reasons(), self.pause_sources),
        )
        self.controller = DoorController(self.machine, model, False, self.access_list.replay_history, callbacks)
        self.process_audio = self.controller.process_audio
        self.reload_profiles()

    def reload_profiles(self):
        self.access_list.reload_profiles(self.controller)

    @property
    def has_failures(self):
        return self.machine.lockout.create_snapshot(self.now) != LockoutSnapshot()


@pytest.fixture
def door(model, door_directory):
    return SimulatedDoor(model, door_directory)


def speak_in_blocks(door, speech):
    """Wait for the door to become idle, then feed `speech` in blocks of 40 ms."""
    for _ in range(2):
        door.now += 5
        door.process_audio(speech[:3200])
    for block in np.array_split(speech, len(speech) // 640):
        door.process_audio(block)


def list_results(door):
    return [(event.name, event.reason) for event in door.events if event.event in ("opened", "refused")]


def test_expiring_profile_requires_synchronized_clock_and_unexpired_date(door):
    door.service.set_profile_enabled("bo", True, AccessLimits(until=EXPIRY_DATE))
    door.reload_profiles()
    for local_time, expected_reasons in [
        (None, {"bo": "clock-not-set"}),
        (datetime(2030, 6, 1, 23, 59), {}),
        (datetime(2030, 6, 2), {"bo": "disabled"}),
    ]:
        door.local_time = local_time
        door.controller.update_restrictions()
        assert door.machine.restrictions.denial_reasons == expected_reasons


def test_window_end_and_pause_apply_before_next_poll(door, ada, bo):
    door.service.set_profile_enabled("bo", True, AccessLimits(schedule=("sat 23:00-24:00",)))
    door.reload_profiles()
    door.playback.set_result(None)
    assert door.machine.authorized_names == {"ada", "bo"}
    door.local_time = datetime(2030, 6, 2)
    speak_in_blocks(door, bo.read_passphrase())
    door.pause_sources = ("input",)
    speak_in_blocks(door, ada.read_passphrase())
    assert (list_results(door), door.pulse_end_times) == ([("bo", "outside-schedule"), ("ada", "paused")], [])


def test_disabled_guest_with_same_passphrase_locks_nobody_out(door, ada, impostor):
    takes = impostor.read_enrollment_takes()
    door.service.enroll_from_takes(EnrollmentRequest("guest"), takes[2:5], ["guest"] * 3)
    door.service.set_profile_enabled("guest", False)
    door.reload_profiles()
    door.playback.set_result(None)
    for take_index in (0, 1, 5, 6, 7, 8):
        speak_in_blocks(door, impostor.read_passphrase(take_index))
    assert (list_results(door), door.has_failures) == ([("guest", "disabled")] * 6, False)
    speak_in_blocks(door, ada.read_passphrase())
    assert list_results(door)[-1] == ("ada", "match")


def test_barred_profile_does_not_change_threshold_of_others(door, ada):
    door.playback.set_result(None)
    door.service.set_profile_enabled("bo", False)
    door.reload_profiles()
    speak_in_blocks(door, ada.read_passphrase(6))
    door.service.remove_profile("bo")
    door.reload_profiles()
    speak_in_blocks(door, ada.read_passphrase(7))
    first_threshold, second_threshold = (event.threshold for event in door.events if event.event == "opened")
    assert first_threshold == second_threshold


def test_profile_without_every_required_mode_is_barred(door):
    door.access_list = AccessList(door.access_list.voiceprint_cache, ("phrase", "free"), datetime.now)
    door.reload_profiles()
    assert door.machine.restrictions.denial_reasons == {"ada": "not-enrolled", "bo": "not-enrolled"}


def test_profile_removed_externally_is_refused_before_reload(door, ada, bo):
    door.service.remove_profile("ada")
    door.process_audio(ada.read_passphrase())
    assert door.pulse_end_times == []
    door.reload_profiles()
    door.process_audio(bo.read_passphrase())
    assert door.pulse_end_times == [3.0]


def test_discontinuity_aborts_attempt(door, ada):
    first_half, second_half = np.array_split(ada.read_passphrase(), 2)
    for block in (first_half, Discontinuity(), second_half, np.zeros(32000, np.float32)):
        door.process_audio(block)
    assert door.pulse_end_times == []
    door.process_audio(ada.read_passphrase(7))
    assert door.pulse_end_times == [3.0]


def test_audio_is_discarded_during_playback(door, ada):
    for now, take_index in [(0.0, 6), (10.0, 7), (20.0, 7)]:
        door.now = now
        door.process_audio(ada.read_passphrase(take_index))
    assert door.pulse_end_times == [3.0]
    door.playback.set_result(None)
    for block in np.array_split(ada.read_passphrase(7), 80):
        door.process_audio(block)
    assert door.pulse_end_times == [3.0, 23.0]


def test_controller_is_inactive_only_when_locked_and_without_speech(door, ada):
    inactive_flags = []
    for block in (np.zeros(16000, np.float32), *np.array_split(ada.read_passphrase(), 2)):
        door.process_audio(block)
        inactive_flags.append(door.controller.is_inactive)
    assert (inactive_flags, door.pulse_end_times) == ([True, False, False], [3.0])


def speak_at_free_door(model, voiceprint, speech, replay_history, false_accept_rate=None):
    """Return the reason of the decision, or None if there is none."""
    events = []
    pulse_end_times = []
    policy = DoorPolicy("free", True, false_accept_rate, 0.02, 3.0)
    machine = DoorStateMachine(policy, Lockout(20, LockoutSnapshot(), 0), None)
    callbacks = DoorCallbacks(
        lambda: 0.0, pulse_end_times.append, None, discard_argument, events.append, lambda: False, lambda: None
    )
    controller = DoorController(machine, model, False, replay_history, callbacks)
    controller.set_voiceprints([voiceprint])
    controller.handle_input(ButtonPressed())
    for block in np.array_split(speech, 20):
        controller.process_audio(block)
    assert bool(pulse_end_times) == (events[-1].reason == Reason.MATCH)
    return events[-1].reason


def test_free_mode_door_stores_speech_that_follows_its_accept(model, demo_voiceprints):
    history = ReplayHistory()
    speech = read_audio(get_clip_path("ada-enroll-free"))[:160000]
    assert speak_at_free_door(model, demo_voiceprints[0], speech, history) == Reason.MATCH
    assert speak_at_free_door(model, demo_voiceprints[0], speech, history) == Reason.REPLAY
    events = Verifier(model, demo_voiceprints[:1]).feed(speech)
    accept_index = round(select_final_decision(events).seconds * 16000)
    assert history.is_replay("ada", "free", speech[accept_index + 8000 : accept_index + 40000])


def test_passphrase_of_failed_round_is_stored(door, door_directory, model, ada):
    door.machine.policy = DoorPolicy("challenge", False, None, 0.02, 3.0)
    door.machine._generate_prompt = lambda: "62583"
    door.process_audio(ada.read_passphrase())
    assert door.machine.state == "prompting"
    restarted_door = SimulatedDoor(model, door_directory)
    restarted_door.process_audio(ada.read_passphrase())
    assert [(event.event, event.reason) for event in restarted_door.events] == [
        ("replay", "replay"),
        ("refused", "replay"),
    ]


@pytest.mark.parametrize(("mode", "is_stored"), [("challenge", False), ("phrase", True)])
def test_during_lockout_only_speech_that_would_unlock_is_stored(door, ada, mode, is_stored):
    door.machine.policy = DoorPolicy(mode, False, None, 0.02, 3.0)
    door.machine.lockout.record_failure(["ada"] * 20, door.now)
    door.process_audio(ada.read_passphrase())
    assert (door.events[-1].reason, door.pulse_end_times) == ("locked-out", [])
    assert door.access_list.replay_history.is_replay("ada", "phrase", ada.read_passphrase()) == is_stored


def test_unwritable_replay_history_keeps_door_locked(door, door_directory, ada):
    shutil.rmtree(door_directory / "replay")
    (door_directory / "replay").touch()
    door.process_audio(ada.read_passphrase())
    assert door.pulse_end_times == []
    assert "cannot store the replay history" in door.controller.faults["replay-storage"]


def test_corrupt_replay_history_is_a_fault_and_enrollment_takes_stay_refused(door, door_directory, ada):
    (door_directory / "replay/ada.history").write_bytes(b"")
    door.reload_profiles()
    assert "replay history of 'ada' was corrupt" in door.controller.faults["replay-history"]
    door.process_audio(ada.read_passphrase(0))
    assert (door.events[-1].reason, door.pulse_end_times) == ("replay", [])
    door.process_audio(ada.read_passphrase())
    assert door.pulse_end_times == [3.0]


def test_free_mode_door_and_verifier_agree_at_every_rate(model):
    voiceprint = enroll(model, "ada", load_enrollment_takes("ada"))
    speech = np.pad(read_audio(get_clip_path("ada-free"))[:28000], (0, 24000))

    def is_accepted_by_door(rate):
        return speak_at_free_door(model, voiceprint, speech, ReplayHistory(), rate) == Reason.MATCH

    def is_accepted_by_verifier(rate):
        events = Verifier(model, [voiceprint], false_accept_rate=rate).feed(speech)
        return any(event.accepted for event in events if isinstance(event, Decision))

    rates = [None, *np.geomspace(1e-6, 0.01, 17)]
    expected_outcomes = list(map(is_accepted_by_verifier, rates))
    assert set(expected_outcomes) == {False, True}
    assert list(map(is_accepted_by_door, rates)) == expected_outcomes


def test_non_speech_neither_unlocks_nor_modifies_profiles(door, door_directory, corpus_directory, ada):
    def read_stored_files():
        return {path: path.read_bytes() for path in door_directory.rglob("*.*")}

    initial_files = read_stored_files()
    times = np.arange(5 * 16000) / 16000
    mains_hum = sum(np.sin(2 * np.pi * 50 * harmonic * times) / harmonic for harmonic in range(1, 20))
    pitch_hz = 220 * 2 ** (np.random.default_rng(0).integers(0, 12, 20).repeat(4000) / 12)
    melody = sum(np.sin(2 * np.pi * pitch_hz * harmonic * times) / harmonic for harmonic in range(1, 6))
    enrollment_noise = np.concatenate([take.samples[-8000:] for take in ada.read_enrollment_takes()])
    for samples in (0 * mains_hum, 0.05 * mains_hum, 0.05 * melody, enrollment_noise, 100 * enrollment_noise):
        door.process_audio(samples.astype(np.float32))
    for path in sorted([*(corpus_directory / "dev/noise").iterdir(), *(corpus_directory / "dev/events").iterdir()]):
        door.process_audio(read_audio(path)[: 10 * 16000])
    assert (door.pulse_end_times, door.has_failures, read_stored_files()) == ([], False, initial_files)
    assert door.events == []
    door.process_audio(np.pad(ada.read_passphrase(), (48000, 0)))
    assert door.pulse_end_times == [3.0]
    changed_paths = [path for path, data in read_stored_files().items() if data != initial_files.get(path)]
    assert changed_paths == [door_directory / "replay/ada.history"]


def test_background_speech_records_no_failure_at_passphrase_rate(door, corpus_directory):
    door.machine.policy = DoorPolicy("challenge", False, None, 0.02, 3.0)
    door.machine.handle_input(AccessListChanged(door.machine.authorized_names), door.now)
    door.process_audio(np.zeros(160, np.float32))
    assert door.machine.verifier_config.false_accept_rate == 0.02
    for speaker_directory in sorted((corpus_directory / "dev/read").iterdir()):
        door.process_audio(read_audio(min(speaker_directory.iterdir()))[: 20 * 16000])
    assert (door.machine.state, door.has_failures, door.events) == ("listening", False, [])
