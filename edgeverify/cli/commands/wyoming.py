"""`edgeverify wyoming`. The `assistant` package is imported after the check for its extra."""

import asyncio
import contextlib
import os
import signal
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from edgeverify.api.store import SpeakerStore
from edgeverify.cli import options
from edgeverify.cli.views.report import print_warnings
from edgeverify.common.errors import AlreadyEnrolledError, EdgeVerifyError
from edgeverify.common.event_log import log_event
from edgeverify.common.extras import require_extra
from edgeverify.common.paths import get_state_directory
from edgeverify.common.service_paths import SERVICE_STATE_DIRECTORY
from edgeverify.common.text import escape_control_characters, normalize_name
from edgeverify.enrollment.quality import inspect_take
from edgeverify.hardware.lock import PIN_CONFIG_FILE
from edgeverify.model.model import Model
from edgeverify.schema.modes import DEFAULT_MODE
from edgeverify.schema.requests import OnExisting
from edgeverify.schema.takes import RECOMMENDED_FREE_SPEECH_SECONDS, Take
from edgeverify.service.warm_up import compile_kernels
from edgeverify.storage.lockout_file import LOCKOUT_FILE
from edgeverify.storage.model_files import load_model
from edgeverify.storage.profiles import ProfileStore

if TYPE_CHECKING:
    from edgeverify.assistant.session import ProxyContext
    from edgeverify.assistant.streams import Address

ASSISTANT_FALSE_ACCEPT_RATE = 0.02


def run_command(
    upstream_uri: Annotated[
        str | None, typer.Option("--upstream", metavar="URI", help="The speech-to-text server: tcp://HOST:PORT.")
    ] = None,
    uri: Annotated[
        str, typer.Option("--uri", metavar="URI", help="The proxy's own address. It has no authentication.")
    ] = "tcp://127.0.0.1:10301",
    drops_unknown: Annotated[
        bool, typer.Option("--drop-unknown", help="Return an empty transcript for an unknown voice.")
    ] = False,
    false_accept_rate: options.FalseAcceptRateOption = None,
    mqtt_url: Annotated[
        str | None, typer.Option("--mqtt", metavar="URL", help="The broker: mqtt://[USER@]HOST[:PORT], or mqtts://.")
    ] = None,
    mqtt_ca_path: Annotated[
        Path | None, typer.Option("--mqtt-ca-file", metavar="FILE", help="The certificate that signed the broker's.")
    ] = None,
    mqtt_name: Annotated[str, typer.Option("--mqtt-name", metavar="WORD", help="Names the MQTT topic.")] = "assistant",
    name: Annotated[
        str | None, typer.Option("--enroll", metavar="NAME", help="Enroll NAME through the proxy that runs on --uri.")
    ] = None,
    add: Annotated[bool, typer.Option("--add", help="With --enroll, add takes to the stored ones.")] = False,
    replace: Annotated[bool, typer.Option("--replace", help="With --enroll, discard the stored takes.")] = False,
    model_name: options.ModelOption = None,
    state_directory: options.StateOption = None,
) -> None:
    """Relay Home Assistant's voice commands to a Wyoming speech-to-text server, and report who spoke each one.

    It logs one JSON line per event to standard output. The default false-accept rate is 0.02.
    """
    for library in ("wyoming", "paho"):
        require_extra("wyoming", library, "The Wyoming proxy")
    from edgeverify.assistant.identifier import SpeakerIdentifier
    from edgeverify.assistant.mqtt import PASSWORD_VARIABLE, SpeakerPublisher
    from edgeverify.assistant.recording import RecordingServer
    from edgeverify.assistant.session import ProxyContext
    from edgeverify.assistant.streams import Address

    if (name is None) == (upstream_uri is None):
        raise EdgeVerifyError("give either --upstream URI to run the proxy, or --enroll NAME while it runs")
    if name is None and (add or replace):
        raise EdgeVerifyError("--add and --replace apply to --enroll: omit them")
    on_existing = options.parse_on_existing(add, replace)
    address = Address.from_uri(uri)
    state_directory = get_state_directory(state_directory)
    store = SpeakerStore(state_directory, load_model(model_name, state_directory))
    if name is not None:
        _enroll_speaker(store, address.port, normalize_name(name), on_existing)
        return

    upstream = Address.from_uri(upstream_uri or "")
    if upstream == address:
        raise EdgeVerifyError("--upstream is the proxy's own address: give that of the speech-to-text server")
    publisher = None
    if mqtt_url is not None:
        publisher = SpeakerPublisher(mqtt_url, os.environ.get(PASSWORD_VARIABLE), mqtt_ca_path, mqtt_name, log_event)

    def report_event(event: Mapping[str, object]) -> None:
        if publisher:
            publisher.publish_event(event)
        log_event(event)

    rate = ASSISTANT_FALSE_ACCEPT_RATE if false_accept_rate is None else false_accept_rate
    _warm_up_store(store, rate)
    context = ProxyContext(upstream, SpeakerIdentifier(store, rate), drops_unknown, report_event, RecordingServer())
    with contextlib.ExitStack() as stack:
        if publisher:
            stack.enter_context(contextlib.closing(publisher)).start_client()
        asyncio.run(_serve_until_stopped(context, address, store.directory))


