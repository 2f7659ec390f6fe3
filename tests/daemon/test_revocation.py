"""A running daemon denies access to unsafe and revoked profiles, also on a full disk and with stalled clients."""

import contextlib
import json
import resource

import pytest

from edgeverify.ipc.client import require_daemon
from edgeverify.ipc.server import MAX_AUDIO_REQUESTS
from edgeverify.schema.requests import VerificationRequest
from tests.support.stored_profiles import clip_take, store_unchecked_profile


def list_authorized_names(state_directory):
    return [lockout.name for lockout in require_daemon(state_directory).get_status().lockouts]


@pytest.mark.parametrize("command", ["disable", "remove"])
def test_revocation_on_full_disk_survives_restart(start_daemon, loopback, door_directory, run_cli, command):
    daemon = start_daemon(loopback)
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (0, 0))  # fails every write
    assert run_cli(command, "ada").exit_code == 0
    assert list_authorized_names(door_directory) == ["bo"]
    daemon.kill_process_group()
    start_daemon(loopback)
    assert list_authorized_names(door_directory) == ["bo"]


def test_disable_and_status_answer_while_scans_are_suspended(start_daemon, loopback, door_directory, run_cli):
    start_daemon(loopback)
    with contextlib.ExitStack() as stack:
        for _ in range(MAX_AUDIO_REQUESTS):
            events = require_daemon(door_directory).verify_audio(VerificationRequest("phrase"), [])
            next(stack.enter_context(contextlib.closing(events)))
        assert run_cli("status").exit_code == 0
        assert run_cli("disable", "ada").exit_code == 0
        assert list_authorized_names(door_directory) == ["bo"]


def test_unsafe_profile_is_named_and_not_authorized(start_daemon, loopback, door_directory, model, ada, run_cli):
    takes = [clip_take(take) if take.mode == "phrase" else take for take in ada.read_enrollment_takes()]
    store_unchecked_profile(door_directory, model, "ada", takes)
    daemon = start_daemon(loopback)
    assert list_authorized_names(door_directory) == ["bo"]
    status_result = run_cli("status")
    check_result = run_cli("run", "--config", daemon.config_path, "--check")
    assert (status_result.exit_code, check_result.exit_code) == (1, 0)
    for text in status_result.stdout, check_result.stdout, json.loads(run_cli("list", "--json").stdout)[0]["problem"]:
        assert "profile 'ada' opens nothing" in text
        assert "clipped" in text
    assert run_cli("remove", "ada").exit_code == 0
    assert run_cli("status").exit_code == 0
