"""The profiles that the door scores and those that it bars, kept in sync with the profile store on disk."""

import threading
from collections.abc import Callable
from datetime import datetime

from edgeverify.common.errors import EdgeVerifyError
from edgeverify.daemon.controller import DoorController
from edgeverify.model.voiceprint import Voiceprint
from edgeverify.schema.modes import Mode
from edgeverify.schema.profiles import Profile, ProfileInfo
from edgeverify.service.stored_replay_history import StoredReplayHistory
from edgeverify.service.voiceprint_cache import VoiceprintCache


class AccessList:
    """Holds each usable profile that is enrolled in the first of `required_modes`.

    `get_local_time` returns None while the system clock is unsynchronized.
    """

    def __init__(
        self,
        voiceprint_cache: VoiceprintCache,
        required_modes: tuple[Mode, ...],
        get_local_time: Callable[[], datetime | None],
    ) -> None:
        self.voiceprint_cache = voiceprint_cache
        self.store = voiceprint_cache.store
        self.replay_history = StoredReplayHistory(self.store.directory.parent)
        self.required_modes = required_modes
        self.get_local_time = get_local_time
        self._mutex = threading.Lock()
        self._fingerprint: object = None
        self._profiles: list[Profile] = []
        self._incomplete_names: list[str] = []  # of the `_profiles` that lack a required mode

    def get_denial_reason(self, profile: Profile | ProfileInfo) -> str | None:
        """Return why `profile` cannot open the door, or None if it can."""
        info = ProfileInfo.from_profile(profile, self.get_local_time()) if isinstance(profile, Profile) else profile
        missing_modes = [mode for mode in self.required_modes if mode not in info.modes]
        return info.denial_reason or (f"not enrolled in {' and '.join(missing_modes)} mode" if missing_modes else None)

    def get_reject_reasons(self) -> dict[str, str]:
        """Return the reason of the refusal for each profile that cannot open the door at this time."""
        now = self.get_local_time()
        reasons: dict[str, str] = dict.fromkeys(self._incomplete_names, "not-enrolled")
        return reasons | {
            profile.name: reason for profile in self._profiles if (reason := profile.get_reject_reason(now))
        }

    def is_stale(self) -> bool:
        """Return whether the store changed since `reload_profiles`. Costs one `stat` per profile."""
        return self.store.compute_fingerprint() != self._fingerprint

    def reload_profiles(self, controller: DoorController) -> None:
        """Update `controller` if the list is stale. This may compute voiceprints: never call it from the audio loop."""
        with self._mutex:
            fingerprint = self.store.compute_fingerprint()
            if fingerprint == self._fingerprint:
                self._load_replay_history(self._profiles, controller)  # another process may extend it
                return
            profiles, read_problems = self.store.read_all_profiles()
            voiceprints, load_problems = self.voiceprint_cache.load_voiceprints(profiles)
            voiceprints = [voiceprint for voiceprint in voiceprints if self.required_modes[0] in voiceprint.modes]
            names = {voiceprint.name for voiceprint in voiceprints}
            profiles = [profile for profile in profiles if profile.name in names]
            if not self._load_replay_history(profiles, controller):
                return
            if profiles != self._profiles:
                self._set_profiles(profiles, voiceprints, controller)
            controller.set_fault("profiles", "; ".join(read_problems + load_problems) or None)
            self._fingerprint = fingerprint

    def _set_profiles(self, profiles: list[Profile], voiceprints: list[Voiceprint], controller: DoorController) -> None:
        with controller.mutex:  # so that no decision sees the voiceprints of one list and the limits of another
            self._profiles = profiles
            self._incomplete_names = [
                profile.name for profile in profiles if not set(self.required_modes) <= set(profile.modes)
            ]
            controller.set_voiceprints(voiceprints)

    def _load_replay_history(self, profiles: list[Profile], controller: DoorController) -> bool:
        """Return whether the histories of `profiles` are loaded. If not, authorize nobody until the next reload."""
        try:
            self.replay_history.load_profiles(profiles)
        except EdgeVerifyError:  # a take became unreadable after it was checked, which the next reload reports
            self._set_profiles([], [], controller)
            self._fingerprint = None
            return False
        controller.set_fault("replay-history", "; ".join(self.replay_history.problems) or None)
        return True
