"""The daemon with CAM++ as its second pass."""

import re
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from edgeverify.daemon.inference import InferenceWorker
from edgeverify.ipc.client import require_daemon
from edgeverify.service.warm_up import compile_kernels
from tests.daemon.daemon_process import NUMBA_LOGGING_ENV
from tests.daemon.test_loop import answer_challenge
from tests.support.polling import wait_until

WATCHDOG_SECONDS = 2  # shorter than one slowed inference; the unit's is 10


@pytest.fixture
def campplus_door_directory(door_directory, campplus_state_directory):
    """Ada and bo were enrolled with the built-in model, before campplus was installed."""
    return campplus_state_directory


@pytest.fixture
def watchdog(tmp_path_factory):
    """A notification socket: the `env` that selects it, and the `ping_times` that it has received."""
    path = str(tmp_path_factory.mktemp("notify") / "socket")
    ping_times = []

    def receive_pings():
        while message := receiver.recv(99):
            if message == b"WATCHDOG=1":
                ping_times.append(time.monotonic())

    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as receiver:
        receiver.bind(path)
        thread = threading.Thread(target=receive_pings, daemon=True)
        thread.start()
        env = {"NOTIFY_SOCKET": path, "WATCHDOG_USEC": str(WATCHDOG_SECONDS * 10**6)}
        yield SimpleNamespace(env=env, ping_times=ping_times)
        receiver.shutdown(socket.SHUT_RD)
        thread.join()


def read_peak_megabytes(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024 / 1e6


def test_priority_thread_waits_for_at_most_one_other_call():
    inputs = []

    def extract_embedding(samples):
        inputs.append(samples)
        time.sleep(0.2)
        return samples

    wait_seconds = []
    extractor = SimpleNamespace(dimension=1, min_sample_count=1, extract_embedding=extract_embedding)
    worker = InferenceWorker(extractor, wait_seconds.append)
    worker.priority_thread = threading.current_thread()
    with ThreadPoolExecutor(5) as clients:
        results = clients.map(worker.extract_embedding, ["client"] * 5)
        wait_until(lambda: inputs)
        previous_call_count = len(inputs)
        assert worker.extract_embedding("door") == "door"
        assert list(results) == ["client"] * 5
    assert inputs.index("door") <= previous_call_count + 1
    assert wait_seconds[-1] > 0


def test_default_door_opens_for_target_only(start_daemon, loopback, campplus_door_directory, ada, impostor):
    daemon = start_daemon(loopback, "challenge", env=NUMBA_LOGGING_ENV, prompts=("62583", "40719"))
    assert require_daemon(campplus_door_directory).get_status().model == "campplus"
    loopback.play_samples(ada.read_passphrase())
    daemon.expect_event("woken", name="ada")
    answer_challenge(daemon, loopback, campplus_door_directory, impostor)
    daemon.expect_event("refused", name="ada")
    assert daemon.pulse_count == 0
    answer_challenge(daemon, loopback, campplus_door_directory, ada)
    daemon.expect_event("opened", name="ada")
    assert daemon.loaded_all_kernels_before_start


def test_slow_inference_loses_no_audio_and_keeps_watchdog_and_status(
    start_daemon, loopback, campplus_door_directory, ada, watchdog, campplus
):
    compile_kernels(campplus)  # fills numba's cache, since compiling would dominate the daemon's peak memory
    daemon = start_daemon(
        loopback, "challenge", env=watchdog.env, prompts=("40719",), script_name="run_with_slow_inference.py"
    )
    client = require_daemon(campplus_door_directory)
    daemon.config_path.with_suffix(".burst").touch()
    burst_start_time = daemon.expect_event("burst-started")["arrival_time"]
    loopback.play_samples(ada.read_passphrase())  # it remains in the capture backlog until the burst ends
    request_time = time.monotonic()
    assert client.get_status().state == "listening"
    assert time.monotonic() - request_time < 2
    assert not daemon.find_events("burst-ended")
    assert daemon.expect_event("burst-ended")["arrival_time"] - burst_start_time > 14
    daemon.expect_event("woken", name="ada")
    answer_challenge(daemon, loopback, campplus_door_directory, ada)
    daemon.expect_event("opened", name="ada")
    status = client.get_status()
    assert (status.discontinuity_count, status.faults) == (0, [])
    assert watchdog.ping_times[0] < burst_start_time + WATCHDOG_SECONDS
    assert np.diff([*watchdog.ping_times, time.monotonic()]).max() < WATCHDOG_SECONDS
    assert read_peak_megabytes(daemon.process.pid) < 300


def test_running_daemon_announces_a_change_of_model(start_daemon, loopback, door_directory, run_cli):
    daemon = start_daemon(loopback)
    assert "restart" in run_cli("model", "install", "classic").stdout
    assert "changed to classic, but default is still in use" in daemon.expect_event("fault")["reason"]
    assert "restart the daemon" in run_cli("status").stdout
    assert "uses the model default, not classic" in run_cli("verify", "--model", "classic").stderr
    run_cli("model", "install", "default")
    daemon.expect_event("recovered", reason="model")


def test_damaged_model_file_stops_daemon_before_it_drives_the_lock(start_daemon, usb_card, campplus_state_directory):
    [path] = campplus_state_directory.glob("models/*")
    path.write_bytes(b"damaged")
    daemon = start_daemon(usb_card, wait_for_start=False)
    assert (daemon.wait_for_exit(), daemon.events) == (2, [])
    assert "is damaged" in daemon.stderr_path.read_text()
