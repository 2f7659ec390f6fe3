"""The profile store: one directory for each profile, holding the manifest `profile.json` and the takes as FLAC.

FLAC files are content-addressed and immutable, so replacing the manifest commits a change atomically. Readers
take no lock, and also honor two names that a writer creates by renaming:

- `.committed/NAME` supersedes `NAME`. One rename thus commits many profiles, which are moved into place afterwards.
- `NAME/disabled.json` is a renamed manifest, and its presence disables the profile. Renaming needs no free space.
"""

import contextlib
import hashlib
import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from edgeverify.common.atomic import sync_directory, write_atomically
from edgeverify.common.directory_lock import lock_directory
from edgeverify.common.errors import EdgeVerifyError
from edgeverify.common.text import normalize_name
from edgeverify.schema.profiles import Profile

MAX_PROFILES = 100

_MANIFEST_FILE = "profile.json"
_DISABLED_MANIFEST_FILE = "disabled.json"
# These cannot collide with a profile, whose name never starts with a dot.
_STAGING_DIRECTORY = ".partial"
_COMMITTED_DIRECTORY = ".committed"

FlacFiles = Mapping[str, bytes]  # encoded takes, indexed by filename


class CorruptProfileError(EdgeVerifyError):
    """The manifest or a take of the profile `name` is missing or invalid."""

    def __init__(self, name: str, cause: object) -> None:
        super().__init__(
            f"profile {name!r} is unusable ({cause}): import a backup of it, or remove it and enroll again"
        )


def compute_flac_filename(flac_data: bytes) -> str:
    """Return the content-addressed filename of an encoded take."""
    return f"{hashlib.sha256(flac_data).hexdigest()[:32]}.flac"


