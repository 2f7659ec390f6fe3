"""Enrollment, verification and profile management from files, through the command line."""

import json
import shutil
from datetime import date, datetime, time, timedelta

import numpy as np
import pytest
import soundfile

from edgeverify.audio.files import read_audio
from edgeverify.demo.clips import CLIP_DIRECTORY, DEMO_PROMPT, DEMO_TRIALS, get_clip_path
from edgeverify.schema.events import Started, select_final_decision
from edgeverify.schema.requests import VerificationRequest
from edgeverify.service.local import LocalSpeakerService
from edgeverify.storage.model_files import get_model_directory
from edgeverify.storage.profiles import ProfileStore
from tests.support.digits import DIGIT_WORDS

ADA_CLIP = get_clip_path("ada-free")
BEN_CLIP = get_clip_path("ben-free")
IMPOSTOR_CLIP = get_clip_path("stranger-free")
ADA_ENROLLMENT_CLIP = get_clip_path("ada-enroll-free")
PHRASE_TAKES = sorted(CLIP_DIRECTORY.glob("ada-enroll-phrase-*"))
DIGIT_TAKES = sorted(CLIP_DIRECTORY.glob("ada-enroll-digit-*"))
PHRASE_ARGUMENTS = [get_clip_path("ada-phrase"), "--mode", "phrase"]
CHALLENGE_ARGUMENTS = [get_clip_path(f"ada-digits-{DEMO_PROMPT}"), "--mode", "challenge", "--prompt", DEMO_PROMPT]


@pytest.fixture
def run_verify(run_cli):
    """Run `verify --json`, check that the exit code matches the decision, and return the decoded JSON."""

    def run_command(*arguments):
        result = run_cli("verify", *arguments, "--json")
        decision = json.loads(result.stdout)
        assert result.exit_code == {"accept": 0, "reject": 1}[decision["decision"]]
        return decision

    return run_command


def test_demo_prints_expected_decisions_and_stores_nothing(run_cli, state_directory):
    lines = run_cli("demo").stdout.splitlines()
    outcomes = [" ".join(line.split()[:2]).rstrip(":") for line in lines if line.startswith(("  A", "  R"))]
    assert dict(zip((trial.clip_name for trial in DEMO_TRIALS), outcomes, strict=True)) == {
        "ada-free": "ACCEPT ada",
        "stranger-free": "REJECT unknown-voice",
        "ada-phrase": "ACCEPT ada",
        "ben-phrase": "REJECT wrong-voice",
        "ada-other-phrase": "REJECT wrong-words",
        "ada-digits-40719": "ACCEPT ada",
        "ada-digits-62583": "REJECT wrong-words",
    }
    assert not state_directory.exists()
    assert sum(path.stat().st_size for path in CLIP_DIRECTORY.iterdir()) < 10**6


def test_verify_identifies_targets_and_rejects_impostor(run_verify, enrolled_state_directory):
    assert [run_verify(path)["name"] for path in (ADA_CLIP, BEN_CLIP, IMPOSTOR_CLIP)] == ["ada", "ben", None]
    assert run_verify(BEN_CLIP, "--name", "ada")["reason"] == "unknown-voice"
    assert {"decision", "name", "score", "llr", "seconds", "reason", "advice"} <= set(run_verify(ADA_CLIP))


def test_verify_reports_first_accept_and_scan_reports_every_attempt(
    run_cli, run_verify, enrolled_state_directory, tmp_path
):
    recording_path = tmp_path / "three.wav"
    clips = [np.pad(read_audio(path), (0, 32000)) for path in (IMPOSTOR_CLIP, BEN_CLIP, ADA_CLIP)]
    soundfile.write(recording_path, np.concatenate(clips), 16000)
    assert run_verify(recording_path)["name"] == "ben"
    attempts = [json.loads(line) for line in run_cli("scan", recording_path).stdout.splitlines()]
    assert attempts[0]["reason"] == "unknown-voice"
    assert list(dict.fromkeys(attempt["name"] for attempt in attempts)) == [None, "ben", "ada"]
    assert all(attempt["start"] < attempt["seconds"] for attempt in attempts)


