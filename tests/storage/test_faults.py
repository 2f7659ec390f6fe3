"""Backup, import and revocation with corrupt profiles, a full disk, SIGKILL and a stalled writer."""

import errno
import itertools
import json
import os
import resource
import shutil
import signal
import subprocess
from datetime import date
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

from edgeverify.audio.files import encode_flac
from edgeverify.common.errors import EdgeVerifyError
from edgeverify.schema.profiles import Profile, StoredTake
from edgeverify.storage.archive import Archive, read_archive, write_archive
from edgeverify.storage.profiles import ProfileStore, compute_flac_filename
from tests.service.test_enrollment import install_kill_hook
from tests.support.environment import EDGEVERIFY_COMMAND


def build_archive(sample_count, *names):
    flac_data = encode_flac(np.linspace(-0.5, 0.5, sample_count, dtype=np.float32))
    take = StoredTake(compute_flac_filename(flac_data), sample_count, "free")
    profiles = [Profile(name=name, enabled=True, until=None, takes=(take,)) for name in names]
    return Archive(profiles, {take.file: flac_data})


OLD_ARCHIVE = build_archive(400, "ada", "cy", "dee")
NEW_ARCHIVE = build_archive(500, "ada", "ben", "cy")
MERGED_PROFILES = [*NEW_ARCHIVE.profiles, OLD_ARCHIVE.profiles[-1]]


@pytest.fixture
def store(state_directory):
    store = ProfileStore(state_directory)
    OLD_ARCHIVE.import_profiles(store, replace=False)
    return store


def raise_disk_full(*_):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def run_on_full_disk(*arguments):
    """Run a command in a process that cannot write a single byte to any file."""
    return subprocess.run(
        [*EDGEVERIFY_COMMAND, *arguments],
        capture_output=True,
        text=True,
        timeout=60,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0)),
    )


def truncate_take(directory):
    next(directory.glob("*.flac")).write_bytes(b"")


def delete_manifest(directory):
    (directory / "profile.json").unlink()


def corrupt_sample_count(directory):
    manifest = json.loads((directory / "profile.json").read_text())
    manifest["takes"][0]["frames"] += 1
    (directory / "profile.json").write_text(json.dumps(manifest))


@pytest.mark.parametrize("corrupt_profile", [truncate_take, delete_manifest, corrupt_sample_count])
def test_export_with_corrupt_profile_keeps_old_archive(run_cli, store, tmp_path, corrupt_profile):
    archive_path = tmp_path / "nightly.zip"
    assert run_cli("export", archive_path).exit_code == 0
    corrupt_profile(store.directory / "cy")
    for names in [], ["ada", "cy"]:
        result = run_cli("export", archive_path, *names, "--replace")
        assert (result.exit_code, "'cy' is unusable" in result.stderr) == (2, True)
        assert read_archive(archive_path) == OLD_ARCHIVE

    result = run_cli("export", tmp_path / "partial.zip")
    assert (result.exit_code, "'cy' is unusable" in result.stderr) == (1, True)
    assert [profile.name for profile in read_archive(tmp_path / "partial.zip").profiles] == ["ada", "dee"]


def test_export_on_full_disk_keeps_old_archive(store, tmp_path):
    archive_path = tmp_path / "nightly.zip"
    write_archive(archive_path, NEW_ARCHIVE)
    assert run_on_full_disk("export", archive_path, "--replace").returncode == 2
    assert read_archive(archive_path) == NEW_ARCHIVE


