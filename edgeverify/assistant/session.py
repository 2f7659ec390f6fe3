"""One client connection: forwards events in both directions, and holds each transcript until its speaker is known."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from wyoming.asr import Transcript, TranscriptChunk
from wyoming.audio import AudioChunk, AudioStart, AudioStop
from wyoming.error import Error
from wyoming.event import Event

from edgeverify.assistant.command import Command
from edgeverify.assistant.identifier import Identification, SpeakerIdentifier
from edgeverify.assistant.recording import RecordingServer, send_command
from edgeverify.assistant.streams import Address, EventStream, ProtocolError

IDLE_TIMEOUT_SECONDS = 120.0  # without an event from either side; a slow upstream may need a minute for a transcript

EventReporter = Callable[[Mapping[str, object]], None]


@dataclass(frozen=True)
class ProxyContext:
    """What all sessions share.

    Attributes:
        upstream: The speech-to-text server.
        identifier: Identifies the speaker of each command.
        drops_unknown: Whether the transcript of an unknown speaker is replaced with an empty one.
        report_event: Called with a `speaker` event before each transcript is sent, and with each `error` event.
        recording_server: While it has a recorder, commands go to it, and their transcripts are empty.
    """

    upstream: Address
    identifier: SpeakerIdentifier
    drops_unknown: bool
    report_event: EventReporter
    recording_server: RecordingServer


class ProxySession:
    """Relays between `client` and `upstream`, one command at a time."""

    def __init__(self, context: ProxyContext, client: EventStream, upstream: EventStream) -> None:
        self._context = context
        self._client = client
        self._upstream = upstream
        self._timeout = asyncio.timeout(None)
        self._command: Command | None = None
        self._is_awaiting_transcript = False
        self._recorder: EventStream | None = None  # that of the recording server when the command started
        self._identification: asyncio.Future[Identification] | None = None

    async def relay_events(self) -> None:
        """Run until either side disconnects. Raises ProtocolError if the client must be told why."""
        tasks = [asyncio.create_task(self._relay_requests()), asyncio.create_task(self._relay_responses())]
        try:
            async with self._timeout:
                self._restart_timeout()
                finished_tasks, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            await asyncio.gather(*finished_tasks)
        except TimeoutError:
            raise ProtocolError(f"no message arrived for {IDLE_TIMEOUT_SECONDS:g} s") from None
        finally:
            for task in tasks:
                task.cancel()
            self._cancel_identification()

    async def _relay_requests(self) -> None:
        while event := await self._client.read_event():
            self._restart_timeout()
            self._track_request(event)
            await self._upstream.write_event(event)

    async def _relay_responses(self) -> None:
        while event := await self._upstream.read_event():
            self._restart_timeout()
            if Transcript.is_type(event.type):
                event = await self._process_transcript(event)
            elif TranscriptChunk.is_type(event.type) and (self._context.drops_unknown or self._recorder):
                continue  # a partial transcript precedes the identification
            elif Error.is_type(event.type) and self._is_awaiting_transcript:
                # A transcript that followed could not be matched with its command, so the session ends.
                await self._client.write_event(event)
                return
            await self._client.write_event(event)
        if self._is_awaiting_transcript:
            raise ProtocolError("the speech-to-text server disconnected before its transcript")

    def _track_request(self, event: Event) -> None:
        is_chunk = AudioChunk.is_type(event.type)
        if AudioStart.is_type(event.type) or (is_chunk and (self._command is None or self._command.is_stopped)):
            if self._is_awaiting_transcript:  # that transcript would be attributed to the speaker of this command
                raise ProtocolError("a command started before the transcript of the previous one")
            self._cancel_identification()
            self._command = Command()
            self._is_awaiting_transcript = True
            self._recorder = self._context.recording_server.recorder
        if self._command is None:
            return
        if is_chunk:
            self._command.append_chunk(event)
        elif AudioStop.is_type(event.type):
            self._command.is_stopped = True
            if self._is_awaiting_transcript and not self._recorder:
                self._start_identification(self._command)

    async def _process_transcript(self, event: Event) -> Event:
        """Report the speaker, and return `event` or an empty transcript. A server may send it before `audio-stop`."""
        empty_transcript = replace(event, data={"text": ""}, payload=None)
        command = self._command if self._is_awaiting_transcript else None
        if self._recorder:
            if command:
                await send_command(self._recorder, command, str((event.data or {}).get("text", "")))
            self._is_awaiting_transcript = False
            return empty_transcript
        if command:
            result = await self._start_identification(command)
        else:
            result = Identification(problem="the transcript belongs to no command")
        self._is_awaiting_transcript = False
        is_dropped = self._context.drops_unknown and result.name is None
        self._context.report_event({"event": "speaker", **result._asdict(), "dropped": is_dropped})
        return empty_transcript if is_dropped else event

    def _start_identification(self, command: Command) -> asyncio.Future[Identification]:
        self._identification = self._identification or self._context.identifier.start_identification(command)
        return self._identification

    def _cancel_identification(self) -> None:
        if self._identification:
            self._identification.cancel()
        self._identification = None

    def _restart_timeout(self) -> None:
        if not self._timeout.expired():
            self._timeout.reschedule(asyncio.get_running_loop().time() + IDLE_TIMEOUT_SECONDS)
