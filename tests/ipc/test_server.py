"""The control server and client, with a stub request callback."""

import contextlib
import socket
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from edgeverify.common.errors import AlreadyEnrolledError, EdgeVerifyError, RuntimeDirectoryError
from edgeverify.ipc import server as server_module
from edgeverify.ipc.channel import MAX_MESSAGE_BYTES, Channel
from edgeverify.ipc.client import find_daemon, require_daemon
from edgeverify.ipc.messages import SOCKET_FILE, AudioBlock, Failure, GetStatus, Reply, Success, VerifyAudio
from edgeverify.ipc.server import MAX_AUDIO_REQUESTS, MAX_PENDING_CONNECTIONS, MAX_QUEUED_AUDIO_REQUESTS, ControlServer
from edgeverify.schema.profiles import ProfileInfo, ProfileList
from edgeverify.schema.requests import VerificationRequest
from edgeverify.schema.status import Status
from tests.support.polling import wait_until

SCAN_REQUEST = VerifyAudio(VerificationRequest(), is_recording=True)
STATUS = Status("listening", "phrase", "dry-run", "default", "usb", 0, 0, None, 20, [], [])
DISABLED_PROFILE = ProfileInfo("ada", ("phrase",), None, "disabled")


@pytest.fixture
def runtime_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("ipc")  # short, since a socket path holds at most 108 bytes


def start_server(directory, handle_request):
    return contextlib.closing(ControlServer(directory / SOCKET_FILE, handle_request))


@contextlib.contextmanager
def open_channel(directory):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(30)
        connection.connect(str(directory / SOCKET_FILE))
        yield Channel(connection)


def test_server_replaces_stale_socket_and_deletes_it_on_close(runtime_directory):
    path = runtime_directory / SOCKET_FILE
    path.touch()
    expected = ProfileList([], ["problem"])
    with start_server(runtime_directory, lambda *_: expected):
        assert stat.S_IMODE(path.stat().st_mode) == 0o660
        assert require_daemon(runtime_directory).list_profiles() == expected
    assert not path.exists()
    assert find_daemon(runtime_directory) is None


def test_missing_runtime_directory_is_reported(runtime_directory):
    with pytest.raises(RuntimeDirectoryError, match="cannot create"):
        start_server(runtime_directory / "missing", lambda *_: None)


@pytest.mark.parametrize(
    ("error", "expected_type", "expected_message"),
    [
        (AlreadyEnrolledError("a\nb"), AlreadyEnrolledError, r"a\nb"),
        (OSError("disk error"), EdgeVerifyError, "disk error"),
        (TimeoutError(), EdgeVerifyError, "timed out"),
        (KeyError("key"), EdgeVerifyError, "see its log"),
    ],
)
def test_callback_error_is_raised_in_client(runtime_directory, error, expected_type, expected_message):
    def raise_error(*_):
        raise error

    with start_server(runtime_directory, raise_error), pytest.raises(EdgeVerifyError) as exception_info:
        require_daemon(runtime_directory).remove_profile("ada")
    assert exception_info.type is expected_type
    assert expected_message in str(exception_info.value)


def test_other_protocol_version_is_rejected(runtime_directory):
    with start_server(runtime_directory, lambda *_: None), open_channel(runtime_directory) as channel:
        channel.send_message(GetStatus(version=1))
        assert "versions match" in channel.receive_message(Reply).message


def test_oversized_message_is_rejected_from_its_header(runtime_directory):
    with start_server(runtime_directory, lambda *_: None), open_channel(runtime_directory) as channel:
        channel.connection.sendall((MAX_MESSAGE_BYTES + 1).to_bytes(4, "big"))
        assert "at most 48 MiB" in channel.receive_message(Reply).message


class StallingHandler:
    """Blocks each `VerifyAudio` request until its client sends an `AudioBlock`, as the daemon does."""

    def __init__(self):
        self.stalled_channels = []

    def __call__(self, request, channel):
        if not isinstance(request, VerifyAudio):
            return STATUS if isinstance(request, GetStatus) else DISABLED_PROFILE
        self.stalled_channels.append(channel)
        channel.connection.settimeout(600)
        channel.receive_message(AudioBlock)
        return None


