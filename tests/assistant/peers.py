"""A speech-to-text server and a client, both built on the `wyoming` package's own classes."""

import asyncio
import contextlib
import socket
import threading

import soxr
from wyoming.asr import Transcribe, Transcript, TranscriptChunk, TranscriptStart, TranscriptStop
from wyoming.audio import AudioChunk, AudioStart, AudioStop
from wyoming.client import AsyncTcpClient
from wyoming.error import Error
from wyoming.info import Describe, Info
from wyoming.server import AsyncEventHandler, AsyncTcpServer

from edgeverify.common.constants import SAMPLE_RATE

HOST = "127.0.0.1"
TIMEOUT_SECONDS = 60
TRANSCRIPT = Transcript('schalte das Licht in der Küche an "{{ 李 }}"', {"turn": 1}, "de").event()
STREAMED_EVENTS = [TranscriptStart().event(), TranscriptChunk("schalte").event(), TRANSCRIPT, TranscriptStop().event()]
UPSTREAM_ERROR = Error("out of memory").event()


def find_free_port():
    with socket.create_server((HOST, 0)) as server:
        return server.getsockname()[1]


@contextlib.contextmanager
def run_in_thread(context_manager):
    """Enter the asynchronous `context_manager` on an event loop in another thread, and yield its value."""
    started = threading.Event()
    state = {}

    async def run_until_stopped():
        async with context_manager as value:
            state.update(value=value, loop=asyncio.get_running_loop(), stop_event=asyncio.Event())
            started.set()
            await state["stop_event"].wait()

    thread = threading.Thread(target=asyncio.run, args=[run_until_stopped()])
    thread.start()
    assert started.wait(TIMEOUT_SECONDS)
    try:
        yield state["value"]
    finally:
        state["loop"].call_soon_threadsafe(state["stop_event"].set)
        thread.join()


class SpeechToTextServer:
    """Records its requests, and sends `responses` for each event of `trigger_type`. A None response disconnects."""

    def __init__(self):
        self.port = find_free_port()
        self.requests = []
        self.responses = [TRANSCRIPT]
        self.trigger_type = "audio-stop"
        self.disconnect_count = 0

    @contextlib.asynccontextmanager
    async def listen(self):
        server = AsyncTcpServer(HOST, self.port)
        await server.start(lambda reader, writer: _Handler(self, reader, writer))
        yield self
        await server.stop()


class _Handler(AsyncEventHandler):
    def __init__(self, server, reader, writer):
        super().__init__(reader, writer)
        self._server = server

    async def handle_event(self, event):
        self._server.requests.append(event)
        if Describe.is_type(event.type):
            await self.write_event(Info().event())
        for response in self._server.responses if event.type == self._server.trigger_type else ():
            if response is None:
                return False
            await self.write_event(response)
        return True

    async def disconnect(self):
        self._server.disconnect_count += 1


def build_command(samples, rate=SAMPLE_RATE, width=2, channels=1):
    """Return the events with which Home Assistant sends 16 kHz `samples`, in the given format."""
    scaled = soxr.resample(samples, SAMPLE_RATE, rate) * 2.0 ** (8 * width - 2)
    pcm = scaled.repeat(channels).astype(f"<i{width}").tobytes()
    size = 1024 * width * channels
    chunks = [AudioChunk(rate, width, channels, pcm[offset : offset + size]) for offset in range(0, len(pcm), size)]
    return [
        item.event() for item in (Transcribe(language="de"), AudioStart(rate, width, channels), *chunks, AudioStop())
    ]


def exchange_events(port, *requests, last_type="transcript"):
    """Send each list in `requests` on one connection, and return the responses up to `last_type` or a disconnection."""

    async def run_client():
        responses = []
        with contextlib.suppress(ConnectionError):
            async with AsyncTcpClient(HOST, port, read_timeout=TIMEOUT_SECONDS) as client:
                for events in requests:
                    for event in events:
                        await client.write_event(event)
                    while response := await client.read_event():
                        responses.append(response)
                        if response.type == last_type:
                            break
        return responses

    return asyncio.run(run_client())