def test_silence_and_short_speech_are_rejected(run_cli, run_verify, enrolled_state_directory, tmp_path):
    soundfile.write(tmp_path / "silence.wav", np.zeros(32000), 16000)
    soundfile.write(tmp_path / "short.wav", read_audio(ADA_CLIP)[:11000], 16000)
    assert run_verify(tmp_path / "silence.wav")["reason"] == "no-speech"
    assert run_verify(tmp_path / "short.wav")["reason"] == "too-short"
    assert run_cli("scan", tmp_path / "silence.wav").stdout == ""


def test_modes_are_enrolled_and_replaced_independently(run_cli, run_verify, state_directory):
    def read_take_modes():
        return [take.mode for take in ProfileStore(state_directory).read_profile("ada").takes]

    assert run_cli("enroll", "ada", get_clip_path("ben-enroll-free")).exit_code == 0
    assert run_verify(ADA_CLIP)["decision"] == "reject"
    assert "another speaker" in run_cli("enroll", "ada", *PHRASE_TAKES[:3], "--mode", "phrase").stderr
    assert run_cli("enroll", "ada", ADA_ENROLLMENT_CLIP, "--replace").exit_code == 0
    assert run_cli("enroll", "ada", *PHRASE_TAKES[:3], "--mode", "phrase").exit_code == 0
    assert run_cli("enroll", "ada", *PHRASE_TAKES[2:], "--mode", "phrase", "--add").exit_code == 0
    assert read_take_modes() == ["free"] + ["phrase"] * 5
    assert run_cli("enroll", "ada", ADA_ENROLLMENT_CLIP, "--replace").exit_code == 0
    assert read_take_modes() == ["phrase"] * 5 + ["free"]
    assert run_verify(ADA_CLIP)["name"] == run_verify(*PHRASE_ARGUMENTS)["name"] == "ada"


@pytest.mark.parametrize("layout", ["{digit}-{take}.opus", "{digit}/{take}.opus", "{word}/0{take}.opus", None])
def test_digit_labels_come_from_filename_directory_or_option(run_cli, run_verify, tmp_path, layout):
    arguments = [*DIGIT_TAKES, "--digits", "000 111 222 333 444 555 666 777 888 999"]
    if layout:
        arguments = [
            tmp_path / layout.format(digit=digit, word=word, take=take_index)
            for digit, word in enumerate(DIGIT_WORDS)
            for take_index in range(3)
        ]
        for source, destination in zip(DIGIT_TAKES, arguments, strict=True):
            destination.parent.mkdir(exist_ok=True)
            shutil.copy(source, destination)
    assert run_cli("enroll", "ada", *arguments, "--mode", "challenge").exit_code == 0
    assert run_verify(*CHALLENGE_ARGUMENTS)["name"] == "ada"


def test_enrolling_similar_voice_warns(run_cli, enrolled_state_directory):
    result = run_cli("enroll", "twin", ADA_ENROLLMENT_CLIP)
    assert result.exit_code == 0
    assert "ada" in result.stderr


def test_disabled_profile_is_rejected_in_every_mode_after_reenrollment(run_cli, run_verify, enrolled_state_directory):
    run_cli("disable", "ada")
    run_cli("enroll", "ada", ADA_ENROLLMENT_CLIP, "--replace")
    for arguments in [ADA_CLIP], [ADA_CLIP, "--name", "ada"], PHRASE_ARGUMENTS, CHALLENGE_ARGUMENTS:
        decision = run_verify(*arguments)
        assert (decision["decision"], decision["name"], decision["reason"]) == ("reject", None, "disabled")
    assert "disabled" in run_cli("list").stdout
    run_cli("enable", "ada")
    assert run_verify(ADA_CLIP)["name"] == "ada"


