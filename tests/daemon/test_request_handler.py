"""Requests to a running daemon, through its control socket."""

import contextlib
import json
import signal
import socket
import subprocess

import msgspec
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from edgeverify.common import service_paths
from edgeverify.common.errors import EdgeVerifyError
from edgeverify.ipc import messages
from edgeverify.ipc.channel import Channel
from edgeverify.ipc.client import find_daemon, require_daemon
from edgeverify.schema.enrollment_events import TakePrompt
from edgeverify.schema.events import Decision, select_final_decision
from edgeverify.schema.requests import EnrollmentRequest, EnrollmentResult, VerificationRequest
from tests.daemon.daemon_process import NUMBA_LOGGING_ENV, wait_for_door_state
from tests.support.environment import EDGEVERIFY_COMMAND
from tests.support.polling import wait_until


def count_failures(state_directory):
    return sum(lockout.failures for lockout in require_daemon(state_directory).get_status().lockouts)


def test_microphone_enrollment_ends_with_trial_and_never_unlocks(start_daemon, loopback, state_directory, ada, run_cli):
    daemon = start_daemon(loopback, env=NUMBA_LOGGING_ENV)
    assert "nobody can open the door" in run_cli("status").stdout
    outcomes = []
    take_indices = iter(range(10))
    request = EnrollmentRequest("Zoë 李", phrase_take_count=3)
    for event in require_daemon(state_directory).enroll_from_microphone(request):
        if isinstance(event, TakePrompt):
            assert event.mode == "phrase"
            loopback.start_playback(ada.read_passphrase(next(take_indices)))
        elif isinstance(event, EnrollmentResult | Decision):
            outcomes.append(event)
    result, trial_decision = outcomes
    assert (result.profile.problem, trial_decision.name) == (None, "Zoë 李")
    assert (daemon.pulse_count, count_failures(state_directory)) == (0, 0)
    wait_for_door_state(state_directory, "listening")
    loopback.play_samples(ada.read_passphrase(next(take_indices)))
    daemon.expect_event("opened", name="Zoë 李")
    assert daemon.loaded_all_kernels_before_start


def test_list_reports_missing_mode_and_enroll_defaults_to_it(
    start_daemon, loopback, state_directory, ada, run_cli, tmp_path
):
    start_daemon(loopback, "challenge")
    files = [tmp_path / f"{index}.wav" for index in range(4)]
    for index, file in enumerate(files):
        soundfile.write(file, ada.read_passphrase(index), 16000)
    assert run_cli("enroll", "ada", "--mode", "phrase", *files[:3]).exit_code == 0
    assert "not enrolled in challenge mode" in run_cli("list").stdout
    assert json.loads(run_cli("verify", files[3], "--json").stdout)["name"] == "ada"
    for name, mode in [("ada", "challenge"), ("bo", "phrase")]:
        wait_for_door_state(state_directory, "listening")
        with contextlib.closing(
            require_daemon(state_directory).enroll_from_microphone(EnrollmentRequest(name))
        ) as events:
            assert next(events).mode == mode


def test_verify_suspends_door_and_monitoring_does_not(start_daemon, loopback, door_directory, ada, impostor):
    daemon = start_daemon(loopback)
    client = require_daemon(door_directory)
    for speaker, is_target in [(impostor, False), (ada, True)]:
        wait_for_door_state(door_directory, "listening")
        with contextlib.closing(client.verify_audio(VerificationRequest(max_seconds=15))) as events:
            assert next(events).mode == "phrase"
            with pytest.raises(EdgeVerifyError, match="another command has the microphone"):
                next(client.verify_audio(VerificationRequest("phrase")))
            loopback.start_playback(speaker.read_passphrase())
            assert select_final_decision(events, is_live=True).accepted == is_target
        loopback.wait_for_playback()
    assert (daemon.pulse_count, count_failures(door_directory)) == (0, 0)

    wait_for_door_state(door_directory, "listening")
    with contextlib.closing(client.verify_audio(VerificationRequest("phrase", is_monitoring=True))) as events:
        next(events)
        loopback.start_playback(ada.read_passphrase())
        assert select_final_decision(events, is_live=True).name == "ada"
    daemon.expect_event("opened", name="ada")


def test_explicit_mode_is_not_replaced_by_door_mode(start_daemon, loopback, door_directory, ada, run_cli, tmp_path):
    start_daemon(loopback)
    path = tmp_path / "passphrase.wav"
    soundfile.write(path, ada.read_passphrase(), 16000)
    assert run_cli("verify", path).exit_code == 0
    result = run_cli("verify", path, "--mode", "free")
    assert result.exit_code == 2
    assert "enrolled in free mode" in result.stderr


