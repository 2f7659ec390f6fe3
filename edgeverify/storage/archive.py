"""Profile archives for backup and transfer: a zip file of the index `archive.json` and the takes as FLAC."""

import io
import zipfile
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, Self

import msgspec
from msgspec import Meta, Struct

from edgeverify.audio.files import decode_flac
from edgeverify.common.atomic import write_atomically
from edgeverify.common.errors import EdgeVerifyError, ProfileExistsError
from edgeverify.common.text import normalize_name
from edgeverify.schema.profiles import Profile
from edgeverify.storage.profiles import (
    MAX_PROFILES,
    CorruptProfileError,
    FlacFiles,
    ProfileStore,
    compute_flac_filename,
)

MAX_ARCHIVE_BYTES = 256 * 2**20  # applies to both the compressed and the uncompressed size

_INDEX_FILE = "archive.json"
# The exceptions that zipfile, zlib and msgspec raise on malformed input.
_PARSE_ERRORS = (zipfile.BadZipFile, zlib.error, KeyError, ValueError, EOFError, RuntimeError, OverflowError, OSError)


class _Index(Struct, forbid_unknown_fields=True):
    format: Literal[1]
    profiles: Annotated[list[Profile], Meta(min_length=1, max_length=MAX_PROFILES)]


@dataclass(frozen=True)
class Archive:
    """Profiles and all of their encoded takes, in memory."""

    profiles: Sequence[Profile]
    flac_files: FlacFiles

    @classmethod
    def from_store(cls, store: ProfileStore, names: Iterable[str]) -> tuple[Self, list[str]]:
        """Return the archive of those `names` that `read_archive` would accept, and an error message for each other."""
        profiles = []
        flac_files: dict[str, bytes] = {}
        problems = []
        for name in names:
            try:
                profile = store.read_profile(name)
                profile_files = store.read_flac_files(profile)
            except EdgeVerifyError as error:
                problems.append(str(error))
                continue
            try:
                _validate_takes(profile, profile_files)
            except (EdgeVerifyError, *_PARSE_ERRORS) as error:
                problems.append(str(CorruptProfileError(name, error)))
                continue
            profiles.append(profile)
            flac_files.update(profile_files)
        return cls(list(dict.fromkeys(profiles)), flac_files), problems

    def check_importable(self, store: ProfileStore, replace: bool) -> None:
        """Raise `EdgeVerifyError` if `store` lacks capacity, or if a name exists in it and `replace` is false."""
        existing_names = [repr(profile.name) for profile in self.profiles if profile.name in store]
        if existing_names and not replace:
            raise ProfileExistsError(f"already enrolled: {', '.join(existing_names)}")
        store.check_capacity(*(profile.name for profile in self.profiles))

    def import_profiles(self, store: ProfileStore, replace: bool) -> None:
        """Write every profile to `store`, or none: also if the disk fills or the process is killed."""
        with store.acquire_write_lock():
            self.check_importable(store, replace)
            store.write_profiles(self.profiles, self.flac_files)


def write_archive(path: Path, archive: Archive) -> None:
    """Write `archive` to `path` atomically, with mode 0600."""
    buffer = io.BytesIO()
    index = msgspec.json.format(msgspec.json.encode(_Index(1, list(archive.profiles))))
    with zipfile.ZipFile(buffer, "w") as zip_file:
        for filename, data in {_INDEX_FILE: index, **archive.flac_files}.items():
            zip_file.writestr(filename, data)  # unzip extracts the member with mode 0600
    _validate_archive_size(buffer.tell())
    try:
        write_atomically(path, buffer.getvalue())
    except OSError as error:
        raise EdgeVerifyError(f"cannot write {path}: {error.strerror}: choose another path") from None


def read_archive(path: Path) -> Archive:
    """Read and validate the whole archive at `path` in memory. Member names are never used as paths."""
    if not path.is_file():
        raise EdgeVerifyError(f"{path}: no such file: give an archive made by `edgeverify export`")
    with path.open("rb") as file:
        try:
            _validate_archive_size(path.stat().st_size)
            with zipfile.ZipFile(file) as zip_file:
                return _parse_archive(zip_file)
        except _PARSE_ERRORS as error:
            raise EdgeVerifyError(
                f"{path}: not an intact archive of this version ({error}): create one with `edgeverify export`"
            ) from None
        except EdgeVerifyError as error:
            raise EdgeVerifyError(f"{path}: {error}") from None


def _validate_archive_size(byte_count: int) -> None:
    if byte_count > MAX_ARCHIVE_BYTES:
        raise EdgeVerifyError(
            f"an archive holds at most {MAX_ARCHIVE_BYTES // 2**20} MiB, got {byte_count} bytes: "
            "export fewer profiles at a time"
        )


def _parse_archive(zip_file: zipfile.ZipFile) -> Archive:
    _validate_archive_size(sum(member.file_size for member in zip_file.infolist()))
    profiles = msgspec.json.decode(_read_member(zip_file, _INDEX_FILE), type=_Index).profiles
    names = [profile.name for profile in profiles]
    if names != list(dict.fromkeys(map(normalize_name, names))):
        raise ValueError("a profile name is duplicated or not normalized")
    flac_files = {}
    for filename in {take.file for profile in profiles for take in profile.takes}:
        flac_files[filename] = _read_member(zip_file, filename)
        if compute_flac_filename(flac_files[filename]) != filename:
            raise ValueError(f"{filename} does not match its hash")
    for profile in profiles:
        _validate_takes(profile, flac_files)
    return Archive(profiles, flac_files)


def _validate_takes(profile: Profile, flac_files: FlacFiles) -> None:
    """Raise unless `profile` is within the size limits and each take decodes to its `sample_count`."""
    profile.validate_size()
    for take in profile.takes:
        decode_flac(flac_files[take.file], take.sample_count)


def _read_member(zip_file: zipfile.ZipFile, filename: str) -> bytes:
    """Read at most the member's declared size. zipfile bounds its output only for stored and deflated members."""
    member = zip_file.getinfo(filename)
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"unsupported compression method {member.compress_type}")
    with zip_file.open(member) as file:
        return file.read(member.file_size)
