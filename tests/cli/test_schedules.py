"""Weekly schedules through the command line."""

import json
from datetime import datetime, timedelta

import pytest

from edgeverify.audio.files import read_audio
from edgeverify.demo.clips import get_clip_path
from edgeverify.schema.events import select_final_decision
from edgeverify.schema.requests import VerificationRequest
from edgeverify.service.local import LocalSpeakerService

CLIP = get_clip_path("ada-free")
CURRENT_WINDOW = "mon-sun 00:00-24:00"
LATER_WINDOW = f"{datetime.now() + timedelta(days=3):%a} 09:00-12:00".lower()


@pytest.fixture
def read_limits(run_cli):
    def read_limits():
        profile = json.loads(run_cli("list", "--json").stdout)[0]
        return profile["schedule"], profile["until"], profile["barred"]

    return read_limits


def test_schedule_applies_in_verify_and_survives_export_and_import(run_cli, read_limits, tmp_path):
    run_cli("enroll", "guest", get_clip_path("ada-enroll-free"), "--schedule", LATER_WINDOW)
    run_cli("export", tmp_path / "backup.zip")
    run_cli("remove", "guest")
    assert LATER_WINDOW in run_cli("import", tmp_path / "backup.zip").stdout
    assert read_limits() == ([LATER_WINDOW], None, "outside the schedule")
    assert f"outside the schedule, only {LATER_WINDOW}" in run_cli("list").stdout
    result = run_cli("verify", CLIP, "--json")
    decision = json.loads(result.stdout)
    assert (result.exit_code, decision["name"], decision["reason"]) == (1, None, "outside-schedule")
    run_cli("enable", "guest", "--schedule", LATER_WINDOW, "--schedule", CURRENT_WINDOW)
    assert run_cli("verify", CLIP).exit_code == 0


def test_each_limit_is_kept_until_it_is_replaced_or_cleared(run_cli, read_limits, enrolled_state_directory):
    manifest_path = enrolled_state_directory / "profiles/ada/profile.json"
    initial_manifest = manifest_path.read_bytes()
    run_cli("enable", "ada", "--schedule", CURRENT_WINDOW)
    assert json.loads(manifest_path.read_bytes())["format"] == 2  # which 0.3.0 refuses
    run_cli("enable", "ada", "--until", "2999-12-31")
    run_cli("disable", "ada")
    run_cli("enable", "ada")
    assert run_cli("enroll", "ada", get_clip_path("ada-enroll-free"), "--replace").exit_code == 0
    assert read_limits() == ([CURRENT_WINDOW], "2999-12-31", None)
    run_cli("enable", "ada", "--until", "forever")
    assert read_limits() == ([CURRENT_WINDOW], None, None)
    run_cli("enable", "ada", "--schedule", "always")
    assert json.loads(manifest_path.read_bytes()) | {"takes": None} == json.loads(initial_manifest) | {"takes": None}


@pytest.mark.parametrize("windows", [["weekdays 9-12"], [""], ["always", CURRENT_WINDOW], [CURRENT_WINDOW] * 51])
def test_invalid_schedule_leaves_profile_disabled(run_cli, read_limits, enrolled_state_directory, windows):
    run_cli("disable", "ada")
    result = run_cli("enable", "ada", *(f"--schedule={window}" for window in windows))
    assert (result.exit_code, "window" in result.stderr, read_limits()) == (2, True, ([], None, "disabled"))


def test_schedule_needs_trusted_clock(run_cli, enrolled_state_directory):
    run_cli("enable", "ada", "--schedule", CURRENT_WINDOW)
    service = LocalSpeakerService(enrolled_state_directory, "default", None, lambda: None)
    decision = select_final_decision(service.verify_audio(VerificationRequest(), [read_audio(CLIP)]))
    assert (decision.accepted, decision.reason) == (False, "clock-not-set")
