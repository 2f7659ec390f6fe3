"""The profile store: its location, permissions, atomicity, limits and profile names."""

import errno
import os
import stat
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from edgeverify.common.errors import EdgeVerifyError
from edgeverify.common.paths import get_state_directory
from edgeverify.common.text import escape_control_characters, normalize_name
from edgeverify.schema.profiles import Profile, StoredTake
from edgeverify.storage.profiles import MAX_PROFILES, ProfileStore, compute_flac_filename


def store_profile(store, name, *take_contents):
    files = {compute_flac_filename(data): data for data in take_contents}
    takes = tuple(StoredTake(filename, 16000, "free") for filename in files)
    profile = Profile(name=name, enabled=True, until=None, takes=takes)
    with store.acquire_write_lock():
        store.write_profile(profile, files)
    return profile


@pytest.fixture
def store(state_directory):
    return ProfileStore(state_directory)


def test_state_directory_precedence_is_argument_environment_platform(state_directory, tmp_path, monkeypatch):
    assert get_state_directory(tmp_path / "argument") == tmp_path / "argument"
    assert get_state_directory() == state_directory
    monkeypatch.delenv("EDGEVERIFY_STATE")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    assert get_state_directory() == tmp_path / "edgeverify"


def test_files_have_no_group_or_other_permissions(store, state_directory):
    store_profile(store, "ada", b"one")
    paths = [state_directory, *state_directory.rglob("*")]
    assert {(path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in paths} == {(True, 0o700), (False, 0o600)}


def test_replace_and_remove_delete_stale_files(store):
    old_profile = store_profile(store, "ada", b"old")
    store.get_cache_path(old_profile, "model.npz").touch()
    store_profile(store, "ada", b"new")
    assert {path.name for path in (store.directory / "ada").iterdir()} == {
        "profile.json",
        compute_flac_filename(b"new"),
    }
    with store.acquire_write_lock():
        store.remove_profile("ada")
    assert list(store.directory.iterdir()) == []


@pytest.mark.parametrize("pattern", ["profile.json", "*.flac"])
@pytest.mark.parametrize("content", [None, b"", b"\0" * 200, b'{"format": 2}'])
def test_corrupt_profile_is_reported_and_skipped(store, pattern, content):
    store_profile(store, "ada", b"one")
    valid_profile = store_profile(store, "ben", b"two")
    path = next((store.directory / "ada").glob(pattern))
    if content is None:
        path.unlink()
    else:
        path.write_bytes(content)
    profiles, [problem] = store.read_all_profiles()
    assert profiles == [valid_profile]
    assert "'ada'" in problem


@pytest.mark.parametrize("name", ["ada", "ben"])
@pytest.mark.parametrize("successful_fsync_count", range(4))
def test_full_disk_leaves_store_unchanged(store, monkeypatch, name, successful_fsync_count):
    store_profile(store, "ada", b"old")
    expected_paths = sorted(store.directory.rglob("*"))
    remaining_calls = iter(range(successful_fsync_count))

    def simulate_fsync(_descriptor):
        if next(remaining_calls, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", simulate_fsync)
    with pytest.raises(EdgeVerifyError, match="No space left"):
        store_profile(store, name, b"new")
    assert sorted(store.directory.rglob("*")) == expected_paths
    assert list(store.read_flac_files(store.read_profile("ada")).values()) == [b"old"]


def test_concurrent_writers_lose_no_updates(store):
    store_profile(store, "ada", b"first")

    def add_take(data):
        with store.acquire_write_lock():
            profile = store.read_profile("ada")
            take = StoredTake(compute_flac_filename(data), 1, "free")
            store.write_profile(replace(profile, takes=(*profile.takes, take)), {take.file: data})

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(add_take, [bytes([index]) for index in range(12)]))
    assert len(store.read_flac_files(store.read_profile("ada"))) == 13


def test_profile_count_is_limited(store):
    store_profile(store, "ada", b"one")
    for index in range(MAX_PROFILES - 1):
        (store.directory / str(index)).mkdir()
    store_profile(store, "ada", b"two")
    with pytest.raises(EdgeVerifyError, match="at most 100 profiles"):
        store_profile(store, "ben", b"one")


def test_expiry_date_is_inclusive_and_requires_synchronized_clock():
    profile = Profile(name="ada", enabled=True, until=date(2030, 5, 17), takes=())
    assert profile.get_denial_reason(datetime(2030, 5, 17, 23, 59)) is None
    assert profile.get_denial_reason(datetime(2030, 5, 18)) == "expired"
    assert "clock" in profile.get_denial_reason(None)
    assert replace(profile, until=None).get_denial_reason(None) is None
    assert replace(profile, enabled=False).get_denial_reason(datetime(2030, 1, 1)) == "disabled"


@pytest.mark.parametrize("name", ["Zoë O'Neil", "山田\u3000太郎", "فاطمة", "می\u200cنو", "[red]a+b#", "🙂" * 60])
def test_unicode_name_round_trips(store, name):
    store_profile(store, name, b"one")
    assert store.list_names() == [name]
    assert store.read_profile(unicodedata.normalize("NFD", name)).name == name


@pytest.mark.parametrize(
    "name", ["", " ", ".", "..", "../x", "a/b", "a\\b", "-x", " ada", "a\nb", "\x1b[2J", "a\0", "\u202eada", "x" * 61]
)
def test_invalid_name_is_rejected(name):
    with pytest.raises(EdgeVerifyError, match="cannot be a name"):
        normalize_name(name)


@given(st.text(st.characters(exclude_categories=()) | st.sampled_from("./\\ \n\x1b\u200d"), max_size=70))
def test_arbitrary_name_is_rejected_or_is_one_path_component(text):
    try:
        name = normalize_name(text)
    except EdgeVerifyError as error:
        assert escape_control_characters(str(error)) == str(error)
        return
    assert normalize_name(name) == name == escape_control_characters(name)
    assert os.path.split(os.path.normpath(f"/profiles/{name}")) == ("/profiles", name)
    assert len(os.fsencode(name)) <= 255
