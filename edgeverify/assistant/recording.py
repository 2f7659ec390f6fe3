"""Diversion of commands to `edgeverify wyoming --enroll`, through a Unix socket that only the proxy's user can open.

The proxy itself stores no audio and writes no profile, so no network client can enroll a voice.
"""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator, Generator
from pathlib import Path

from wyoming.audio import AudioChunk
from wyoming.event import Event, read_event

from edgeverify import EdgeVerifyError, Take
from edgeverify.assistant.command import SAMPLE_WIDTH, Command
from edgeverify.assistant.streams import EventStream, ProtocolError

RECORDING_TIMEOUT_SECONDS = 600  # bounds how long a forgotten enrollment disables the assistant

_READY_EVENT_TYPE = "recording-ready"


def get_socket_path(state_directory: Path, port: int) -> Path:
    """Return the recording socket of the proxy that listens on TCP `port`."""
    return state_directory / f"wyoming-{port}.sock"


class RecordingServer:
    """The proxy's side. `recorder` is the connection of the enrollment in progress, if there is one."""

    def __init__(self) -> None:
        self.recorder: EventStream | None = None

    @contextlib.asynccontextmanager
    async def listen(self, path: Path) -> AsyncIterator[None]:
        """Accept one recorder at a time on the socket `path`, which is removed afterwards."""
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        server = await asyncio.start_unix_server(self._serve_recorder, path, start_serving=False)
        try:
            path.chmod(0o600)  # before `listen`, so that no other user can connect in between
            await server.start_serving()
            yield
        finally:
            server.close()
            path.unlink(missing_ok=True)

    async def _serve_recorder(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(EventStream(reader, writer)) as stream:
            if self.recorder:
                return
            self.recorder = stream
            with contextlib.suppress(TimeoutError, ProtocolError, asyncio.CancelledError):
                async with asyncio.timeout(RECORDING_TIMEOUT_SECONDS):
                    await stream.write_event(Event(_READY_EVENT_TYPE))
                    await stream.read_event()  # returns when the recorder disconnects
            self.recorder = None


async def send_command(recorder: EventStream, command: Command, text: str) -> None:
    """Send the audio of `command` and its transcript `text` to `recorder`."""
    event = AudioChunk(command.sample_rate, SAMPLE_WIDTH, 1, bytes(command.pcm)).event()
    event.data["text"] = text
    await recorder.write_event(event)


@contextlib.contextmanager
def record_commands(path: Path) -> Generator[Generator[tuple[Take, str], None, None], None, None]:
    """Divert the commands of the proxy with the socket `path`, and yield an iterator of (take, transcript)."""
    with socket.socket(socket.AF_UNIX) as connection:
        try:
            connection.connect(str(path))
        except OSError as error:
            raise EdgeVerifyError(
                f"no proxy is listening on {path} ({error.strerror or error}): "
                "start it as the same user, with the same state directory and port"
            ) from None
        with connection.makefile("rb") as file:

            def generate_takes() -> Generator[tuple[Take, str], None, None]:
                while event := read_event(file):
                    yield Take(event.payload or b"", sample_rate=event.data["rate"]), event.data["text"]
                raise EdgeVerifyError(
                    f"the proxy stopped, or {RECORDING_TIMEOUT_SECONDS // 60} minutes passed: nothing was stored"
                )

            if read_event(file) is None:
                raise EdgeVerifyError("another enrollment is using the proxy: wait for it to end")
            yield generate_takes()
