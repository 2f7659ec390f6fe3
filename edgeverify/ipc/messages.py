"""The messages of the control socket. No request unlocks the door, and no reply contains audio.

A connection carries one request. The daemon replies with zero or more events, followed by `Success` or `Failure`. The
client must answer each `AudioRequest` with an `AudioBlock`.
"""

from typing import Any, Literal, Self

from msgspec import Struct

from edgeverify.common import errors
from edgeverify.common.errors import EdgeVerifyError
from edgeverify.common.text import escape_control_characters
from edgeverify.schema.modes import Mode
from edgeverify.schema.monitor import DoorMonitorEvent
from edgeverify.schema.profiles import AccessLimits
from edgeverify.schema.requests import EnrollmentEvent, EnrollmentRequest, VerificationEvent, VerificationRequest

SOCKET_FILE = "control.sock"

_ERROR_TYPES = {
    name: value
    for name, value in vars(errors).items()
    if isinstance(value, type) and issubclass(value, EdgeVerifyError)
}


class _BaseRequest(Struct, frozen=True, forbid_unknown_fields=True, tag=True, kw_only=True):
    version: Literal[4] = 4


class GetStatus(_BaseRequest, frozen=True):
    """The result is a `Status`."""


class ClearLockout(_BaseRequest, frozen=True):
    """The result is None."""

    name: str | None  # None clears every profile's failures and the global hold


class SetPaused(_BaseRequest, frozen=True):
    """The result is a `Status`."""

    is_paused: bool


class GetHistory(_BaseRequest, frozen=True):
    """The result is a `History`."""


class MonitorDoor(_BaseRequest, frozen=True):
    """The daemon streams `DoorMonitorEvent`s."""


class ListProfiles(_BaseRequest, frozen=True):
    """The result is a `ProfileList`."""

    allow_unchecked: bool = False


class RemoveProfile(_BaseRequest, frozen=True):
    """The result is None."""

    name: str


class SetProfileEnabled(_BaseRequest, frozen=True):
    """The result is a `ProfileInfo`."""

    name: str
    enabled: bool
    limits: AccessLimits | None


class SerializedTake(Struct, frozen=True):
    """A `Take`, and the label that identifies it in messages."""

    samples: bytes  # 16 kHz mono float32
    mode: Mode
    digit: int | None
    source: str


class EnrollFromTakes(_BaseRequest, frozen=True):
    """The result is an `EnrollmentResult`."""

    enrollment: EnrollmentRequest
    takes: list[SerializedTake]


class EnrollFromMicrophone(_BaseRequest, frozen=True):
    """The daemon streams `EnrollmentEvent`s."""

    enrollment: EnrollmentRequest


class VerifyAudio(_BaseRequest, frozen=True):
    """The daemon streams `VerificationEvent`s."""

    verification: VerificationRequest
    is_recording: bool  # True: the client supplies the audio; False: the daemon's microphone does


AudioProcessingRequest = EnrollFromTakes | EnrollFromMicrophone | VerifyAudio | MonitorDoor
Request = (
    GetStatus
    | ClearLockout
    | SetPaused
    | GetHistory
    | ListProfiles
    | RemoveProfile
    | SetProfileEnabled
    | AudioProcessingRequest
)


class AudioRequest(Struct, frozen=True, tag=True):
    """Requests the next block of a recording. With microphone input, it is only a heartbeat."""


class AudioBlock(Struct, frozen=True, tag=True):
    """The client's answer to an `AudioRequest`."""

    samples: bytes | None  # 16 kHz mono float32; None at the end of the recording, and for a heartbeat


class Success(Struct, frozen=True, tag=True):
    """The last reply to a request that succeeded."""

    result: Any


class Failure(Struct, frozen=True, tag=True):
    """The last reply to a request that failed."""

    message: str
    error_type: str = EdgeVerifyError.__name__  # a class in `common.errors`

    @classmethod
    def from_error(cls, error: Exception) -> Self:
        """Serialize `error`, escaping control characters in its message."""
        return cls(escape_control_characters(str(error)), type(error).__name__)

    def create_error(self) -> EdgeVerifyError:
        """Return the exception to raise in the client: a plain `EdgeVerifyError` if `error_type` is unknown."""
        return _ERROR_TYPES.get(self.error_type, EdgeVerifyError)(self.message)


Reply = VerificationEvent | EnrollmentEvent | DoorMonitorEvent | AudioRequest | Success | Failure