@pytest.mark.parametrize("function_name", ["fsync", "rename"])
def test_import_on_disk_that_fills_changes_all_profiles_or_none(store, monkeypatch, function_name):
    real_fsync = os.fsync
    real_function = getattr(os, function_name)
    expected_paths = sorted(store.directory.rglob("*"))
    for successful_call_count in itertools.count():
        functions = itertools.chain([real_function] * successful_call_count, itertools.repeat(raise_disk_full))
        monkeypatch.setattr(os, function_name, lambda *arguments, functions=functions: next(functions)(*arguments))
        try:
            NEW_ARCHIVE.import_profiles(store, replace=True)
            break
        except EdgeVerifyError:
            assert store.read_all_profiles() == (OLD_ARCHIVE.profiles, [])
            assert sorted(store.directory.rglob("*")) == expected_paths
    assert successful_call_count > 0
    assert store.read_all_profiles() == (MERGED_PROFILES, [])

    monkeypatch.setattr(os, "fsync", real_fsync)
    with store.acquire_write_lock():  # after a failed rename, the profiles are not yet in place
        store.remove_profile("ada")
    assert store.read_all_profiles() == (MERGED_PROFILES[1:], [])


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_import_killed_at_every_file_operation_changes_all_profiles_or_none(store, tmp_path):
    outcomes = set()
    for operation_index in itertools.count():
        state_copy = shutil.copytree(store.directory.parent, tmp_path / str(operation_index))
        store_copy = ProfileStore(state_copy)
        old_fingerprint = store_copy.compute_fingerprint()
        if not (child_pid := os.fork()):
            try:
                install_kill_hook(operation_index)
                NEW_ARCHIVE.import_profiles(store_copy, replace=True)
                os._exit(0)
            finally:
                os._exit(1)
        exit_code = os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1])
        assert exit_code in (0, -signal.SIGKILL)
        profiles, problems = store_copy.read_all_profiles()
        assert (profiles in (OLD_ARCHIVE.profiles, MERGED_PROFILES), problems) == (True, [])
        is_imported = profiles == MERGED_PROFILES
        assert (store_copy.compute_fingerprint() != old_fingerprint) == is_imported
        outcomes.add((exit_code, is_imported))

        with store_copy.acquire_write_lock():
            store_copy.remove_profile("ada")
        assert store_copy.read_all_profiles() == (profiles[1:], [])
        assert sorted(path.name for path in store_copy.directory.iterdir()) == store_copy.list_names()
        if exit_code == 0:
            break
    assert outcomes == {(-signal.SIGKILL, False), (-signal.SIGKILL, True), (0, True)}


def test_disable_on_full_disk_lasts_until_enable(run_cli, store, tmp_path):
    old_fingerprint = store.compute_fingerprint()
    for _ in range(2):
        result = run_on_full_disk("disable", "ada")
        assert (result.returncode, result.stdout, result.stderr) == (0, "ada (free): disabled\n", "")
    assert store.compute_fingerprint() != old_fingerprint
    assert run_on_full_disk("enable", "ada").returncode == 2
    assert run_cli("export", tmp_path / "backup.zip").exit_code == 0
    disabled_profile = replace(OLD_ARCHIVE.profiles[0], enabled=False)
    assert store.read_profile("ada") == read_archive(tmp_path / "backup.zip").profiles[0] == disabled_profile

    assert run_cli("enable", "ada", "--until", "2999-01-01").exit_code == 0
    assert store.read_profile("ada") == replace(OLD_ARCHIVE.profiles[0], until=date(2999, 1, 1))


def test_disable_with_free_space_updates_manifest(run_cli, store):
    run_cli("disable", "ada")
    [manifest_path] = (store.directory / "ada").glob("*.json")
    assert (manifest_path.name, json.loads(manifest_path.read_text())["enabled"]) == ("profile.json", False)


def test_disable_neither_waits_for_stalled_writer_nor_is_undone_by_it(store):
    with store.acquire_write_lock():
        subprocess.run([*EDGEVERIFY_COMMAND, "disable", "ada"], check=True, capture_output=True, timeout=60)
        assert not store.read_profile("ada").enabled
        store.write_profile(NEW_ARCHIVE.profiles[0], NEW_ARCHIVE.flac_files)
    assert store.read_all_profiles()[0][0] == replace(NEW_ARCHIVE.profiles[0], enabled=False)


def test_remove_needs_no_free_space(run_cli, store, monkeypatch):
    assert run_on_full_disk("remove", "ada").returncode == 0
    monkeypatch.setattr(Path, "rename", raise_disk_full)  # a directory has no room for another entry
    assert run_cli("remove", "cy").exit_code == 0
    assert [path.name for path in store.directory.iterdir()] == ["dee"]
