"""The daemon as a subprocess, with assertions on its event log."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from edgeverify.ipc.client import require_daemon
from tests.support.environment import EDGEVERIFY_COMMAND
from tests.support.polling import wait_until

NUMBA_LOGGING_ENV = {"NUMBA_DEBUG_CACHE": "1", "PYTHONUNBUFFERED": "1"}  # a line for each kernel loaded or compiled


def wait_for_door_state(state_directory, expected_state):
    wait_until(lambda: require_daemon(state_directory).get_status().state == expected_state)


class DaemonProcess:
    """Runs `edgeverify run`, or `script_name` if `prompts` is given. Each event gets an `arrival_time`."""

    def __init__(self, config_path, env, prompts=(), script_name="run_with_prompts.py"):
        self.config_path = config_path
        self.stderr_path = config_path.with_suffix(".err")
        self.events = []
        self._next_event_index = 0
        if prompts:
            command = [sys.executable, Path(__file__).with_name(script_name), config_path, *prompts]
        else:
            command = [*EDGEVERIFY_COMMAND, "run", "--config", config_path]
        with self.stderr_path.open("w") as stderr:
            self.process = subprocess.Popen(
                command, env=env, stdout=subprocess.PIPE, stderr=stderr, start_new_session=True
            )
        self._reader_thread = threading.Thread(target=self._read_events, daemon=True)
        self._reader_thread.start()

    def _read_events(self):
        with self.process.stdout as lines:
            for line in lines:
                event = {"event": "numba"} if line.startswith(b"[cache]") else json.loads(line)
                self.events.append(event | {"arrival_time": time.monotonic()})

    def find_events(self, event_type, **fields):
        return [event for event in self.events if event["event"] == event_type and fields.items() <= event.items()]

    def expect_event(self, event_type, timeout=30, **fields):
        """Wait for the first matching event after the one that the previous call returned, and return it."""

        def find_new_events():
            has_exited = not self._reader_thread.is_alive()
            matches = self.find_events(event_type, **fields)
            new_matches = [event for event in matches if self.events.index(event) >= self._next_event_index]
            assert new_matches or not has_exited, "the daemon has exited"
            return new_matches

        try:
            event = wait_until(find_new_events, timeout)[0]
        except AssertionError as error:
            pytest.fail(f"no {event_type} {fields} ({error}) in {self.events}\n{self.stderr_path.read_text()}")
        self._next_event_index = self.events.index(event) + 1
        return event

    def expect_pulse_start(self):
        """Wait for the lock output to become active, and return the time."""
        return self.expect_event("dry-run", output="lock", active=True)["arrival_time"]

    def expect_pulse_end(self):
        """Wait for the lock output to become inactive, and return the time."""
        return self.expect_event("dry-run", output="lock", active=False)["arrival_time"]

    @property
    def pulse_count(self):
        return len(self.find_events("dry-run", output="lock", active=True))

    @property
    def is_unlocked(self):
        return self.find_events("dry-run", output="lock")[-1]["active"]

    @property
    def loaded_all_kernels_before_start(self):
        return self.find_events("numba")[-1]["arrival_time"] < self.find_events("started")[0]["arrival_time"]

    @property
    def pulse_timer_pid(self):
        return int(Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children").read_text().split()[0])

    def wait_for_exit(self):
        """Return the exit code, after reading the whole event log."""
        exit_code = self.process.wait(60)
        self._reader_thread.join(30)
        return exit_code

    def terminate_process(self):
        self.process.terminate()
        return self.wait_for_exit()

    def kill_process_group(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.wait_for_exit()
