"""Export and import of profile archives, including malformed ones."""

import io
import json
import stat
import tempfile
import zipfile
from datetime import date
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgeverify.audio.files import encode_flac
from edgeverify.common.errors import EdgeVerifyError
from edgeverify.schema.profiles import Profile, StoredTake
from edgeverify.storage.archive import MAX_ARCHIVE_BYTES, Archive, read_archive, write_archive
from edgeverify.storage.profiles import ProfileStore, compute_flac_filename

FLAC_DATA = encode_flac(np.linspace(-0.5, 0.5, 400, dtype=np.float32))
FILENAME = compute_flac_filename(FLAC_DATA)
ARCHIVE = Archive(
    [
        Profile(name="Zoë", enabled=True, until=None, takes=(StoredTake(FILENAME, 400, "free"),)),
        Profile(
            name="guest", enabled=False, until=date(2030, 1, 2), takes=(StoredTake(FILENAME, 400, "challenge", 7),)
        ),
    ],
    {FILENAME: FLAC_DATA},
)
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8) | st.sampled_from(["../x", "phrase"]),
    lambda children: st.lists(children, max_size=2) | st.dictionaries(st.text(max_size=4), children, max_size=2),
    max_leaves=3,
)


@pytest.fixture(scope="module")
def archive_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("archive") / "valid.zip"
    write_archive(path, ARCHIVE)
    return path


def read_index(path):
    with zipfile.ZipFile(path) as zip_file:
        return json.loads(zip_file.read("archive.json"))


def build_zip(index, **extra_members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as zip_file:
        for name, data in ({"archive.json": json.dumps(index), FILENAME: FLAC_DATA} | extra_members).items():
            zip_file.writestr(name, data)
    return buffer.getvalue()


def import_bytes(data):
    """Import `data` into an empty store and return its profiles, or None if the import failed and wrote nothing."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "in.zip")
        path.write_bytes(data)
        store = ProfileStore(Path(directory, "state"))
        try:
            read_archive(path).import_profiles(store, replace=False)
        except EdgeVerifyError:
            assert list(Path(directory).iterdir()) == [path]
            return None
        profiles, problems = store.read_all_profiles()
        assert not problems
        files = {file for file in Path(directory).rglob("*") if file.is_file()} - {path}
        assert files == {
            store.directory / profile.name / filename for profile in profiles for filename in (FILENAME, "profile.json")
        }
        return profiles


def test_import_and_export_round_trip(run_cli, archive_path, tmp_path):
    output_path = tmp_path / "out.zip"
    assert run_cli("import", archive_path).stdout.splitlines() == [
        "Imported Zoë (free): enabled",
        "Imported guest (challenge): disabled, last day 2030-01-02",
    ]
    assert run_cli("export", output_path).exit_code == 0
    assert stat.S_IMODE(output_path.stat().st_mode) == 0o600
    assert read_archive(output_path) == ARCHIVE
    assert run_cli("export", output_path, "guest").exit_code == 2
    assert run_cli("export", output_path, "guest", "--replace").exit_code == 0
    assert read_archive(output_path).profiles == ARCHIVE.profiles[1:]


def test_name_conflict_imports_no_profile(run_cli, archive_path, state_directory):
    run_cli("import", archive_path)
    run_cli("remove", "Zoë")
    result = run_cli("import", archive_path)
    assert (result.exit_code, ProfileStore(state_directory).list_names()) == (2, ["guest"])
    assert "--replace" in result.stderr
    assert run_cli("import", archive_path, "--replace").exit_code == 0
    assert ProfileStore(state_directory).list_names() == ["Zoë", "guest"]


def test_dry_run_lists_profiles_and_writes_nothing(run_cli, archive_path, state_directory):
    assert "Would import Zoë" in run_cli("import", archive_path, "--dry-run").stdout
    assert not state_directory.exists()


def test_unreferenced_members_are_not_extracted(archive_path):
    data = build_zip(read_index(archive_path), **{"../../x": b"x", "__MACOSX/a": b""})
    assert import_bytes(data) == ARCHIVE.profiles


@pytest.mark.parametrize(
    "invalid_fields",
    [
        {"name": "../x"},
        {"name": "Zoë"},
        {"format": 3},
        {"schedule": ["weekdays"]},
        {"takes": [{"file": "../in.zip", "frames": 400, "mode": "free"}]},
        {"takes": [{"file": FILENAME, "frames": 399, "mode": "free"}]},
        {"takes": [{"file": FILENAME, "frames": 400, "mode": "free"}] * 501},
    ],
)
def test_one_invalid_profile_rejects_archive(archive_path, invalid_fields):
    index = read_index(archive_path)
    index["profiles"][1] |= invalid_fields
    assert import_bytes(build_zip(index)) is None


def test_oversized_archive_is_rejected_before_decompression(tmp_path):
    with zipfile.ZipFile(tmp_path / "large.zip", "w") as zip_file:
        zip_file.writestr("archive.json", b"")
        zip_file.getinfo("archive.json").file_size = MAX_ARCHIVE_BYTES + 1
    with pytest.raises(EdgeVerifyError, match="at most 256 MiB"):
        read_archive(tmp_path / "large.zip")


@settings(max_examples=300)
@given(st.data())
def test_corrupt_bytes_import_identical_profiles_or_none(archive_path, data):
    corrupt_bytes = bytearray(archive_path.read_bytes())
    start = data.draw(st.integers(0, len(corrupt_bytes)))
    patch = data.draw(st.binary(max_size=4))
    replaced_byte_count = data.draw(st.sampled_from([len(patch), 0, 50, len(corrupt_bytes)]))
    corrupt_bytes[start : start + replaced_byte_count] = patch
    assert import_bytes(corrupt_bytes) in (None, ARCHIVE.profiles)


@settings(max_examples=200)
@given(st.data(), JSON_VALUES)
def test_arbitrary_index_value_imports_all_profiles_or_none(archive_path, data, value):
    index = read_index(archive_path)
    profile = index["profiles"][1]
    json_object = data.draw(st.sampled_from([index, profile, profile["takes"][0]]))
    json_object[data.draw(st.sampled_from([*json_object, "unknown"]))] = value
    profiles = import_bytes(build_zip(index))
    assert profiles is None or len(profiles) == 2