class ProfileStore:
    """The profiles in `state_directory`. Writes, except `disable_profile`, require `acquire_write_lock`."""

    def __init__(self, state_directory: Path) -> None:
        self.directory = state_directory / "profiles"
        self._staging_directory = self.directory / _STAGING_DIRECTORY
        self._committed_directory = self.directory / _COMMITTED_DIRECTORY

    def __contains__(self, name: str) -> bool:
        return self._get_profile_directory(name).is_dir()

    def list_names(self) -> list[str]:
        """Return the sorted names of all profiles, including corrupt ones."""
        # Profiles move from the first directory to the second, so this order misses none.
        names = {path.name for path in _list_directory(self._committed_directory)}
        names |= {path.name for path in _list_directory(self.directory) if path.is_dir() and path.name[0] != "."}
        return sorted(names)

    def compute_fingerprint(self) -> object:
        """Return a value that changes whenever a manifest does. Costs one `stat` per profile."""
        try:
            paths = [*self._committed_directory.glob("*/*.json"), *self.directory.glob("[!.]*/*.json")]
            manifest_stats = {path: path.stat() for path in paths}
        except OSError:
            return object()  # a write is in progress; this compares unequal to every fingerprint
        return {path: (stat.st_ino, stat.st_ctime_ns) for path, stat in manifest_stats.items()}

    def read_profile(self, name: str) -> Profile:
        """Return the manifest of `name`, without checking its takes."""
        directory = self._find_profile_directory(name)
        try:
            profile = _read_manifest(directory)
        except (OSError, ValueError) as error:
            raise CorruptProfileError(name, error) from None
        if profile.name != directory.name:
            raise CorruptProfileError(name, f"its manifest has the name {profile.name!r}")
        return profile

    def read_all_profiles(
        self, validate_takes: Callable[[Profile], object] | None = None
    ) -> tuple[list[Profile], list[str]]:
        """Return the profiles whose manifest and takes are valid, and an error message for each of the others.

        `validate_takes` raises `CorruptProfileError`. The default is `read_flac_files`.
        """
        profiles = []
        problems = []
        for name in self.list_names():
            try:
                profile = self.read_profile(name)
                (validate_takes or self.read_flac_files)(profile)
                profiles.append(profile)
            except EdgeVerifyError as error:
                problems.append(str(error))
        return profiles, problems

    def read_flac_files(self, profile: Profile) -> FlacFiles:
        """Return the encoded takes of `profile`, after checking each against the hash in its filename."""
        directory = self._get_profile_directory(profile.name)
        try:
            flac_files = {take.file: (directory / take.file).read_bytes() for take in profile.takes}
        except OSError as error:
            raise CorruptProfileError(profile.name, error) from None
        for filename, flac_data in flac_files.items():
            if compute_flac_filename(flac_data) != filename:
                with contextlib.suppress(OSError):
                    os.utime(directory / filename)  # a media error changes no timestamp, which `VerdictCache` relies on
                raise CorruptProfileError(profile.name, f"{filename} does not match its hash")
        return flac_files

    def get_cache_path(self, profile: Profile, key: str) -> Path:
        """Return a path for data derived from the takes of `profile`. The file is deleted when the takes change."""
        return self._get_profile_directory(profile.name) / f"{profile.digest}-{key}"

    def check_capacity(self, *names: str) -> None:
        """Raise `EdgeVerifyError` if adding `names` would exceed `MAX_PROFILES`."""
        if len({*self.list_names(), *names}) > MAX_PROFILES:
            raise EdgeVerifyError(f"the store holds at most {MAX_PROFILES} profiles: remove some first")

    @contextlib.contextmanager
    def acquire_write_lock(self, blocking: bool = True) -> Iterator[None]:
        """Create the store if necessary and lock it against other writers. An OSError becomes `EdgeVerifyError`."""
        with self._translate_write_errors(), contextlib.ExitStack() as stack:
            self.directory.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.directory.mkdir(mode=0o700, exist_ok=True)
            stack.enter_context(lock_directory(self.directory, blocking))
            self._remove_staging_directory()
            self._move_committed_profiles()
            stack.callback(self._remove_staging_directory)
            yield

    def write_profile(self, profile: Profile, flac_files: FlacFiles) -> None:
        """Create or replace `profile` atomically. `flac_files` must hold every take that is not stored yet."""
        profile.validate_size()
        self.check_capacity(profile.name)
        directory = self._get_profile_directory(profile.name)
        filenames = _write_profile_directory(self._staging_directory, profile, flac_files)
        if not directory.exists():
            self._staging_directory.rename(directory)
            sync_directory(self.directory)
            return
        for filename in filenames:  # the manifest is last, so it never references a missing take
            (self._staging_directory / filename).replace(directory / filename)
            sync_directory(directory)
        self._staging_directory.rmdir()
        referenced_filenames = {_MANIFEST_FILE, _DISABLED_MANIFEST_FILE, *(take.file for take in profile.takes)}
        for path in directory.iterdir():
            if path.name not in referenced_filenames and not path.name.startswith(profile.digest):
                path.unlink(missing_ok=True)

    def write_profiles(self, profiles: Sequence[Profile], flac_files: FlacFiles) -> None:
        """Create or replace all of `profiles`, or none. `flac_files` must hold all of their takes."""
        self.check_capacity(*(profile.name for profile in profiles))
        self._staging_directory.mkdir(mode=0o700)
        for profile in profiles:
            profile.validate_size()
            profile_files = {take.file: flac_files[take.file] for take in profile.takes}
            _write_profile_directory(self._staging_directory / normalize_name(profile.name), profile, profile_files)
        sync_directory(self._staging_directory)
        self._staging_directory.rename(self._committed_directory)
        try:
            sync_directory(self.directory)
        except OSError:
            self._committed_directory.rename(self._staging_directory)
            raise
        with contextlib.suppress(OSError):  # the change is committed, and the next writer tries again
            self._move_committed_profiles()

    def write_manifest(self, profile: Profile) -> None:
        """Store the `enabled`, `until` and `schedule` of `profile`, whose takes must be the stored ones."""
        directory = self._find_profile_directory(profile.name)
        manifest_path = directory / _MANIFEST_FILE
        disabled_path = directory / _DISABLED_MANIFEST_FILE
        if disabled_path.exists():
            # A rename, unlike an unlink, cannot delete the only manifest after a concurrent `disable_profile`.
            write_atomically(disabled_path, _encode_manifest(profile))
            disabled_path.replace(manifest_path)
            sync_directory(directory)
        else:
            write_atomically(manifest_path, _encode_manifest(profile))

    def disable_profile(self, name: str) -> Profile:
        """Disable `name` durably and return its manifest. This needs neither free space nor the write lock."""
        while (profile := self.read_profile(name)).enabled:
            directory = self._get_profile_directory(name)
            with self._translate_write_errors(), contextlib.suppress(FileNotFoundError):  # renamed concurrently
                (directory / _MANIFEST_FILE).replace(directory / _DISABLED_MANIFEST_FILE)
                sync_directory(directory)
        # If possible, restore the usual layout, which is the only one that earlier releases can read.
        with contextlib.suppress(EdgeVerifyError), self.acquire_write_lock(blocking=False):
            self.write_manifest(self.read_profile(name))
        return profile

    def remove_profile(self, name: str) -> None:
        """Delete the manifest, takes and caches of `name`: atomically, unless the disk is too full for a rename."""
        directory = self._find_profile_directory(name)
        try:
            directory.rename(self._staging_directory)
        except OSError:
            shutil.rmtree(directory)
        sync_directory(directory.parent)
        self._remove_staging_directory()

    def _get_profile_directory(self, name: str) -> Path:
        name = normalize_name(name)
        committed_directory = self._committed_directory / name
        return committed_directory if committed_directory.is_dir() else self.directory / name

    def _find_profile_directory(self, name: str) -> Path:
        if name not in self:
            raise EdgeVerifyError(f"nobody named {name!r} is enrolled: `edgeverify list` shows the profiles")
        return self._get_profile_directory(name)

    def _move_committed_profiles(self) -> None:
        """Finish `write_profiles`. No step changes what readers see, so any step may be interrupted."""
        committed_paths = _list_directory(self._committed_directory)
        for path in committed_paths:
            if (superseded_path := self.directory / path.name).is_dir() and not superseded_path.is_symlink():
                shutil.rmtree(superseded_path)
            else:
                superseded_path.unlink(missing_ok=True)
        with contextlib.suppress(OSError):  # a full disk must not prevent a removal
            for path in committed_paths:
                path.rename(self.directory / path.name)
            self._committed_directory.rmdir()
            sync_directory(self.directory)

    def _remove_staging_directory(self) -> None:
        shutil.rmtree(self._staging_directory, ignore_errors=True)

    @contextlib.contextmanager
    def _translate_write_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise EdgeVerifyError(
                f"cannot write to {self.directory}: {error.strerror}: check its free space and permissions"
            ) from None


def _list_directory(directory: Path) -> list[Path]:
    try:
        return list(directory.iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return []


def _read_manifest(directory: Path) -> Profile:
    disabled_path = directory / _DISABLED_MANIFEST_FILE
    try:
        profile = msgspec.json.decode((directory / _MANIFEST_FILE).read_bytes(), type=Profile)
    except FileNotFoundError:
        if not disabled_path.exists():
            raise
        return replace(msgspec.json.decode(disabled_path.read_bytes(), type=Profile), enabled=False)
    return replace(profile, enabled=False) if disabled_path.exists() else profile


def _encode_manifest(profile: Profile) -> bytes:
    return msgspec.json.format(msgspec.json.encode(profile))


def _write_profile_directory(directory: Path, profile: Profile, flac_files: FlacFiles) -> list[str]:
    """Create `directory` with `flac_files` and the manifest, and return the filenames in that order."""
    directory.mkdir(mode=0o700)
    files = {**flac_files, _MANIFEST_FILE: _encode_manifest(profile)}
    for filename, data in files.items():
        write_atomically(directory / filename, data)
    return list(files)
