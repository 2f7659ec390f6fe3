"""The command line's profiles, for programs."""

import contextlib
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import NoReturn, get_args

from msgspec.structs import replace

from edgeverify.api.clips import Match, identify
from edgeverify.api.voiceprints import collect_takes
from edgeverify.common.arguments import validate_choice, validate_path, validate_type
from edgeverify.common.arrays import Samples
from edgeverify.common.constants import SAMPLE_RATE
from edgeverify.common.errors import EdgeVerifyError
from edgeverify.common.paths import get_state_directory
from edgeverify.model.model import Model
from edgeverify.model.voiceprint import Voiceprint
from edgeverify.schema.modes import DEFAULT_MODE, MODES, Mode
from edgeverify.schema.profiles import validate_profile_size
from edgeverify.schema.requests import EnrollmentRequest, OnExisting
from edgeverify.schema.takes import Take
from edgeverify.service.local import LocalSpeakerService
from edgeverify.service.voiceprint_cache import VoiceprintCache
from edgeverify.storage.model_files import load_model
from edgeverify.storage.profiles import MAX_PROFILES, ProfileStore
from edgeverify.verification.arguments import validate_model


class SpeakerStore:
    """The profiles in a state directory. Each call sees the changes that other processes have made.

    Args:
        state: The state directory. None is $EDGEVERIFY_STATE, else the user's default one.
        model: None loads the model that is selected in `state`, with the user's calibration.

    Attributes:
        directory: The state directory.
        model: The model of the voiceprints.
    """

    def __init__(self, state: str | Path | None = None, model: Model | None = None) -> None:
        validate_path("state", state)
        self.directory = get_state_directory(None if state is None else Path(state))
        self.model = load_model(None, self.directory) if model is None else model
        validate_model(self.model)
        self._profiles = ProfileStore(self.directory)
        self._service = LocalSpeakerService(self.directory, self.model, _refuse_microphone)
        self._load_voiceprint = lru_cache(MAX_PROFILES)(VoiceprintCache(self._profiles, self.model).load_voiceprint)

    def load_voiceprints(self, mode: Mode = DEFAULT_MODE) -> list[Voiceprint]:
        """Return the voiceprints that are enrolled in `mode` and have access at this moment, sorted by name."""
        validate_choice("mode", mode, MODES)
        voiceprints = self._load_all_voiceprints(mode)
        authorized_names = self._list_authorized_names()
        return [voiceprint for voiceprint in voiceprints if voiceprint.name in authorized_names]

    def identify(
        self, samples: Samples, *, sample_rate: float = SAMPLE_RATE, false_accept_rate: float | None = None
    ) -> list[Match]:
        """Apply `edgeverify.identify` to every profile that is enrolled in free mode.

        A profile without access is never accepted. It is still ranked, so that its speaker is not given another name.
        """
        voiceprints = self._load_all_voiceprints(DEFAULT_MODE)
        matches = identify(
            self.model, voiceprints, samples, sample_rate=sample_rate, false_accept_rate=false_accept_rate
        )
        if matches and matches[0].accepted and matches[0].name not in self._list_authorized_names():
            matches[0] = replace(matches[0], accepted=False)
        return matches

    def enroll(self, name: str, takes: Iterable[Take], on_existing: OnExisting = "refuse") -> list[str]:
        """Check and store `takes` as `edgeverify enroll` does, and return its warnings.

        `on_existing` applies if `name` has stored takes of the same mode.
        """
        validate_type("name", name, str, "a string")
        validate_choice("on_existing", on_existing, get_args(OnExisting))
        takes = collect_takes(takes)
        validate_profile_size([len(take.samples) for take in takes])
        sources = [f"takes[{index}]" for index in range(len(takes))]
        result = self._service.enroll_from_takes(EnrollmentRequest(name, on_existing=on_existing), takes, sources)
        return [*result.warnings, *filter(None, [result.profile.problem])]

    def remove_profile(self, name: str) -> None:
        """Delete the profile `name` and its audio."""
        validate_type("name", name, str, "a string")
        self._service.remove_profile(name)

    def list_problems(self) -> list[str]:
        """Return a message for each corrupt or unsafe profile. The other methods skip these profiles."""
        profile_list = self._service.list_profiles()
        return profile_list.problems + [profile.problem for profile in profile_list.profiles if profile.problem]

    def _load_all_voiceprints(self, mode: Mode) -> list[Voiceprint]:
        voiceprints = []
        for name in self._profiles.list_names():
            with contextlib.suppress(EdgeVerifyError):  # reported by `list_problems`
                if mode in (profile := self._profiles.read_profile(name)).modes:
                    voiceprints.append(self._load_voiceprint(profile))
        return voiceprints

    def _list_authorized_names(self) -> set[str]:
        profiles = self._service.list_profiles().profiles
        return {profile.name for profile in profiles if not (profile.denial_reason or profile.problem)}


def _refuse_microphone() -> NoReturn:
    raise AssertionError("SpeakerStore makes no live request")