@pytest.mark.parametrize("client_count", [MAX_AUDIO_REQUESTS, 300])
@pytest.mark.parametrize("sends_request", [True, False])
def test_status_and_disable_answer_while_clients_are_stalled(
    runtime_directory, monkeypatch, client_count, sends_request
):
    monkeypatch.setattr(server_module, "REQUEST_TIMEOUT_SECONDS", 600)
    with start_server(runtime_directory, StallingHandler()), contextlib.ExitStack() as stack:
        for _ in range(client_count):
            channel = stack.enter_context(open_channel(runtime_directory))
            if sends_request:
                channel.send_message(SCAN_REQUEST)
        client = require_daemon(runtime_directory)
        assert client.get_status() == STATUS
        assert client.set_profile_enabled("ada", False) == DISABLED_PROFILE


def test_oldest_pending_connection_is_closed_at_limit(runtime_directory, monkeypatch):
    monkeypatch.setattr(server_module, "REQUEST_TIMEOUT_SECONDS", 600)
    with start_server(runtime_directory, StallingHandler()), contextlib.ExitStack() as stack:
        channels = [stack.enter_context(open_channel(runtime_directory)) for _ in range(MAX_PENDING_CONNECTIONS + 1)]
        assert channels[0].connection.recv(1) == b""
        channels[1].send_message(GetStatus())
        assert isinstance(channels[1].receive_message(Reply), Success)


def send_scan_requests(stack, runtime_directory, request_count):
    channels = []
    for _ in range(request_count):
        channels.append(stack.enter_context(open_channel(runtime_directory)))
        channels[-1].send_message(SCAN_REQUEST)
    return channels


@pytest.mark.parametrize("closes_at_limit", [False, True])
def test_audio_requests_above_limit_are_queued(runtime_directory, closes_at_limit):
    handler = StallingHandler()
    server = ControlServer(runtime_directory / SOCKET_FILE, handler)
    with ThreadPoolExecutor(1) as executor, contextlib.ExitStack() as stack:
        running_channels = send_scan_requests(stack, runtime_directory, MAX_AUDIO_REQUESTS)
        wait_until(lambda: len(handler.stalled_channels) == MAX_AUDIO_REQUESTS)
        [queued_channel] = send_scan_requests(stack, runtime_directory, 1)
        queued_channel.connection.settimeout(0.2)
        with pytest.raises(TimeoutError):
            queued_channel.receive_message(Reply)
        assert len(handler.stalled_channels) == MAX_AUDIO_REQUESTS
        if not closes_at_limit:
            running_channels[0].send_message(AudioBlock(None))
            wait_until(lambda: len(handler.stalled_channels) == MAX_AUDIO_REQUESTS + 1)
        executor.submit(server.close).result(timeout=30)


@pytest.mark.parametrize(("queue_length", "queue_timeout"), [(0, 600), (MAX_QUEUED_AUDIO_REQUESTS, 0.1)])
def test_audio_request_is_refused_if_queue_is_full_or_times_out(
    runtime_directory, monkeypatch, queue_length, queue_timeout
):
    monkeypatch.setattr(server_module, "MAX_QUEUED_AUDIO_REQUESTS", queue_length)
    monkeypatch.setattr(server_module, "QUEUE_TIMEOUT_SECONDS", queue_timeout)
    handler = StallingHandler()
    with start_server(runtime_directory, handler), contextlib.ExitStack() as stack:
        send_scan_requests(stack, runtime_directory, MAX_AUDIO_REQUESTS)
        wait_until(lambda: len(handler.stalled_channels) == MAX_AUDIO_REQUESTS)
        [channel] = send_scan_requests(stack, runtime_directory, 1)
        reply = channel.receive_message(Reply)
        assert isinstance(reply, Failure)
        assert "busy" in reply.message
