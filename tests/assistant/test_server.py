"""The proxy, between the `wyoming` package's client and server."""

import contextlib
import io
import json
import shutil
import socket
import stat
from dataclasses import dataclass

import pytest
from wyoming.asr import Transcript
from wyoming.audio import AudioChunk
from wyoming.event import read_event, write_event
from wyoming.info import Describe, Info

from edgeverify import EdgeVerifyError, SpeakerStore
from edgeverify.assistant import recording, session
from edgeverify.assistant.identifier import SpeakerIdentifier
from edgeverify.assistant.recording import RecordingServer, get_socket_path, record_commands
from edgeverify.assistant.server import MAX_CONNECTIONS, ProxyServer
from edgeverify.assistant.session import ProxyContext
from edgeverify.assistant.streams import Address
from tests.assistant.peers import (
    HOST,
    STREAMED_EVENTS,
    TIMEOUT_SECONDS,
    TRANSCRIPT,
    UPSTREAM_ERROR,
    build_command,
    exchange_events,
    run_in_thread,
)
from tests.support.polling import wait_until
from tests.support.speech import read_demo_clip

EMPTY_TRANSCRIPT = Transcript("").event()


@dataclass
class RunningProxy:
    port: int
    events: list
    recording_server: RecordingServer

    def list_speakers(self):
        return [event["name"] for event in self.events if event["event"] == "speaker"]

    def list_errors(self):
        return [event["reason"] for event in self.events if event["event"] == "error"]

    def connect(self):
        return socket.create_connection((HOST, self.port), TIMEOUT_SECONDS)

    def assert_serves_ada(self):
        assert exchange_events(self.port, build_speech("ada")) == [TRANSCRIPT]
        assert self.list_speakers()[-1] == "ada"


@pytest.fixture
def start_proxy(model, upstream, enrolled_state_directory, caplog):
    with contextlib.ExitStack() as stack:

        def start_proxy(drops_unknown=False, upstream_port=upstream.port):
            events = []
            identifier = SpeakerIdentifier(SpeakerStore(enrolled_state_directory, model), 0.02)
            recording_server = RecordingServer()
            context = ProxyContext(
                Address(HOST, upstream_port), identifier, drops_unknown, events.append, recording_server
            )
            listener = ProxyServer(context).listen(Address(HOST, 0), enrolled_state_directory)
            return RunningProxy(stack.enter_context(run_in_thread(listener)).port, events, recording_server)

        yield start_proxy
    # asyncio logs each unhandled exception.
    assert [record.getMessage() for record in caplog.get_records("call") if record.levelname == "ERROR"] == []


def build_speech(speaker, **audio_format):
    return build_command(read_demo_clip(f"{speaker}-free")[:56000], **audio_format)


def encode_events(events):
    buffer = io.BytesIO()
    for event in events:
        write_event(event, buffer)
    return buffer.getvalue()


def test_events_are_unchanged_and_each_speaker_is_reported(start_proxy, upstream):
    proxy = start_proxy()
    upstream.responses = STREAMED_EVENTS
    commands = [[Describe().event(), *build_speech("ada")], build_speech("stranger"), build_speech("ben")]
    responses = exchange_events(proxy.port, *commands, last_type="transcript-stop")
    assert responses == [Info().event(), *STREAMED_EVENTS * 3]
    assert upstream.requests == [event for command in commands for event in command]
    assert proxy.list_speakers() == ["ada", None, "ben"]


@pytest.mark.parametrize("audio_format", [{"rate": 48000, "channels": 2}, {"rate": 22050, "width": 4}], ids=str)
def test_other_audio_formats_are_identified(start_proxy, audio_format):
    proxy = start_proxy()
    assert exchange_events(proxy.port, build_speech("ben", **audio_format)) == [TRANSCRIPT]
    assert proxy.list_speakers() == ["ben"]