def test_expiring_profile_is_accepted_through_last_day_and_needs_trusted_clock(run_cli, state_directory):
    last_day = date.today() + timedelta(days=3)
    next_day = last_day + timedelta(days=1)
    run_cli("enroll", "guest", ADA_ENROLLMENT_CLIP, "--until", last_day)

    def is_accepted(today):
        service = LocalSpeakerService(
            state_directory, "default", None, lambda: today and datetime.combine(today, time.max)
        )
        return select_final_decision(service.verify_audio(VerificationRequest(), [read_audio(ADA_CLIP)])).accepted

    assert [is_accepted(day) for day in (last_day, next_day, None)] == [True, False, False]
    run_cli("enable", "guest")
    assert not is_accepted(next_day)
    run_cli("enable", "guest", "--until", next_day)
    assert is_accepted(next_day)


def test_profile_removed_during_attempt_is_rejected(enrolled_state_directory):
    service = LocalSpeakerService(enrolled_state_directory, "default", None)
    events = service.verify_audio(VerificationRequest(), np.array_split(read_audio(ADA_CLIP), 100))
    next(event for event in events if isinstance(event, Started))
    service.remove_profile("ada")
    assert select_final_decision(events).reason == "disabled"


def test_profile_remains_valid_after_model_change(run_cli, run_verify, tmp_path):
    model_directory = shutil.copytree(get_model_directory("classic"), tmp_path / "model")
    assert run_cli("enroll", "ada", ADA_ENROLLMENT_CLIP, "--model", model_directory).exit_code == 0
    decision_before = run_verify(ADA_CLIP, "--model", model_directory)
    shutil.copytree(get_model_directory("default"), model_directory, dirs_exist_ok=True)
    decision_after = run_verify(ADA_CLIP, "--model", model_directory)
    assert decision_after["name"] == "ada"
    assert decision_after["llr"] != decision_before["llr"]
    assert run_verify(IMPOSTOR_CLIP, "--model", model_directory)["name"] is None


def test_corrupt_cache_is_recomputed_with_same_result(run_verify, enrolled_state_directory):
    expected = run_verify(ADA_CLIP)
    [cache_path] = enrolled_state_directory.glob("profiles/ada/*.npz")
    cache_path.write_bytes(b"")
    assert run_verify(ADA_CLIP) == expected
    assert cache_path.stat().st_size


def test_corrupt_profile_is_reported_and_skipped(run_cli, enrolled_state_directory):
    next(enrolled_state_directory.glob("profiles/ada/*.flac")).write_bytes(b"")
    result = run_cli("verify", BEN_CLIP)
    assert (result.exit_code, "'ada'" in result.stderr) == (0, True)
    assert run_cli("verify", ADA_CLIP).exit_code == 1
    assert "'ada'" in run_cli("list").stderr
    assert run_cli("remove", "ada").exit_code == 0


def test_imported_profile_scores_like_original(run_cli, run_verify, enrolled_state_directory, tmp_path):
    run_cli("export", tmp_path / "backup.zip")
    run_cli("import", tmp_path / "backup.zip", "--state", tmp_path / "other")
    assert run_verify(*CHALLENGE_ARGUMENTS, "--state", tmp_path / "other") == run_verify(*CHALLENGE_ARGUMENTS)


def test_name_is_never_interpreted_as_markup(run_cli, run_verify):
    name = "[red]李 Zoë :smile: {0}"
    commands = [("enroll", name, ADA_ENROLLMENT_CLIP), ("list",), ("verify", ADA_CLIP), ("meter", ADA_CLIP)]
    for command in commands:
        assert name in run_cli(*command).stdout, command
    assert json.loads(run_cli("list", "--json").stdout)[0]["name"] == run_verify(ADA_CLIP)["name"] == name
