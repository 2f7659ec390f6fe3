"""The interface shared by the in-process service and the daemon client."""

from collections.abc import Generator, Iterable, Sequence
from typing import Protocol

from edgeverify.common.arrays import Floats
from edgeverify.schema.profiles import AccessLimits, ProfileInfo, ProfileList
from edgeverify.schema.requests import (
    EnrollmentEvent,
    EnrollmentRequest,
    EnrollmentResult,
    VerificationEvent,
    VerificationRequest,
)
from edgeverify.schema.takes import Take


class SpeakerService(Protocol):
    """Enrollment, verification and profile management against one store.

    Every method raises EdgeVerifyError on invalid input. Closing a returned generator releases the microphone.
    """

    def list_profiles(self, allow_unchecked: bool = False) -> ProfileList:
        """Return a summary of each stored profile. `allow_unchecked` lets the service defer lengthy checks."""

    def remove_profile(self, name: str) -> None:
        """Delete the profile `name` and its audio."""

    def set_profile_enabled(self, name: str, enabled: bool, limits: AccessLimits | None = None) -> ProfileInfo:
        """Enable or disable the profile `name`, and apply `limits`, if given."""

    def enroll_from_takes(
        self, request: EnrollmentRequest, takes: Sequence[Take], sources: Sequence[str]
    ) -> EnrollmentResult:
        """Enroll from recorded `takes`. `sources` contains one label per take, for error messages."""

    def enroll_from_microphone(self, request: EnrollmentRequest) -> Generator[EnrollmentEvent, None, None]:
        """Run an enrollment session. After the `EnrollmentResult`, each mode yields a trial prompt and a `Decision`."""

    def verify_audio(
        self, request: VerificationRequest, recording: Iterable[Floats] | None = None
    ) -> Generator[VerificationEvent, None, None]:
        """Verify `recording` (16 kHz mono blocks), or the microphone if it is None. A challenge has one decision."""