def test_no_text_of_an_unknown_or_disabled_speaker_is_returned(start_proxy, upstream, run_cli):
    proxy = start_proxy(drops_unknown=True)
    upstream.responses = STREAMED_EVENTS
    start, _, _, stop = STREAMED_EVENTS
    run_cli("disable", "ben")
    for speaker, expected in {"ada": TRANSCRIPT, "stranger": EMPTY_TRANSCRIPT, "ben": EMPTY_TRANSCRIPT}.items():
        assert exchange_events(proxy.port, build_speech(speaker), last_type=stop.type) == [start, expected, stop]
    assert [event["dropped"] for event in proxy.events] == [False, True, True]


def test_command_is_dropped_if_no_profile_can_be_scored(start_proxy, enrolled_state_directory):
    proxy = start_proxy(drops_unknown=True)
    shutil.rmtree(enrolled_state_directory / "profiles")
    assert exchange_events(proxy.port, build_speech("ada")) == [EMPTY_TRANSCRIPT]
    assert "no usable profile" in proxy.events[0]["problem"]


def test_transcript_before_audio_stop_is_attributed_to_the_audio_so_far(start_proxy, upstream):
    proxy = start_proxy(drops_unknown=True)
    upstream.trigger_type = "describe"
    upstream.responses = [TRANSCRIPT, None]
    assert exchange_events(proxy.port, [*build_speech("ada")[:-1], Describe().event()])[-1] == TRANSCRIPT
    assert proxy.list_speakers() == ["ada"]


def test_second_transcript_of_a_command_has_no_speaker(start_proxy, upstream):
    proxy = start_proxy(drops_unknown=True)
    upstream.responses = [TRANSCRIPT, TRANSCRIPT]
    assert exchange_events(proxy.port, build_speech("ada"), []) == [TRANSCRIPT, EMPTY_TRANSCRIPT]


def test_overlapping_commands_are_refused(start_proxy, upstream):
    proxy = start_proxy()
    upstream.responses = []
    [response] = exchange_events(proxy.port, build_speech("stranger") + build_speech("ada")[:2])
    assert "before the transcript of the previous one" in response.data["text"]
    assert proxy.list_speakers() == []


@pytest.mark.parametrize("event_count", [0, 10, None], ids=["before", "during", "after-audio"])
def test_client_disconnection_closes_the_upstream_connection(start_proxy, upstream, event_count):
    proxy = start_proxy()
    upstream.responses = []
    with proxy.connect() as client:
        client.sendall(encode_events(build_speech("ben")[:event_count]))
    wait_until(lambda: upstream.disconnect_count)
    assert proxy.events == []
    upstream.responses = [TRANSCRIPT]
    proxy.assert_serves_ada()


@pytest.mark.parametrize("trigger_type", ["audio-start", "audio-stop"])
def test_upstream_disconnection_is_an_error_event(start_proxy, upstream, trigger_type):
    proxy = start_proxy()
    upstream.trigger_type = trigger_type
    upstream.responses = [None]
    [response] = exchange_events(proxy.port, build_speech("ben")[: 2 if trigger_type == "audio-start" else None])
    assert (response.type, [response.data["text"]]) == ("error", proxy.list_errors())
    assert "disconnected before its transcript" in response.data["text"]
    upstream.trigger_type = "audio-stop"
    upstream.responses = [TRANSCRIPT, None]
    proxy.assert_serves_ada()
    assert len(proxy.events) == 2


def test_upstream_error_is_relayed_and_ends_the_session(start_proxy, upstream):
    proxy = start_proxy()
    upstream.responses = [UPSTREAM_ERROR, TRANSCRIPT]
    assert exchange_events(proxy.port, build_speech("ada")) == [UPSTREAM_ERROR]
    assert proxy.events == []


def test_unreachable_upstream_is_an_error_event(start_proxy):
    with socket.socket() as bound_socket:  # not listening, so connections are refused
        bound_socket.bind((HOST, 0))
        [response] = exchange_events(start_proxy(upstream_port=bound_socket.getsockname()[1]).port, [])
    assert "unreachable" in response.data["text"]


def encode_header(**fields):
    return json.dumps({"type": "audio-chunk", **fields}).encode() + b"\n"


