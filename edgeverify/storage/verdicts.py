"""Cached results of the enrollment checks on stored profiles. Importing this module loads no numpy.

A verdict is valid for one set of takes, one model and one release, so every upgrade checks every profile again.
"""

import contextlib
import functools
import hashlib
import os
from pathlib import Path

import msgspec

from edgeverify.common.atomic import write_atomically
from edgeverify.schema.profiles import Profile
from edgeverify.storage.profiles import ProfileStore


class Verdict(msgspec.Struct, frozen=True):
    """The outcome of the enrollment checks on one profile."""

    release: str  # from `compute_release_hash`
    problem: str | None  # why the profile is unsafe, or None if it passed


@functools.cache
def compute_release_hash() -> str:
    """Return a hash of the package's source. Unlike a version number, it changes whenever a check does."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py"), key=str):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


class VerdictCache:
    """The verdicts of this release on the profiles in `store`."""

    def __init__(self, store: ProfileStore) -> None:
        self._store = store
        self._release = compute_release_hash()  # now, because an upgrade may replace the source of a running daemon

    def read_verdict(self, profile: Profile, model_hash: str) -> Verdict | None:
        """Return the verdict of the model `model_hash`, or None on a cache miss."""
        try:
            verdict = msgspec.json.decode(self._get_path(profile, model_hash).read_bytes(), type=Verdict)
        except (OSError, ValueError):
            return None
        return verdict if verdict.release == self._release else None

    def save_verdict(self, profile: Profile, model_hash: str, problem: str | None) -> None:
        """Write a verdict. An OSError is ignored, since it only causes a later cache miss."""
        with contextlib.suppress(OSError):
            write_atomically(self._get_path(profile, model_hash), msgspec.json.encode(Verdict(self._release, problem)))

    def validate_changed_takes(self, profile: Profile) -> None:
        """Raise `CorruptProfileError` unless the takes match their hashes. Takes older than a verdict are not read."""
        pattern = self._store.get_cache_path(profile, "*.verdict")
        directory = pattern.parent
        verdict_paths = list(directory.glob(pattern.name))
        with contextlib.suppress(OSError):
            change_time = max((directory / take.file).stat().st_ctime_ns for take in profile.takes)
            if any(path.stat().st_mtime_ns > change_time for path in verdict_paths):
                return
        self._store.read_flac_files(profile)
        with contextlib.suppress(OSError):
            for path in verdict_paths:
                os.utime(path)

    def _get_path(self, profile: Profile, model_hash: str) -> Path:
        return self._store.get_cache_path(profile, f"{model_hash[:16]}.verdict")