def test_stalled_or_killed_client_does_not_block_door(start_daemon, loopback, door_directory, ada):
    daemon = start_daemon(loopback)
    client = require_daemon(door_directory)
    for signal_number in (signal.SIGKILL, signal.SIGSTOP):
        with subprocess.Popen([*EDGEVERIFY_COMMAND, "verify"], stderr=subprocess.DEVNULL) as verify_process:
            wait_for_door_state(door_directory, "borrowed")
            verify_process.send_signal(signal_number)
            # The timeout is below the 15 s after which the request would end by itself.
            wait_until(lambda: client.get_status().state == "listening", timeout=10)
            verify_process.kill()
    with (
        socket.socket(socket.AF_UNIX) as idle_connection,
        contextlib.closing(client.verify_audio(VerificationRequest(is_monitoring=True))) as unread_events,
    ):
        idle_connection.connect(str(door_directory / "control.sock"))
        next(unread_events)
        loopback.play_samples(ada.read_passphrase())
        daemon.expect_pulse_start()


@pytest.mark.parametrize("change", ["remove", "disable"])
def test_profile_change_aborts_attempt_in_progress(start_daemon, loopback, door_directory, ada, run_cli, change):
    daemon = start_daemon(loopback, "challenge", prompts=["40719"])
    loopback.play_samples(ada.read_passphrase())
    prompt = daemon.expect_event("challenged")["prompt"]
    wait_for_door_state(door_directory, "answering")
    assert "someone is at the door" in run_cli("verify").stderr
    loopback.start_playback(ada.read_digits(prompt))
    assert run_cli(change, "ada").exit_code == 0
    loopback.wait_for_playback()
    daemon.expect_event("refused", name="ada", reason="profiles-changed")
    assert [lockout.name for lockout in require_daemon(door_directory).get_status().lockouts] == ["bo"]
    assert daemon.pulse_count == 0


def test_installed_service_disables_fallback_to_private_store(tmp_path, monkeypatch, run_cli):
    monkeypatch.setattr(service_paths, "SERVICE_RUNTIME_DIRECTORY", tmp_path)
    assert find_daemon(tmp_path / "elsewhere") is None
    with pytest.raises(EdgeVerifyError, match="service is not running"):
        find_daemon(None)
    monkeypatch.delenv("EDGEVERIFY_STATE")
    assert "service is not running" in run_cli("list").stderr
    assert str(tmp_path) in run_cli("relock").stdout


def send_raw_bytes(state_directory, data):
    """Send `data` without framing or validation, and return all replies."""
    replies = []
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(60)
        connection.connect(str(state_directory / "control.sock"))
        connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)
        while not replies or not isinstance(replies[-1], messages.Success | messages.Failure):
            replies.append(Channel(connection).receive_message(messages.Reply))
    return replies


def add_length_prefix(body):
    return len(body).to_bytes(4, "big") + body


name_strategy = st.sampled_from(["ada", "nobody", "../ada", ""]) | st.text()
mode_strategy = st.sampled_from(["free", "phrase", "challenge"])
enrollment_strategy = st.builds(
    EnrollmentRequest, name_strategy, st.tuples(mode_strategy), st.sampled_from(["refuse", "add"])
)
verification_strategy = st.builds(
    VerificationRequest,
    st.none() | mode_strategy,
    st.none() | name_strategy,
    st.none() | st.text("0123456789x٣", max_size=6),
    st.floats(),
    st.booleans(),
)
take_strategy = st.builds(
    messages.SerializedTake, st.binary(), mode_strategy, st.none() | st.integers(-2, 12), st.text()
)
request_strategy = st.one_of(
    st.builds(messages.ClearLockout, st.none() | name_strategy),
    st.builds(messages.RemoveProfile, name_strategy.filter(lambda name: name != "ada")),
    st.builds(messages.SetProfileEnabled, name_strategy, st.just(True), st.none()),
    st.builds(messages.EnrollFromTakes, enrollment_strategy, st.lists(take_strategy, max_size=4)),
    st.builds(messages.VerifyAudio, verification_strategy, st.just(True)),
).map(msgspec.msgpack.encode)


@st.composite
def draw_mutated_request(draw):
    body = bytearray(draw(request_strategy))
    for index in draw(st.lists(st.integers(0, len(body) - 1), max_size=1)):
        body[index] = draw(st.integers(0, 255))
    audio_block = messages.AudioBlock(draw(st.none() | st.binary()))
    return add_length_prefix(body) + add_length_prefix(msgspec.msgpack.encode(audio_block))


def test_malformed_request_gets_printable_reply_and_changes_nothing(start_daemon, loopback, door_directory):
    daemon = start_daemon(loopback)
    initial_profiles = require_daemon(door_directory).list_profiles()

    @settings(max_examples=300)
    @given(draw_mutated_request() | draw_mutated_request() | st.binary().map(add_length_prefix) | st.binary())
    def check_reply(data):
        last_reply = send_raw_bytes(door_directory, data)[-1]
        assert isinstance(last_reply, messages.Success) or (
            last_reply.message.isprintable() and "see its log" not in last_reply.message
        )

    check_reply()
    unlock_request = add_length_prefix(msgspec.msgpack.encode({"type": "Unlock"}))
    assert "cannot use that request" in send_raw_bytes(door_directory, unlock_request)[0].message
    assert require_daemon(door_directory).list_profiles() == initial_profiles
    assert (daemon.pulse_count, daemon.stderr_path.read_text()) == (0, "")