INVALID_REQUESTS = {
    "payload size": (encode_header(payload_length=2**40), "limit of 1048576 bytes"),
    "data size": (encode_header(data_length=2**20 + 1), "limit of 1048576 bytes"),
    "duration": (encode_events([AudioChunk(8000, 2, 1, bytes(500_000)).event()] * 2), "limit of 60 s"),
    "no type": (b"{}\n", "not a Wyoming event"),
    "list": (b"[1]\n", "not a Wyoming event"),
    "data type": (encode_header(data=[1]), "not a Wyoming event"),
    "surrogate": (encode_header(type="transcribe", data={"name": "\ud800"}), "UTF-8"),
    "no format": (encode_header(), "unsupported rate"),
    "zero rate": (encode_header(data={"rate": 0, "width": 2, "channels": 1}), "unsupported rate"),
    "channels": (encode_header(data={"rate": 16000, "width": 2, "channels": "1"}), "unsupported channels"),
    "partial sample": (encode_events([AudioChunk(16000, 2, 1, b"odd").event()]), "within a sample"),
    "rate change": (encode_events(AudioChunk(rate, 2, 1, b"00").event() for rate in (8000, 9000)), "rate changed"),
    "not JSON": (b"GET / HTTP/1.1\r\n", None),
    "header size": (b"x" * 70_000, None),
}


def test_invalid_request_ends_only_its_own_connection(start_proxy):
    proxy = start_proxy()
    for name, (request, message) in INVALID_REQUESTS.items():
        with proxy.connect() as client, client.makefile("rb") as file:
            client.sendall(request)
            if message:
                assert message in read_event(file).data["text"], name
            with contextlib.suppress(ConnectionResetError):
                assert file.read() == b"", name
    proxy.assert_serves_ada()


def test_idle_connection_is_closed(start_proxy, upstream, monkeypatch):
    monkeypatch.setattr(session, "IDLE_TIMEOUT_SECONDS", 0.1)
    [response] = exchange_events(start_proxy().port, [])
    assert response.data["text"] == "no message arrived for 0.1 s"
    wait_until(lambda: upstream.disconnect_count)


def test_connection_count_is_limited(start_proxy, upstream):
    proxy = start_proxy()
    with contextlib.ExitStack() as stack:
        for _ in range(MAX_CONNECTIONS):
            stack.enter_context(proxy.connect()).sendall(encode_events([Describe().event()]))
        wait_until(lambda: len(upstream.requests) == MAX_CONNECTIONS)
        assert "limit of 16 connections" in exchange_events(proxy.port, [])[0].data["text"]
    wait_until(lambda: upstream.disconnect_count == MAX_CONNECTIONS)
    proxy.assert_serves_ada()


def test_recorder_gets_the_commands_until_it_disconnects(start_proxy, upstream, state_directory):
    proxy = start_proxy()
    socket_path = get_socket_path(state_directory, proxy.port)
    assert stat.S_IMODE(socket_path.stat().st_mode) == 0o600
    upstream.responses = STREAMED_EVENTS[1:3]
    with record_commands(socket_path) as commands:
        with pytest.raises(EdgeVerifyError, match="another enrollment"), record_commands(socket_path):
            pass
        assert exchange_events(proxy.port, build_command(read_demo_clip("ada-free")[:16000])) == [EMPTY_TRANSCRIPT]
        take, text = next(commands)
    assert (len(take.samples), text, proxy.events) == (16000, TRANSCRIPT.data["text"], [])
    wait_until(lambda: proxy.recording_server.recorder is None)
    upstream.responses = [TRANSCRIPT]
    proxy.assert_serves_ada()


def test_recording_ends_after_its_timeout(start_proxy, state_directory, monkeypatch):
    monkeypatch.setattr(recording, "RECORDING_TIMEOUT_SECONDS", 0.1)
    proxy = start_proxy()
    with record_commands(get_socket_path(state_directory, proxy.port)) as commands:
        with pytest.raises(EdgeVerifyError, match="nothing was stored"):
            next(commands)
        proxy.assert_serves_ada()
