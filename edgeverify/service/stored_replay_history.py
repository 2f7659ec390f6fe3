"""The replay history of a state directory, which the door and `verify` share."""

import contextlib
from collections.abc import Iterable
from pathlib import Path

from edgeverify.audio.files import decode_flac
from edgeverify.common.errors import EdgeVerifyError
from edgeverify.model.fingerprints import Fingerprint, FingerprintHistory
from edgeverify.schema.profiles import Profile
from edgeverify.service.warm_up import compile_replay_search
from edgeverify.storage.profiles import ProfileStore
from edgeverify.storage.replay_files import ReplayFiles
from edgeverify.verification.replay_history import ReplayHistory, compute_take_fingerprint


class StoredReplayHistory(ReplayHistory):
    """A `ReplayHistory` that `load_profiles` reads and `save_changes` writes. Verification itself does no I/O.

    Several processes may share the files: a writer that finds a newer file applies its utterances to that one.
    """

    def __init__(self, state_directory: Path) -> None:
        super().__init__()
        self._store = ProfileStore(state_directory)
        self._files = ReplayFiles(state_directory)
        self._profiles: dict[str, Profile] = {}
        self._file_versions: dict[str, object] = {}  # of the file that the history in memory extends
        self._unsaved_fingerprints: dict[str, list[Fingerprint]] = {}
        self._corrupt_names: set[str] = set()  # whose corrupt file is not replaced yet
        self._problems: dict[str, str] = {}

    @property
    def problems(self) -> list[str]:
        """One message for each history that this object found corrupt."""
        return list(self._problems.values())

    def load_profiles(self, profiles: Iterable[Profile]) -> None:
        """Load what changed for `profiles`, and drop removed profiles. Without a change, this costs only `stat` calls.

        Raises `CorruptProfileError` if an enrollment take is required and cannot be read.
        """
        compile_replay_search()
        for name in list(self._profiles):
            if name not in self._store:
                self.remove_profile(name)
        for profile in profiles:
            if self._refresh_profile(profile):
                with contextlib.suppress(EdgeVerifyError):  # the takes can be fingerprinted again
                    self._save_profile(profile)

    def save_changes(self) -> None:
        """Write each history that has new utterances. Raises `EdgeVerifyError` on failure, and can be called again."""
        for name in list(self._unsaved_fingerprints):
            if profile := self._profiles.get(name):
                self._save_profile(profile)

    def remove_profile(self, name: str) -> None:
        with self._mutex:
            super().remove_profile(name)
            self._corrupt_names.discard(name)
            for values in (self._profiles, self._file_versions, self._unsaved_fingerprints, self._problems):
                values.pop(name, None)

    def _add_fingerprint(self, name: str, fingerprint: Fingerprint) -> None:
        if name in self._profiles:
            super()._add_fingerprint(name, fingerprint)
            self._unsaved_fingerprints.setdefault(name, []).append(fingerprint)

    def _refresh_profile(self, profile: Profile) -> bool:
        """Read the history if its file or `profile` changed, and return whether the file's takes are out of date."""
        name = profile.name
        version = self._files.get_version(name)
        if self._profiles.get(name) == profile and self._file_versions.get(name) == version:
            return False
        stored = self._read_history(name)
        sample_counts = {take.file: take.sample_count for take in profile.takes}
        new_fingerprints: list[tuple[Fingerprint, str | None]] = []
        if missing_files := sorted(sample_counts.keys() - stored.take_ids):  # slow, so the mutex is not held
            flac_files = self._store.read_flac_files(profile)
            for file in missing_files:
                samples = decode_flac(flac_files[file], sample_counts[file])
                new_fingerprints.append((compute_take_fingerprint(samples), file))
        with self._mutex:
            if self._files.get_version(name) == version:
                new_fingerprints += [(fingerprint, None) for fingerprint in self._unsaved_fingerprints.get(name, ())]
                self._histories[name] = stored.retain_take_ids(sample_counts).append_fingerprints(new_fingerprints)
                self._profiles[name] = profile
                self._file_versions[name] = version
                return stored.take_ids != sample_counts.keys()
        return self._refresh_profile(profile)  # another writer replaced the file meanwhile

    def _read_history(self, name: str) -> FingerprintHistory:
        self._corrupt_names.discard(name)
        try:
            return FingerprintHistory.from_bytes(self._files.get_path(name).read_bytes())
        except FileNotFoundError:
            pass
        except (OSError, ValueError) as error:
            self._corrupt_names.add(name)
            self._problems[name] = (
                f"the replay history of {name!r} was corrupt ({error}) and restarted from the enrollment takes, "
                "so earlier recordings are not recognized: check the disk, and enroll a new passphrase"
            )
        return FingerprintHistory()

    def _save_profile(self, profile: Profile) -> None:
        name = profile.name
        while True:
            with self._files.acquire_write_lock(), self._mutex:
                if name not in self._store:
                    self.remove_profile(name)
                    return
                if name in self._profiles and self._files.get_version(name) == self._file_versions[name]:
                    self._files.write_history(name, self.export_profile(name), name in self._corrupt_names)
                    self._file_versions[name] = self._files.get_version(name)
                    self._corrupt_names.discard(name)
                    self._unsaved_fingerprints.pop(name, None)
                    return
            self._refresh_profile(self._store.read_profile(name))
