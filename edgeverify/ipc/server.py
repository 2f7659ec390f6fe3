"""The server of the control socket, with one thread for each connection.

The accept loop never blocks, and only requests that process audio wait for one another. Stalled clients therefore
cannot delay a status request or a revocation.
"""

import contextlib
import logging
import socket
import socketserver
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from edgeverify.common.errors import EdgeVerifyError, RuntimeDirectoryError
from edgeverify.common.text import escape_control_characters
from edgeverify.ipc.channel import Channel
from edgeverify.ipc.messages import AudioProcessingRequest, Failure, Request, Success

MAX_AUDIO_REQUESTS = 16  # running at once
MAX_QUEUED_AUDIO_REQUESTS = 64  # further ones are refused
MAX_PENDING_CONNECTIONS = 64  # without a complete request; a further connection closes the oldest
QUEUE_TIMEOUT_SECONDS = 30.0
REQUEST_TIMEOUT_SECONDS = 5.0

_POLL_INTERVAL_SECONDS = 3600.0  # `close` wakes the accept loop, so an idle daemon does not need to poll

RequestCallback = Callable[[Request, Channel], object]

_logger = logging.getLogger(__name__)


class ControlServer(socketserver.ThreadingUnixStreamServer):
    """Serves from construction until `close`. Only the daemon's user and group can connect.

    Args:
        path: The socket file. An existing file is replaced.
        handle_request: Runs in the connection's thread. It sends any events on the channel and returns the result.
    """

    daemon_threads = True
    request_queue_size = 4096  # a connect with a timeout fails at once if the backlog is full

    def __init__(self, path: Path, handle_request: RequestCallback) -> None:
        self._path = path
        self._request_callback = handle_request
        self._running_semaphore = threading.Semaphore(MAX_AUDIO_REQUESTS)
        self._admission_semaphore = threading.Semaphore(MAX_AUDIO_REQUESTS + MAX_QUEUED_AUDIO_REQUESTS)
        self._pending_connections: list[socket.socket] = []  # oldest first
        self._pending_mutex = threading.Lock()
        try:
            super().__init__(str(path), socketserver.BaseRequestHandler)
        except OSError as error:
            raise RuntimeDirectoryError(f"cannot create {path} ({error.strerror or error})") from None
        threading.Thread(target=self.serve_forever, args=(_POLL_INTERVAL_SECONDS,), daemon=True).start()

    def close(self) -> None:
        """Stop accepting connections and delete the socket file, without waiting for requests in progress."""
        self._path.unlink(missing_ok=True)
        self.socket.shutdown(socket.SHUT_RDWR)  # wakes the accept loop
        self.shutdown()
        self.server_close()

    # socketserver hooks.

    def server_bind(self) -> None:
        self._path.unlink(missing_ok=True)
        super().server_bind()
        self._path.chmod(0o660)  # precedes `listen`, so no client can connect under the default mode

    def process_request(self, request: Any, client_address: Any) -> None:
        with self._pending_mutex:
            self._pending_connections.append(request)
            if len(self._pending_connections) > MAX_PENDING_CONNECTIONS:
                with contextlib.suppress(OSError):
                    self._pending_connections.pop(0).shutdown(socket.SHUT_RDWR)  # wakes its thread, which closes it
        super().process_request(request, client_address)

    def finish_request(self, request: Any, client_address: Any) -> None:
        with contextlib.suppress(OSError):  # the client disconnected
            request.settimeout(REQUEST_TIMEOUT_SECONDS)
            channel = Channel(request)
            channel.send_message(self._dispatch_request(channel))

    def _receive_request(self, channel: Channel) -> Request:
        try:
            request: Request = channel.receive_message(Request)
            return request
        finally:
            with self._pending_mutex, contextlib.suppress(ValueError):  # `process_request` may have removed it
                self._pending_connections.remove(channel.connection)

    @contextlib.contextmanager
    def _acquire_audio_slot(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for semaphore, timeout in (self._admission_semaphore, 0), (self._running_semaphore, QUEUE_TIMEOUT_SECONDS):
                if not semaphore.acquire(timeout=timeout):
                    raise EdgeVerifyError(
                        f"the daemon is busy with {MAX_AUDIO_REQUESTS} other commands that process audio: "
                        "end any that are suspended, or try again later"
                    )
                stack.callback(semaphore.release)
            yield

    def _dispatch_request(self, channel: Channel) -> Success | Failure:
        try:
            request = self._receive_request(channel)
            is_limited = isinstance(request, AudioProcessingRequest)
            with self._acquire_audio_slot() if is_limited else contextlib.nullcontext():
                return Success(self._request_callback(request, channel))
        except TimeoutError:
            return Failure("this command timed out, so the daemon closed its connection: run it again")
        except (EdgeVerifyError, OSError) as error:
            return Failure.from_error(error)
        except ValueError as error:
            cause = escape_control_characters(str(error))
            return Failure(f"the daemon cannot use that request ({cause}): check that the versions match")
        except Exception:
            _logger.exception("unhandled exception in a control request")
            return Failure("the request raised an internal error in the daemon: see its log")
