"""Stored profiles that fail the enrollment checks."""

import json
import shutil
import subprocess
import sys

import pytest
import soundfile
from msgspec.structs import replace

from edgeverify.common.errors import UnsafeEnrollmentError
from edgeverify.demo.clips import CLIP_DIRECTORY, get_clip_path, load_enrollment_takes
from edgeverify.service import local, voiceprint_cache
from edgeverify.storage import verdicts
from edgeverify.storage.profiles import ProfileStore
from tests.support.stored_profiles import clip_take, store_unchecked_profile

FREE_ENROLLMENT = [get_clip_path("ada-enroll-free")]
PHRASE_ENROLLMENT = [*sorted(CLIP_DIRECTORY.glob("ada-enroll-phrase-*")), "--mode", "phrase"]
FREE_TRIAL = [get_clip_path("ada-free")]
PHRASE_TRIAL = [get_clip_path("ada-phrase"), "--mode", "phrase"]


@pytest.fixture(scope="module")
def clipped_takes():
    return [clip_take(take) for take in load_enrollment_takes("ada") if take.mode != "challenge"]


@pytest.fixture(scope="module")
def unsafe_state_template(tmp_path_factory, model, clipped_takes):
    directory = tmp_path_factory.mktemp("unsafe")
    store_unchecked_profile(directory, model, "ada", clipped_takes)
    store_unchecked_profile(directory, model, "ben", load_enrollment_takes("ben"))
    return directory


@pytest.fixture
def store(unsafe_state_template, state_directory):
    """ada has clipped takes in free and phrase mode, and ben has safe ones. Neither has been checked."""
    return ProfileStore(shutil.copytree(unsafe_state_template, state_directory))


def list_problems(run_cli):
    return {profile["name"]: profile["problem"] for profile in json.loads(run_cli("list", "--json").stdout)}


def assert_names_unsafe_profile(text, modes="free and phrase"):
    assert f"profile 'ada' opens nothing until its {modes} takes are replaced" in text
    assert "clipped" in text


def test_unsafe_profile_is_never_accepted_despite_cached_voiceprint(run_cli, store, clipped_takes, tmp_path):
    path = tmp_path / "own-take.wav"
    soundfile.write(path, clipped_takes[0].samples, 16000)
    for arguments, expected_exit_code in [([path], 1), ([path, "--name", "ada"], 2), (PHRASE_TRIAL, 2)]:
        result = run_cli("verify", *arguments)
        assert result.exit_code == expected_exit_code
        assert_names_unsafe_profile(result.stderr)
    assert run_cli("verify", get_clip_path("ben-free")).exit_code == 0


