"""The client of the control socket. Importing this module loads neither numpy nor numba."""

import contextlib
import socket
from collections.abc import Generator, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from edgeverify.common.arrays import Floats
from edgeverify.common.errors import EdgeVerifyError, ServiceNotRunningError
from edgeverify.common.paths import get_state_directory
from edgeverify.common.service_paths import get_runtime_directory, is_service_selected
from edgeverify.common.text import escape_control_characters
from edgeverify.ipc import messages
from edgeverify.ipc.channel import Channel
from edgeverify.schema.history import History
from edgeverify.schema.monitor import DoorMonitorEvent
from edgeverify.schema.profiles import AccessLimits, ProfileInfo, ProfileList
from edgeverify.schema.requests import (
    EnrollmentEvent,
    EnrollmentRequest,
    EnrollmentResult,
    VerificationEvent,
    VerificationRequest,
)
from edgeverify.schema.status import Status
from edgeverify.schema.takes import Take

STATUS_TIMEOUT_SECONDS = 5.0
REPLY_TIMEOUT_SECONDS = 120.0  # allows a Raspberry Pi to compute the voiceprint of a large profile

_Result = TypeVar("_Result")


def find_daemon(state_directory: Path | None) -> "DaemonClient | None":
    """Return a client of the daemon that serves `state_directory`, or None if no daemon does.

    If `state_directory` is None and the system service is installed, the service must be running. A fallback to the
    user's own store would appear to succeed without affecting the door.
    """
    path = get_runtime_directory(state_directory) / messages.SOCKET_FILE
    try:
        path.stat()
        _connect_socket(path, STATUS_TIMEOUT_SECONDS).close()
    except (FileNotFoundError, NotADirectoryError, ConnectionRefusedError):
        if is_service_selected(state_directory):
            raise ServiceNotRunningError(
                "the door service is not running (`journalctl -u edgeverify` shows the cause)"
            ) from None
        return None
    except PermissionError:
        raise EdgeVerifyError(f"permission denied on {path}: join the daemon's group, then log in again") from None
    except OSError as error:
        raise _create_connection_error(error) from None
    return DaemonClient(path)


def require_daemon(state_directory: Path | None) -> "DaemonClient":
    """Return the result of `find_daemon`, or raise `EdgeVerifyError` if it is None."""
    if client := find_daemon(state_directory):
        return client
    raise EdgeVerifyError(
        f"no daemon is running on {get_state_directory(state_directory)}: start one with `edgeverify run`"
    )


class DaemonClient:
    """Implements `SpeakerService` and the door's own requests over the socket `path`, with one connection per call."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def get_status(self) -> Status:
        """Return the door's state, lockouts and faults."""
        return self._request_result(messages.GetStatus(), Status, STATUS_TIMEOUT_SECONDS)

    def clear_lockout(self, name: str | None) -> None:
        """Clear the failures of the profile `name`. None clears every profile's, and the global hold."""
        self._request_result(messages.ClearLockout(name), type(None))

    def set_paused(self, is_paused: bool) -> Status:
        """Store or withdraw the pause request, and return the resulting status."""
        return self._request_result(messages.SetPaused(is_paused), Status)

    def get_history(self) -> History:
        """Return the door's history."""
        return self._request_result(messages.GetHistory(), History)

    def monitor_door(self) -> Generator[DoorMonitorEvent, None, None]:
        """Yield the door's state, the progress of its attempts and its verdicts, until the generator is closed."""
        return self._stream_events(messages.MonitorDoor(), iter(()))

    def list_profiles(self, allow_unchecked: bool = False) -> ProfileList:
        return self._request_result(messages.ListProfiles(allow_unchecked), ProfileList)

    def remove_profile(self, name: str) -> None:
        self._request_result(messages.RemoveProfile(name), type(None))

    def set_profile_enabled(self, name: str, enabled: bool, limits: AccessLimits | None = None) -> ProfileInfo:
        return self._request_result(messages.SetProfileEnabled(name, enabled, limits), ProfileInfo)

    def enroll_from_takes(
        self, request: EnrollmentRequest, takes: Sequence[Take], sources: Sequence[str]
    ) -> EnrollmentResult:
        serialized_takes = [
            messages.SerializedTake(take.samples.tobytes(), take.mode, take.digit, escape_control_characters(source))
            for take, source in zip(takes, sources, strict=True)
        ]
        return self._request_result(messages.EnrollFromTakes(request, serialized_takes), EnrollmentResult)

    def enroll_from_microphone(self, request: EnrollmentRequest) -> Generator[EnrollmentEvent, None, None]:
        return self._stream_events(messages.EnrollFromMicrophone(request), iter(()))

    def verify_audio(
        self, request: VerificationRequest, recording: Iterable[Floats] | None = None
    ) -> Generator[VerificationEvent, None, None]:
        message = messages.VerifyAudio(request, is_recording=recording is not None)
        return self._stream_events(message, iter(recording or ()))

    def _request_result(
        self, request: messages.Request, result_type: type[_Result], timeout: float = REPLY_TIMEOUT_SECONDS
    ) -> _Result:
        with self._send_request(request, timeout) as channel, _translate_errors():
            return msgspec.convert(_receive_reply(channel).result, result_type)

    def _stream_events(self, request: messages.Request, blocks: Iterator[Floats]) -> Generator[Any, None, None]:
        with self._send_request(request, REPLY_TIMEOUT_SECONDS) as channel:
            while not isinstance(reply := _receive_reply(channel), messages.Success):
                if isinstance(reply, messages.AudioRequest):
                    block = next(blocks, None)
                    with contextlib.suppress(OSError):  # if the daemon disconnected, the next reply has the cause
                        channel.send_message(messages.AudioBlock(None if block is None else block.tobytes()))
                else:
                    yield reply

    @contextlib.contextmanager
    def _send_request(self, request: messages.Request, timeout: float) -> Iterator[Channel]:
        """Connect, send `request`, and yield the channel for the replies. `timeout` is in seconds per operation."""
        with _translate_errors():
            connection = _connect_socket(self._path, timeout)
        with connection:
            channel = Channel(connection)
            with _translate_errors(), contextlib.suppress(BrokenPipeError):
                channel.send_message(request)
            yield channel


def _connect_socket(path: Path, timeout: float) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(timeout)
    try:
        connection.connect(str(path.resolve()))
    except OSError:
        connection.close()
        raise
    return connection


def _receive_reply(channel: Channel) -> Any:
    """Return the next reply, or raise the error that a `Failure` carries."""
    with _translate_errors():
        reply = channel.receive_message(messages.Reply)
    if isinstance(reply, messages.Failure):
        raise reply.create_error()
    return reply


@contextlib.contextmanager
def _translate_errors() -> Iterator[None]:
    """Convert socket and serialization errors to `EdgeVerifyError`."""
    try:
        yield
    except OSError as error:
        raise _create_connection_error(error) from None
    except ValueError as error:
        raise EdgeVerifyError(
            f"cannot exchange a message with the daemon ({error}): check the arguments, or restart it"
        ) from None


def _create_connection_error(error: OSError) -> EdgeVerifyError:
    return EdgeVerifyError(f"the daemon does not respond ({error.strerror or error}): see its log, or restart it")
