"""The in-process `SpeakerService`. The daemon also uses it to handle socket requests."""

from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import nullcontext
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from edgeverify.common.arrays import Floats
from edgeverify.common.errors import EdgeVerifyError, UnsafeEnrollmentError
from edgeverify.schema.profiles import AccessLimits, Profile, ProfileInfo, ProfileList
from edgeverify.schema.requests import (
    EnrollmentEvent,
    EnrollmentRequest,
    EnrollmentResult,
    VerificationEvent,
    VerificationRequest,
)
from edgeverify.schema.takes import Take
from edgeverify.storage.model_paths import compute_model_hash
from edgeverify.storage.profiles import CorruptProfileError, FlacFiles, ProfileStore
from edgeverify.storage.replay_files import ReplayFiles
from edgeverify.storage.verdicts import Verdict, VerdictCache

if TYPE_CHECKING:
    from edgeverify.model.model import Model
    from edgeverify.service.enrollment import EnrollmentService
    from edgeverify.service.stored_replay_history import StoredReplayHistory
    from edgeverify.service.verification import AudioStreamFactory, VerificationService
    from edgeverify.service.voiceprint_cache import VoiceprintCache

# Checking a profile takes as long as enrolling it. A deferred check still runs before the profile is first scored.
MAX_IMMEDIATE_CHECKS = 10


class LocalSpeakerService:
    """Implements `SpeakerService`, which documents the methods.

    Args:
        state_directory: Holds the profiles and the user's calibration.
        model: A loaded model, or a name or path that is loaded on first use. None is the selected model.
        open_microphone: Called once for each live enrollment or verification.
        get_local_time: Returns the local time, or None while the clock is not synchronized.
        replay_history: That of `state_directory`, if the caller has it in memory.
    """

    def __init__(
        self,
        state_directory: Path,
        model: "str | Model | None",
        open_microphone: "AudioStreamFactory",
        get_local_time: Callable[[], datetime | None] = datetime.now,
        replay_history: "StoredReplayHistory | None" = None,
    ) -> None:
        self._replay_history = replay_history
        self._state_directory = state_directory
        self._store = ProfileStore(state_directory)
        self._model = model
        self._open_microphone = open_microphone
        self._get_local_time = get_local_time

    def list_profiles(self, allow_unchecked: bool = False) -> ProfileList:
        profiles, problems = self._store.read_all_profiles(VerdictCache(self._store).validate_changed_takes)
        return ProfileList(self.describe_profiles(profiles, allow_unchecked), problems)

    def remove_profile(self, name: str) -> None:
        with self._store.acquire_write_lock():
            self._store.remove_profile(name)
            ReplayFiles(self._state_directory).remove_orphans(self._store.list_names())

    def set_profile_enabled(self, name: str, enabled: bool, limits: AccessLimits | None = None) -> ProfileInfo:
        if not enabled and limits is None:
            return ProfileInfo.from_profile(self._store.disable_profile(name), self._get_local_time())
        with self._store.acquire_write_lock():
            profile = replace(self._store.read_profile(name), enabled=enabled).apply_limits(limits or AccessLimits())
            self._store.write_manifest(profile)
        return self.describe_profiles([profile])[0]

    def enroll_from_takes(
        self, request: EnrollmentRequest, takes: Sequence[Take], sources: Sequence[str]
    ) -> EnrollmentResult:
        return self._enrollment_service.enroll_from_takes(request, takes, sources)

    def enroll_from_microphone(self, request: EnrollmentRequest) -> Generator[EnrollmentEvent, None, None]:
        return self._enrollment_service.enroll_from_microphone(request, self._open_microphone)

    def verify_audio(
        self, request: VerificationRequest, recording: Iterable[Floats] | None = None
    ) -> Generator[VerificationEvent, None, None]:
        if recording is None:
            return self._verification_service.verify_stream(request, self._open_microphone, is_live=True)
        return self._verification_service.verify_stream(request, lambda: nullcontext(recording), is_live=False)

    def describe_profiles(
        self, profiles: Sequence[Profile], allow_unchecked: bool = False, flac_files: FlacFiles | None = None
    ) -> list[ProfileInfo]:
        """Return a summary of each of `profiles`, with the result of the enrollment checks.

        Args:
            profiles: Stored profiles, unless `flac_files` is given.
            allow_unchecked: Whether to run no check if more than `MAX_IMMEDIATE_CHECKS` profiles lack a cached verdict.
            flac_files: The takes of `profiles` if those are not stored. No verdict is then read or cached.
        """
        verdicts = [self._read_verdict(profile) if flac_files is None else None for profile in profiles]
        defers_checks = allow_unchecked and verdicts.count(None) > MAX_IMMEDIATE_CHECKS
        summaries = []
        for profile, verdict in zip(profiles, verdicts, strict=True):
            summary = ProfileInfo.from_profile(profile, self._get_local_time())
            if verdict is None and defers_checks:
                summaries.append(replace(summary, is_checked=False))
            else:
                problem = verdict.problem if verdict else self._check_profile(profile, flac_files)
                summaries.append(replace(summary, problem=problem))
        return summaries

    def _read_verdict(self, profile: Profile) -> Verdict | None:
        try:
            return VerdictCache(self._store).read_verdict(profile, self._model_hash)
        except (EdgeVerifyError, OSError):  # the model cannot be found, which `_check_profile` reports
            return None

    def _check_profile(self, profile: Profile, flac_files: FlacFiles | None) -> str | None:
        """Return why the takes of `profile` cannot be used, or None if they can."""
        try:
            if flac_files is None:
                self._voiceprint_cache.load_voiceprint(profile)
            else:
                self._voiceprint_cache.compute_voiceprint(profile, flac_files)
        except (CorruptProfileError, UnsafeEnrollmentError) as error:
            return str(error)
        except (EdgeVerifyError, OSError) as error:  # the model cannot be loaded
            return f"profile {profile.name!r} cannot be checked: {error}"
        return None

    @cached_property
    def _model_hash(self) -> str:
        if isinstance(self._model, str | None):
            return compute_model_hash(self._model, self._state_directory)
        return self._model.hash

    # The imports below are deferred, so that removing, disabling and listing checked profiles load no numpy or numba.

    @cached_property
    def _voiceprint_cache(self) -> "VoiceprintCache":
        from edgeverify.service.voiceprint_cache import VoiceprintCache
        from edgeverify.storage.model_files import load_model

        model = self._model
        if model is None or isinstance(model, str):
            model = load_model(model, self._state_directory)
        return VoiceprintCache(self._store, model)

    @cached_property
    def _verification_service(self) -> "VerificationService":
        from edgeverify.service.stored_replay_history import StoredReplayHistory
        from edgeverify.service.verification import VerificationService

        replay_history = self._replay_history or StoredReplayHistory(self._state_directory)
        return VerificationService(self._voiceprint_cache, replay_history, self._get_local_time)

    @cached_property
    def _enrollment_service(self) -> "EnrollmentService":
        from edgeverify.service.enrollment import EnrollmentService

        return EnrollmentService(self._voiceprint_cache, self._verification_service, self._get_local_time)
