"""Voiceprints of stored profiles, cached on disk for each model.

A profile with an unsafe mode has no voiceprint, so it is accepted in no mode.
"""

import contextlib
import io
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from edgeverify.audio.files import decode_flac
from edgeverify.common.atomic import write_atomically
from edgeverify.common.errors import UnsafeEnrollmentError
from edgeverify.enrollment.enroll import enroll
from edgeverify.model.model import Model
from edgeverify.model.voiceprint import Voiceprint
from edgeverify.schema.modes import MODES, Mode
from edgeverify.schema.profiles import Profile
from edgeverify.schema.takes import Take
from edgeverify.storage.profiles import CorruptProfileError, FlacFiles, ProfileStore
from edgeverify.storage.verdicts import VerdictCache


class VoiceprintCache:
    """A cache keyed by the profile's digest and the hash of `model`. A miss recomputes from the takes in `store`."""

    def __init__(self, store: ProfileStore, model: Model) -> None:
        self.store = store
        self.model = model
        self._verdicts = VerdictCache(store)

    def load_all_voiceprints(self) -> tuple[list[Voiceprint], list[str]]:
        """Apply `load_voiceprints` to the whole store, including disabled and expired profiles."""
        profiles, store_problems = self.store.read_all_profiles()
        voiceprints, voiceprint_problems = self.load_voiceprints(profiles)
        return voiceprints, store_problems + voiceprint_problems

    def load_voiceprints(self, profiles: Iterable[Profile]) -> tuple[list[Voiceprint], list[str]]:
        """Return the voiceprints of `profiles`, and an error message for each corrupt or unsafe one."""
        voiceprints = []
        problems = []
        for profile in profiles:
            try:
                voiceprints.append(self.load_voiceprint(profile))
            except (CorruptProfileError, UnsafeEnrollmentError) as error:
                problems.append(str(error))
        return voiceprints, problems

    def load_voiceprint(self, profile: Profile) -> Voiceprint:
        """Return the voiceprint of `profile`. Raises like `compute_voiceprint`."""
        # A voiceprint without a verdict was written by another release, whose checks may have been weaker.
        if verdict := self._verdicts.read_verdict(profile, self.model.hash):
            if verdict.problem:
                raise UnsafeEnrollmentError(verdict.problem)
            # Any failure to read the file is a cache miss.
            with contextlib.suppress(Exception), np.load(self._get_cache_path(profile)) as arrays:
                return Voiceprint.from_arrays(profile.name, dict(arrays))
        try:
            voiceprint = self.compute_voiceprint(profile, self.store.read_flac_files(profile))
        except UnsafeEnrollmentError as error:
            self._verdicts.save_verdict(profile, self.model.hash, str(error))
            raise
        self._save_voiceprint(profile, voiceprint)
        return voiceprint

    def compute_voiceprint(self, profile: Profile, flac_files: FlacFiles) -> Voiceprint:
        """Enroll `profile` from its takes in `flac_files`, without reading or writing the cache.

        Raises:
            UnsafeEnrollmentError: The takes fail the enrollment checks. The message names the profile and the modes.
            CorruptProfileError: Enrollment failed in any other way.
        """
        try:
            takes = decode_takes(profile, flac_files)
            try:
                return enroll(self.model, profile.name, takes)
            except UnsafeEnrollmentError as error:
                causes = self._find_unsafe_modes(takes) or dict.fromkeys(profile.modes, str(error))
        except Exception as error:  # one profile must not stop the daemon or an upgrade
            raise CorruptProfileError(profile.name, error) from None
        raise UnsafeEnrollmentError(_format_problem(profile.name, causes))

    def enroll_profile(
        self, profile: Profile, flac_files: FlacFiles, new_modes: Collection[Mode], labels: Sequence[str | None]
    ) -> tuple[Voiceprint, str | None]:
        """Check and store `profile`, whose takes changed in `new_modes`. The caller must hold the store's write lock.

        An unsafe mode outside `new_modes` is not an error, so that modes can be replaced one at a time. `labels`
        names each take in error messages.

        Returns:
            The voiceprint of the safe modes, and the reason why the profile remains unusable, if it does.
        """
        # Decoded from the FLAC data, so that a cache miss reproduces the same voiceprint.
        takes = decode_takes(profile, flac_files)
        causes = {}
        try:
            voiceprint = enroll(self.model, profile.name, takes, labels)
        except UnsafeEnrollmentError:
            causes = self._find_unsafe_modes([take for take in takes if take.mode not in new_modes])
            if not causes:
                raise
            indices = [index for index, take in enumerate(takes) if take.mode not in causes]
            safe_takes = [takes[index] for index in indices]
            voiceprint = enroll(self.model, profile.name, safe_takes, [labels[index] for index in indices])
        new_files = {take.file: flac_files[take.file] for take in profile.takes if take.mode in new_modes}
        self.store.write_profile(profile, new_files)
        if causes:
            problem = _format_problem(profile.name, causes)
            self._verdicts.save_verdict(profile, self.model.hash, problem)
            return voiceprint, problem
        self._save_voiceprint(profile, voiceprint)
        return voiceprint, None

    def _find_unsafe_modes(self, takes: Sequence[Take]) -> dict[Mode, str]:
        """Return the cause for each mode whose `takes` fail the enrollment checks on their own."""
        causes = {}
        for mode in MODES:
            if mode_takes := [take for take in takes if take.mode == mode]:
                try:
                    enroll(self.model, "", mode_takes)
                except UnsafeEnrollmentError as error:
                    causes[mode] = str(error)
        return causes

    def _save_voiceprint(self, profile: Profile, voiceprint: Voiceprint) -> None:
        """Write the cache entry of `profile`. An OSError is ignored, since it only causes a later cache miss."""
        buffer = io.BytesIO()
        np.savez(buffer, allow_pickle=False, **voiceprint.to_arrays())
        with contextlib.suppress(OSError):
            write_atomically(self._get_cache_path(profile), buffer.getvalue())
            self._verdicts.save_verdict(profile, self.model.hash, None)

    def _get_cache_path(self, profile: Profile) -> Path:
        return self.store.get_cache_path(profile, f"{self.model.hash[:16]}.npz")


def _format_problem(name: str, causes: Mapping[Mode, str]) -> str:
    unique_causes = "; ".join(dict.fromkeys(causes.values()))
    return f"profile {name!r} opens nothing until its {' and '.join(causes)} takes are replaced: {unique_causes}"


def decode_takes(profile: Profile, flac_files: FlacFiles) -> Sequence[Take]:
    """Decode the takes of `profile` from `flac_files` to 16 kHz mono float32, in manifest order."""
    return [
        Take(decode_flac(flac_files[take.file], take.sample_count), take.mode, take.digit) for take in profile.takes
    ]
