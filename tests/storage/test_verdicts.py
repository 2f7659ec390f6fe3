"""`list` reads no unchanged take, and still names every profile that is known to be corrupt."""

import os
from pathlib import Path

import pytest

from edgeverify.storage.profiles import ProfileStore
from tests.support.polling import wait_until


@pytest.fixture
def take_path(enrolled_state_directory, run_cli):
    """One of ada's takes, after a `list` has validated it."""
    path = next(enrolled_state_directory.glob("profiles/ada/*.flac"))
    change_time = max(path.stat().st_ctime_ns for path in enrolled_state_directory.rglob("*.flac"))
    wait_until(lambda: enrolled_state_directory.touch() or enrolled_state_directory.stat().st_mtime_ns > change_time)
    assert run_cli("list").stderr == ""
    return path


def test_list_reports_take_that_was_overwritten_with_same_size_and_time(take_path, run_cli):
    stats = take_path.stat()
    take_path.write_bytes(bytes(stats.st_size))
    os.utime(take_path, ns=(stats.st_atime_ns, stats.st_mtime_ns))
    assert "'ada' is unusable" in run_cli("list").stderr


def test_list_reports_missing_take(take_path, run_cli):
    take_path.unlink()
    assert "'ada' is unusable" in run_cli("list").stderr


def test_list_reports_media_error_once_takes_have_been_read(take_path, state_directory, run_cli, monkeypatch):
    read_bytes = Path.read_bytes
    monkeypatch.setattr(Path, "read_bytes", lambda path: b"" if path == take_path else read_bytes(path))
    assert run_cli("list").stderr == ""
    assert len(ProfileStore(state_directory).read_all_profiles()[1]) == 1
    assert "'ada' is unusable" in run_cli("list").stderr
