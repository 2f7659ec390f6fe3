"""End-to-end tests: corpus speech through PortAudio into the daemon process."""

import json
import os
import signal
import socket
import stat

import pytest

from tests.daemon.daemon_process import NUMBA_LOGGING_ENV, wait_for_door_state
from tests.support.polling import wait_until
from tests.support.processes import suspend_process


def answer_challenge(daemon, loopback, state_directory, speaker):
    prompt = daemon.expect_event("challenged")["prompt"]
    wait_for_door_state(state_directory, "answering")
    loopback.play_samples(speaker.read_digits(prompt))
    return prompt


def test_passphrase_unlocks_for_target_but_not_impostor(
    start_daemon, loopback, door_directory, ada, bo, impostor, run_cli
):
    daemon = start_daemon(loopback, unlock_seconds=1, extra_config='[led]\nline = "dry-run"\n')
    loopback.play_samples(impostor.read_passphrase())
    daemon.expect_event("refused", name="ada", reason="wrong-voice")
    loopback.play_samples(ada.read_words(["cancel", "rotate", "receive"]))
    assert daemon.pulse_count == 0
    loopback.play_samples(ada.read_passphrase())
    pulse_start_time = daemon.expect_pulse_start()
    assert daemon.expect_pulse_end() - pulse_start_time == pytest.approx(1, abs=0.6)
    assert daemon.find_events("opened", name="ada", reason="match")[0]["score"] > 0
    assert daemon.find_events("dry-run", output="led", active=True)
    lockouts = json.loads(run_cli("status", "--json").stdout)["people"]
    assert [(lockout["name"], lockout["failures"]) for lockout in lockouts] == [("ada", 1), ("bo", 0)]
    assert (daemon.terminate_process(), daemon.pulse_count, daemon.is_unlocked) == (0, 1, False)


def test_take_opens_door_once_and_its_replay_is_refused_after_restart(start_daemon, loopback, door_directory, ada):
    daemon = start_daemon(loopback)
    loopback.play_samples(ada.read_passphrase())
    daemon.expect_event("opened", name="ada")

    def expect_replay(take_index):
        wait_for_door_state(door_directory, "listening")
        loopback.play_samples(ada.read_passphrase(take_index))
        daemon.expect_event("replay", name="ada")
        daemon.expect_event("refused", name="ada", reason="replay")

    expect_replay(6)
    assert (daemon.terminate_process(), daemon.pulse_count) == (0, 1)
    daemon = start_daemon(loopback)
    expect_replay(6)
    expect_replay(0)  # an enrollment take
    assert daemon.pulse_count == 0
    loopback.play_samples(ada.read_passphrase(7))
    daemon.expect_pulse_start()
    assert len(json.loads((door_directory / "lockout.json").read_text())["failures"]["ada"]) == 3


def test_challenge_requires_prompted_digits_from_target(start_daemon, loopback, door_directory, ada, impostor):
    prompts = ("62583", "40719")
    daemon = start_daemon(loopback, "challenge", env=NUMBA_LOGGING_ENV, prompts=prompts)
    loopback.play_samples(ada.read_passphrase())
    daemon.expect_event("woken", name="ada")
    first_prompt = answer_challenge(daemon, loopback, door_directory, impostor)
    daemon.expect_event("refused", name="ada")
    assert daemon.pulse_count == 0
    assert len(json.loads((door_directory / "lockout.json").read_text())["failures"]["ada"]) >= 1
    second_prompt = answer_challenge(daemon, loopback, door_directory, ada)
    # The spoken prompt reached the microphone first. Without the echo gate, this answer would be rejected.
    daemon.expect_event("opened", name="ada")
    wait_until(lambda: daemon.pulse_count == 1)
    assert (first_prompt, second_prompt) == prompts
    assert daemon.loaded_all_kernels_before_start


def test_button_door_ignores_speech_until_pressed(start_daemon, loopback, door_directory, bo):
    daemon = start_daemon(loopback, extra_config='[button]\nline = "dry-run"\n')
    loopback.play_samples(bo.read_passphrase())
    daemon.process.send_signal(signal.SIGUSR1)
    daemon.expect_event("challenged")
    wait_for_door_state(door_directory, "answering")
    assert daemon.pulse_count == 0
    loopback.play_samples(bo.read_passphrase(7))
    daemon.expect_event("opened", name="bo")


def test_48_khz_stereo_card_connected_late_and_disconnected_during_pulse(start_daemon, usb_card, door_directory, ada):
    usb_card.disconnect_device()
    daemon = start_daemon(usb_card, wait_for_start=False)
    assert (daemon.wait_for_exit(), daemon.is_unlocked) == (2, False)
    assert "microphone" in daemon.find_events("fault")[0]["reason"]

    usb_card.connect_device()
    daemon = start_daemon(usb_card, unlock_seconds=10)
    usb_card.enqueue_noise(1)
    usb_card.enqueue_samples(ada.read_passphrase())
    daemon.expect_pulse_start()
    usb_card.disconnect_device()
    daemon.expect_pulse_end()
    assert "no audio for 2 s" in daemon.expect_event("fault")["reason"]
    assert (daemon.wait_for_exit(), daemon.is_unlocked) == (2, False)

    usb_card.connect_device()
    daemon = start_daemon(usb_card)
    usb_card.enqueue_noise(1)
    usb_card.enqueue_samples(ada.read_passphrase(7))
    daemon.expect_pulse_start()


def test_systemd_gets_ready_then_pings_only_while_audio_arrives(start_daemon, loopback, door_directory, tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify_socket:
        name = f"edgeverify-test-{os.getpid()}"
        notify_socket.bind(f"\0{name}")
        notify_socket.settimeout(30)
        daemon = start_daemon(loopback, env={"NOTIFY_SOCKET": f"@{name}", "WATCHDOG_USEC": "400000"})
        assert [notify_socket.recv(99) for _ in range(4)] == [b"READY=1"] + [b"WATCHDOG=1"] * 3
        suspend_process(loopback.virtual_microphone.server)  # closing a stream now blocks indefinitely
        assert "no audio" in daemon.expect_event("fault")["reason"]
        assert (daemon.wait_for_exit(), daemon.is_unlocked) == (2, False)
        notify_socket.setblocking(False)
        ping_count = 0
        with pytest.raises(BlockingIOError):
            while notify_socket.recv(99):
                ping_count += 1
        assert ping_count < 8  # pings during the 2 s without audio would number 10
    loopback.virtual_microphone.server.send_signal(signal.SIGCONT)
    start_daemon(loopback)


def test_idle_daemon_writes_nothing_restricts_socket_and_excludes_second_daemon(
    start_daemon, loopback, door_directory, ada, run_cli
):
    daemon = start_daemon(loopback)

    def read_modification_times():
        return {path: path.stat().st_mtime_ns for path in door_directory.rglob("*")}

    initial_times = read_modification_times()
    initial_event_count = len(daemon.events)
    loopback.play_samples(ada.read_words(["cancel", "rotate", "receive"]))
    assert "listening" in run_cli("status").stdout
    assert (read_modification_times(), len(daemon.events)) == (initial_times, initial_event_count)
    assert stat.S_IMODE((door_directory / "control.sock").stat().st_mode) == 0o660

    second_daemon = start_daemon(loopback, wait_for_start=False)
    assert (second_daemon.wait_for_exit(), second_daemon.events) == (2, [])
    assert "already running" in second_daemon.stderr_path.read_text()
