"""Schedules, the pause, the history and the meter, with corpus speech through PortAudio into the daemon process."""

import json
import os
import signal
import subprocess
import time
from datetime import UTC, datetime

import numpy as np

from edgeverify.audio.files import read_audio
from tests.daemon.daemon_process import wait_for_door_state
from tests.support.environment import EDGEVERIFY_COMMAND
from tests.support.polling import wait_until


def add_noise(speech, noise):
    """Return `speech` in `noise` of the same power, which starts 2 s earlier."""
    padded_speech = np.pad(speech, (32000, 8000))
    noise = noise[: len(padded_speech)]
    return padded_speech + noise * speech.std() / noise.std()


def test_guest_window_and_pause_apply_across_restart(
    start_daemon, loopback, door_directory, ada, bo, broker, shifted_clock, run_cli
):
    def set_clock(utc_time):
        shifted_clock.set_shift(datetime.fromisoformat(utc_time).replace(tzinfo=UTC).timestamp() - time.time())

    def say_passphrase(speaker, take_index):
        wait_for_door_state(door_directory, "listening")
        loopback.play_samples(speaker.read_passphrase(take_index))

    options = {
        "extra_config": f'[pause]\nline = "dry-run"\n{broker.config_text}pause_switch = true\n',
        "env": shifted_clock.env | {"TZ": "CET-1CEST,M3.5.0,M10.5.0/3"},
    }
    set_clock("2030-03-31 00:30")  # 01:30 on Sunday, half an hour before daylight-saving time
    daemon = start_daemon(loopback, **options)
    assert "only sat 22:00-03:00" in run_cli("enable", "bo", "--schedule", "sat 22:00-03:00").stdout
    say_passphrase(bo, 6)
    assert daemon.expect_event("opened", name="bo")["time"].startswith("2030-03-31T01:3")
    set_clock("2030-03-31 01:00:01")  # 03:00
    say_passphrase(bo, 7)
    assert daemon.expect_event("refused", name="bo", reason="outside-schedule")["time"].endswith("+02:00")

    assert "Paused" in run_cli("pause").stdout
    say_passphrase(ada, 6)
    daemon.expect_event("refused", name="ada", reason="paused")
    daemon.kill_process_group()
    assert daemon.pulse_count == 1

    daemon = start_daemon(loopback, **options)
    say_passphrase(ada, 7)
    daemon.expect_event("refused", name="ada", reason="paused")
    daemon.process.send_signal(signal.SIGUSR2)
    daemon.expect_event("paused", reason="request, input")
    assert "Still paused" in run_cli("resume").stdout
    subscriber = broker.create_subscriber()
    subscriber.publish("edgeverify/door/pause", "ON")
    wait_until(lambda: json.loads(run_cli("status", "--json").stdout)["paused_by"] == ["request", "input"])
    assert json.loads(wait_until(lambda: subscriber.get_payloads("edgeverify/door/state"))[-1])["paused"]
    subscriber.publish("edgeverify/door/pause", "OFF")
    daemon.process.send_signal(signal.SIGUSR2)
    daemon.expect_event("resumed")
    assert daemon.pulse_count == 0
    say_passphrase(ada, 8)
    daemon.expect_pulse_start()


def test_history_and_meter_explain_each_refusal(
    start_daemon, loopback, door_directory, ada, bo, impostor, shifted_clock, run_cli, tmp_path, corpus_directory
):
    def say_words(samples, state, event_type, **fields):
        wait_for_door_state(door_directory, state)
        loopback.play_samples(samples)
        daemon.expect_event(event_type, **fields)

    noisy_passphrase = add_noise(ada.read_passphrase(7), read_audio(corpus_directory / "dev/noise/coffee-shop.opus"))
    shifted_clock.set_shift(datetime(2030, 6, 1, 12).timestamp() - time.time())  # a Saturday
    run_cli("enable", "bo", "--schedule", "mon-fri 09:00-12:00")
    daemon = start_daemon(loopback, "challenge", prompts=("62583", "40719"), env=shifted_clock.env)
    meter_path = tmp_path / "meter.txt"
    meter_command = [*EDGEVERIFY_COMMAND, "meter", "--mode", "challenge"]
    with (
        meter_path.open("w") as meter_file,
        subprocess.Popen(meter_command, stdout=meter_file, env=os.environ | {"PYTHONUNBUFFERED": "1"}) as meter,
    ):
        try:
            wait_until(lambda: "Door listening" in meter_path.read_text())
            say_words(impostor.read_passphrase(), "listening", "refused", reason="wrong-voice")
            say_words(bo.read_passphrase(), "listening", "refused", name="bo", reason="outside-schedule")
            say_words(ada.read_passphrase(0), "listening", "refused", reason="replay")
            say_words(ada.read_passphrase(), "listening", "woken")
            say_words(ada.read_digits("90417"), "answering", "refused", reason="wrong-words")
            say_words(ada.read_digits("40719", 7), "answering", "opened")
            say_words(noisy_passphrase, "listening", "refused", reason="too-noisy")
            wait_until(lambda: "REFUSED too-noisy" in meter_path.read_text())
        finally:
            meter.terminate()

    live_history = run_cli("history", "--json").stdout
    assert daemon.terminate_process() == 0
    assert run_cli("history", "--json").stdout == live_history
    entries = json.loads(live_history)
    assert [(entry["reason"], entry["claimed"], entry["name"]) for entry in entries] == [
        ("wrong-voice", "ada", None),
        ("outside-schedule", "bo", None),
        ("replay", "ada", None),
        ("wrong-words", "ada", None),
        ("match", "ada", "ada"),
        ("too-noisy", "ada", None),
    ]
    assert len({entry["advice"] for entry in entries}) == len(entries)
    impostor_entry, *_, opened_entry, noisy_entry = entries
    assert impostor_entry["score"] < impostor_entry["threshold"] and opened_entry["score"] >= opened_entry["threshold"]
    assert noisy_entry["snr_db"] < 10 < opened_entry["snr_db"]

    meter_lines = meter_path.read_text().splitlines()
    verdicts = [line.split()[:2] for line in meter_lines if line.startswith(("OPENED", "REFUSED"))]
    assert [detail.rstrip(",") for _, detail in verdicts] == [entry["name"] or entry["reason"] for entry in entries]
    prompts = ["".join(filter(str.isdigit, line)) for line in meter_lines if line.startswith("Door answering")]
    assert prompts == ["62583", "40719"]
    assert not any("ACCEPT" in line for line in meter_lines) and any("LLR" in line for line in meter_lines)
