"""Fault injection: each fault leaves the door locked, and the daemon recovers afterward."""

import contextlib
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import time

import pytest

from edgeverify.common.constants import DAY_SECONDS
from edgeverify.common.errors import EdgeVerifyError
from edgeverify.ipc.client import find_daemon, require_daemon
from edgeverify.schema.status import LockoutSnapshot
from edgeverify.storage.lockout_file import load_lockout_snapshot, save_lockout_snapshot
from tests.daemon.daemon_process import wait_for_door_state
from tests.support.environment import EDGEVERIFY_COMMAND, REPOSITORY_ROOT
from tests.support.polling import wait_until
from tests.support.processes import suspend_process


def expect_unlock(speaker, daemon, loopback, state_directory, take_index=6):
    """Play the passphrase of `speaker` and return the pulse start time. Playback may still be in progress."""
    wait_for_door_state(state_directory, "listening")
    loopback.start_playback(speaker.read_passphrase(take_index))
    return daemon.expect_pulse_start()


def test_sigkill_during_pulse(start_daemon, loopback, door_directory, ada):
    daemon = start_daemon(loopback, unlock_seconds=10)
    pulse_start_time = expect_unlock(ada, daemon, loopback, door_directory)
    daemon.process.kill()
    assert daemon.expect_pulse_end() - pulse_start_time < 8

    daemon = start_daemon(loopback, unlock_seconds=10)
    expect_unlock(ada, daemon, loopback, door_directory, take_index=7)
    daemon.config_path.write_text("[lock\n")
    suspend_process(daemon.process)
    os.kill(daemon.pulse_timer_pid, signal.SIGKILL)  # no process remains that could end the pulse
    daemon.kill_process_group()
    assert daemon.is_unlocked
    relock = subprocess.run([*EDGEVERIFY_COMMAND, "relock"], capture_output=True, text=True, check=True)
    event = json.loads(relock.stdout.splitlines()[0])
    assert event == {"event": "dry-run", "output": "lock", "active": False, "time": event["time"]}
    assert not start_daemon(loopback).is_unlocked


def test_sigstop_during_pulse(start_daemon, loopback, door_directory, ada):
    daemon = start_daemon(loopback, unlock_seconds=3)
    pulse_start_time = expect_unlock(ada, daemon, loopback, door_directory)
    os.killpg(daemon.process.pid, signal.SIGSTOP)  # the whole group, as Ctrl-Z does
    assert daemon.is_unlocked
    assert daemon.expect_pulse_end() - pulse_start_time == pytest.approx(3, abs=1)
    os.killpg(daemon.process.pid, signal.SIGCONT)
    with contextlib.suppress(EdgeVerifyError):
        wait_for_door_state(door_directory, "listening")
    if not find_daemon(door_directory):  # it exited on a microphone timeout; systemd would restart it
        daemon.wait_for_exit()
        daemon = start_daemon(loopback)
    expect_unlock(ada, daemon, loopback, door_directory, take_index=7)


@pytest.mark.parametrize("signal_number", [signal.SIGSTOP, signal.SIGKILL])
def test_daemon_locks_if_pulse_timer_fails_during_pulse(start_daemon, loopback, door_directory, ada, signal_number):
    daemon = start_daemon(loopback, unlock_seconds=3)
    pulse_start_time = expect_unlock(ada, daemon, loopback, door_directory)
    os.kill(daemon.pulse_timer_pid, signal_number)
    assert daemon.expect_pulse_end() - pulse_start_time < 6
    assert "the pulse timer (pid " in daemon.expect_event("fault")["reason"]
    assert (daemon.wait_for_exit(), daemon.is_unlocked) == (2, False)


def test_digital_silence_is_a_fatal_fault(start_daemon, usb_card, door_directory, ada):
    daemon = start_daemon(usb_card)
    assert "digital silence" in daemon.expect_event("fault", 60)["reason"]
    assert (daemon.wait_for_exit(), daemon.pulse_count, daemon.is_unlocked) == (2, 0, False)
    daemon = start_daemon(usb_card)
    usb_card.enqueue_noise(1)
    usb_card.enqueue_samples(ada.read_passphrase())
    daemon.expect_pulse_start()


def test_full_disk_keeps_door_locked(start_daemon, loopback, door_directory, ada, run_cli):
    daemon = start_daemon(loopback, "challenge")

    def limit_file_size(size):
        """A `size` of 0 fails every write, which simulates a full disk without privileges."""
        resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    limit_file_size(0)
    loopback.play_samples(ada.read_passphrase())
    assert "cannot store the lockout" in daemon.expect_event("fault")["reason"]
    daemon.expect_event("refused", reason="fault")
    assert not daemon.find_events("challenged")
    assert run_cli("status").exit_code == 1

    limit_file_size(resource.RLIM_INFINITY)
    wait_for_door_state(door_directory, "listening")
    loopback.play_samples(ada.read_passphrase(7))
    daemon.expect_event("recovered", reason="disk")
    daemon.expect_event("challenged")
    wait_until(lambda: run_cli("status").exit_code == 0)  # the limit also failed the previous playback
    assert daemon.pulse_count == 0