def _warm_up_store(store: SpeakerStore, false_accept_rate: float) -> None:
    """Validate the rate and the calibration, and load everything that would otherwise delay the first command."""
    if not store.identify(b"", false_accept_rate=false_accept_rate):
        print_warnings("nobody is enrolled in free mode: run `edgeverify wyoming --enroll NAME` in another terminal")
    if not store.model.second_pass:
        print_warnings(f"the model {store.model.name} rejects most short commands: see `edgeverify model install -h`")
    print_warnings(*store.list_problems())
    compile_kernels(store.model)


async def _serve_until_stopped(context: "ProxyContext", address: "Address", state_directory: Path) -> None:
    from edgeverify.assistant.server import ProxyServer

    stop_event = asyncio.Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(signal_number, stop_event.set)
    async with ProxyServer(context).listen(address, state_directory) as bound_address:
        log_event({"event": "listening", **bound_address._asdict()})
        await stop_event.wait()


def _enroll_speaker(store: SpeakerStore, port: int, name: str, on_existing: OnExisting) -> None:
    from edgeverify.assistant.recording import get_socket_path, record_commands

    _check_enrollment(store.directory, name, on_existing)
    with record_commands(get_socket_path(store.directory, port)) as commands:
        print(
            f"Wake your satellite and say a long sentence, until {RECOMMENDED_FREE_SPEECH_SECONDS:g} s of speech are "
            "recorded. Meanwhile no command is executed, and nobody else may use a satellite."
        )
        takes = _collect_takes(store.model, commands)
    if not typer.confirm(f"Did {name} say all of these?"):
        raise EdgeVerifyError("nothing was stored: enroll again")
    print_warnings(*store.enroll(name, takes, on_existing))
    print(f"Enrolled {name}")


def _check_enrollment(state_directory: Path, name: str, on_existing: OnExisting) -> None:
    """Raise, before anything is recorded, if the takes could not be stored or would reach a door."""
    has_door_files = any((state_directory / filename).exists() for filename in (PIN_CONFIG_FILE, LOCKOUT_FILE))
    if has_door_files or state_directory.resolve() == SERVICE_STATE_DIRECTORY.resolve():
        raise EdgeVerifyError(
            f"a door uses {state_directory}, and must not trust audio from the network: give the proxy its own --state"
        )
    profiles = ProfileStore(state_directory)
    profiles.check_capacity(name)
    if name not in profiles and on_existing == "add":
        raise EdgeVerifyError(f"nobody named {name!r} is enrolled: omit --add")
    if name in profiles and on_existing == "refuse" and DEFAULT_MODE in profiles.read_profile(name).modes:
        raise AlreadyEnrolledError(f"{name!r} is already enrolled in {DEFAULT_MODE} mode")


def _collect_takes(model: Model, commands: Iterable[tuple[Take, str]]) -> list[Take]:
    takes = []
    speech_seconds = 0.0
    for take, text in commands:
        report = inspect_take(model, take)
        if report.problem:
            print(f"Once more: {report.problem}")
            continue
        takes.append(take)
        speech_seconds += report.speech_seconds
        print(f"[{int(speech_seconds)}/{RECOMMENDED_FREE_SPEECH_SECONDS:g} s] {escape_control_characters(text)}")
        if speech_seconds >= RECOMMENDED_FREE_SPEECH_SECONDS:
            break
    return takes