def test_list_names_unsafe_profile_and_then_needs_no_numba(run_cli, store):
    problems = list_problems(run_cli)
    assert_names_unsafe_profile(problems["ada"])
    assert problems["ben"] is None
    command = [sys.executable, "-X", "importtime", "-m", "edgeverify", "list"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert_names_unsafe_profile(result.stdout)
    assert not {line.split("|")[-1].strip() for line in result.stderr.splitlines()} & {"numba", "numpy"}


def test_many_unchecked_profiles_are_listed_without_numba(store):
    profile = store.read_profile("ben")
    copies = [replace(profile, name=f"ben{index}") for index in range(local.MAX_IMMEDIATE_CHECKS - 1)]
    with store.acquire_write_lock():
        store.write_profiles(copies, store.read_flac_files(profile))
    command = [sys.executable, "-X", "importtime", "-m", "edgeverify", "list"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert result.stdout.count("not checked yet") == local.MAX_IMMEDIATE_CHECKS + 1
    assert "`edgeverify list --check`" in result.stderr
    assert not {line.split("|")[-1].strip() for line in result.stderr.splitlines()} & {"numba", "numpy"}


def test_deferred_check_runs_before_first_use_and_on_request(run_cli, store, monkeypatch):
    def list_checks(*options):
        profiles = json.loads(run_cli("list", "--json", *options).stdout)
        return [(profile["checked"], bool(profile["problem"])) for profile in profiles]

    monkeypatch.setattr(local, "MAX_IMMEDIATE_CHECKS", 0)
    assert list_checks() == [(False, False), (False, False)]
    result = run_cli("verify", *FREE_TRIAL, "--name", "ada")
    assert result.exit_code == 2
    assert_names_unsafe_profile(result.stderr)
    assert list_checks() == [(True, True), (False, False)]
    assert list_checks("--check") == list_checks() == [(True, True), (True, False)]


@pytest.mark.parametrize("options", [["--dry-run"], []])
def test_large_import_defers_checks_unless_requested(run_cli, store, tmp_path, monkeypatch, options):
    monkeypatch.setattr(local, "MAX_IMMEDIATE_CHECKS", 1)
    run_cli("export", tmp_path / "backup.zip")
    arguments = ["import", tmp_path / "backup.zip", "--state", tmp_path / "other", "--replace", *options]
    assert run_cli(*arguments).stderr.startswith("warning: 2 profiles have not been through")
    assert_names_unsafe_profile(run_cli(*arguments, "--check").stderr)


def test_another_release_or_model_checks_profiles_again(run_cli, store, monkeypatch):
    def refuse_enrollment(*_):
        raise UnsafeEnrollmentError("a stricter check failed")

    expected_problems = list_problems(run_cli)
    monkeypatch.setattr(voiceprint_cache, "enroll", refuse_enrollment)
    assert list_problems(run_cli) == expected_problems
    assert run_cli("verify", get_clip_path("ben-free")).exit_code == 0
    assert "stricter" in run_cli("verify", get_clip_path("ben-free"), "--model", "classic").stderr
    assert list_problems(run_cli) == expected_problems
    monkeypatch.setattr(verdicts, "compute_release_hash", lambda: "next")
    assert all("stricter" in problem for problem in list_problems(run_cli).values())


def test_unsafe_modes_are_replaced_one_at_a_time(run_cli, store):
    result = run_cli("enroll", "ada", *PHRASE_ENROLLMENT, "--replace")
    assert result.exit_code == 0
    assert_names_unsafe_profile(result.stderr, "free")
    assert_names_unsafe_profile(list_problems(run_cli)["ada"], "free")
    assert run_cli("verify", *PHRASE_TRIAL).exit_code == 2

    assert run_cli("enroll", "ada", *FREE_ENROLLMENT, "--replace").exit_code == 0
    assert list_problems(run_cli)["ada"] is None
    assert [run_cli("verify", *trial).exit_code for trial in (FREE_TRIAL, PHRASE_TRIAL)] == [0, 0]


def test_unsafe_stored_mode_does_not_excuse_unsafe_new_takes(run_cli, store, clipped_takes, tmp_path):
    expected_profile = store.read_profile("ada")
    path = tmp_path / "clipped.wav"
    soundfile.write(path, clipped_takes[0].samples[1000:], 16000)
    result = run_cli("enroll", "ada", path, "--replace")
    assert (result.exit_code, "clipped" in result.stderr) == (2, True)
    assert store.read_profile("ada") == expected_profile


def test_unsafe_profile_can_be_exported_imported_and_removed(run_cli, store, tmp_path):
    expected_profile = store.read_profile("ada")
    archive_path = tmp_path / "backup.zip"
    assert_names_unsafe_profile(run_cli("enable", "ada").stderr)
    assert run_cli("export", archive_path, "ada").exit_code == 0
    assert run_cli("remove", "ada").exit_code == 0
    for options, expected_names in [(["--dry-run"], ["ben"]), ([], ["ada", "ben"])]:
        result = run_cli("import", archive_path, *options)
        assert (result.exit_code, store.list_names()) == (0, expected_names)
        assert_names_unsafe_profile(result.stderr)
    assert store.read_profile("ada") == expected_profile