def test_corrupt_profile_and_lockout_file(
    start_daemon, loopback, door_directory, door_state_template, ada, bo, run_cli
):
    (door_directory / "lockout.json").write_text('{"format": 1, "fail')
    next((door_directory / "profiles/bo").glob("*.flac")).write_bytes(b"")
    daemon = start_daemon(loopback)
    assert "lockout.json" in daemon.find_events("fault")[0]["reason"]
    assert "'bo' is unusable" in run_cli("status").stdout
    loopback.play_samples(ada.read_passphrase())
    daemon.expect_event("refused", name="ada", reason="locked-out")

    daemon.kill_process_group()
    daemon = start_daemon(loopback)
    assert "ada: 0 of 20 failures in the last day, locked out for " in run_cli("lockout").stdout
    assert run_cli("lockout", "clear", "adda").exit_code == 2
    assert "locked out" not in run_cli("lockout", "clear").stdout
    shutil.copytree(door_state_template / "profiles/bo", door_directory / "profiles/bo", dirs_exist_ok=True)
    daemon.expect_event("recovered", reason="profiles")
    expect_unlock(bo, daemon, loopback, door_directory)


def test_wall_clock_jump_affects_neither_pulse_nor_lockout(start_daemon, loopback, door_directory, ada, shifted_clock):
    save_lockout_snapshot(door_directory, LockoutSnapshot({"bo": [80000.0] * 20}))
    daemon = start_daemon(loopback, unlock_seconds=3, env=shifted_clock.env)
    pulse_start_time = expect_unlock(ada, daemon, loopback, door_directory)
    shifted_clock.set_shift(-30 * DAY_SECONDS)
    assert daemon.expect_pulse_end() - pulse_start_time == pytest.approx(3, abs=1)
    shifted_clock.set_shift(30 * DAY_SECONDS)
    shifted_time = subprocess.run(
        [sys.executable, "-c", "import time; print(time.time())"],
        env=os.environ | shifted_clock.env,
        capture_output=True,
    ).stdout
    assert float(shifted_time) > time.time() + 29 * 86400
    expect_unlock(ada, daemon, loopback, door_directory, take_index=7)
    assert 79000 < require_daemon(door_directory).get_status().lockouts[1].wait_seconds < 80000
    daemon.terminate_process()
    assert 79000 < min(load_lockout_snapshot(door_directory).failures["bo"]) < 80000


def test_corrupt_or_unwritable_numba_cache_without_home_directory(
    start_daemon, loopback, door_directory, ada, tmp_path
):
    checkout = tmp_path / "tree"
    shutil.copytree(REPOSITORY_ROOT / "edgeverify", checkout / "edgeverify")
    (checkout / "models").symlink_to(REPOSITORY_ROOT / "models")
    cache_paths = list(checkout.rglob("*.nb[ic]"))
    assert cache_paths
    for cache_path in cache_paths:
        cache_path.write_bytes(b"")
    unwritable_directory = checkout / "edgeverify/features/__pycache__"
    shutil.rmtree(unwritable_directory)
    unwritable_directory.touch()
    env = {"PYTHONPATH": str(checkout), "PYTHONSAFEPATH": "1", "HOME": os.devnull, "XDG_CACHE_HOME": os.devnull}
    expect_unlock(ada, start_daemon(loopback, env=env), loopback, door_directory)
    assert any(cache_path.stat().st_size for cache_path in cache_paths if cache_path.exists())


def test_loudspeaker_failure_aborts_challenge(start_daemon, loopback, door_directory, ada, run_cli):
    loopback.config_text = loopback.config_text.replace('"loopback"', '"missing"')
    daemon = start_daemon(loopback, "challenge")
    loopback.play_samples(ada.read_passphrase())
    assert "[loudspeaker] device" in daemon.expect_event("fault")["reason"]
    daemon.expect_event("refused", reason="fault")
    assert "ada: 0 of 20" in run_cli("lockout").stdout

    loopback.append_alsa_config("pcm.missing loopback\n")
    wait_for_door_state(door_directory, "listening")
    loopback.play_samples(ada.read_passphrase(7))
    daemon.expect_event("recovered", reason="loudspeaker")
    prompts = {event["prompt"] for event in daemon.find_events("challenged")}
    assert len(prompts) == 2  # `edgeverify run` generates random prompts


def test_invalid_config_exits_before_driving_any_pin(start_daemon, loopback):
    for extra_config, key in [('language = "xx"', "[loudspeaker] language"), ("volume = 3", "[loudspeaker] 'volume'")]:
        daemon = start_daemon(loopback, extra_config=extra_config, wait_for_start=False)
        assert (daemon.wait_for_exit(), daemon.events) == (2, [])
        (line,) = daemon.stderr_path.read_text().splitlines()
        assert daemon.config_path.name in line and key in line


@pytest.mark.parametrize(
    "content",
    [b"", b"\0" * 64, b"\xff", b"{}", b'{"format":2,"failures":{},"hold_seconds":0}']
    + [b'{"format":1,"failures":{"ada":[%s]},"hold_seconds":0}' % seconds for seconds in (b"-1", b"1e9", b"null")],
)
def test_corrupt_lockout_file_is_detected(tmp_path, content):
    (tmp_path / "lockout.json").write_bytes(content)
    assert load_lockout_snapshot(tmp_path) is None
