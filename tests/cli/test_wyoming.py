"""`edgeverify wyoming` as a process, with a mosquitto broker."""

import contextlib
import json
import os
import subprocess
from datetime import datetime

import numpy as np
import pytest

from edgeverify.common.constants import SAMPLE_RATE
from tests.assistant.conftest import upstream as upstream
from tests.assistant.peers import HOST, TIMEOUT_SECONDS, TRANSCRIPT, build_command, exchange_events, find_free_port
from tests.daemon.conftest import broker as broker
from tests.support.environment import EDGEVERIFY_COMMAND
from tests.support.polling import wait_until
from tests.support.speech import read_demo_clip

SPEAKER_TOPIC = "edgeverify/wyoming/assistant/speaker"
UPSTREAM_OPTION = f"--upstream=tcp://{HOST}:{{port}}"


@contextlib.contextmanager
def start_command(*arguments, **variables):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    command = [*EDGEVERIFY_COMMAND, "wyoming", *map(str, arguments)]
    with subprocess.Popen(command, text=True, env=os.environ | variables, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def start_proxy(upstream, *arguments, **variables):
    """Yield the port of a proxy that is listening and, with `--mqtt`, connected. It must exit cleanly on SIGTERM."""
    port = find_free_port()
    addresses = [f"--uri=tcp://{HOST}:{port}", UPSTREAM_OPTION.format(port=upstream.port)]
    with start_command(*addresses, *arguments, **variables) as process:
        for _ in range(1 + ("--mqtt" in arguments)):
            event = json.loads(process.stdout.readline())
            assert datetime.fromisoformat(event.pop("time")).tzinfo
            assert event in (
                {"event": "listening", "host": HOST, "port": port},
                {"event": "mqtt", "reason": "connected"},
            )
        yield port
        process.terminate()
        assert "Traceback" not in process.communicate(timeout=TIMEOUT_SECONDS)[1]
        assert process.returncode == 0


def send_clip(port, samples):
    [transcript] = exchange_events(port, build_command(samples))
    return transcript.data["text"]


def test_speaker_is_published_over_tls(upstream, broker, enrolled_state_directory):
    subscriber = broker.create_subscriber()
    options = ["--mqtt", f"mqtts://door@{HOST}:{broker.secure_port}", "--mqtt-ca-file", broker.directory / "ca.pem"]
    with start_proxy(upstream, "--drop-unknown", *options, EDGEVERIFY_MQTT_PASSWORD="secret") as port:
        texts = [send_clip(port, read_demo_clip(f"{speaker}-free")) for speaker in ("ben", "stranger")]
        assert texts == [TRANSCRIPT.data["text"], ""]
        wait_until(lambda: len(subscriber.get_payloads(SPEAKER_TOPIC)) == 2)
        late_subscriber = broker.create_subscriber()
        discovery_topic = "homeassistant/sensor/edgeverify-wyoming-assistant/config"
        [discovery] = wait_until(lambda: late_subscriber.get_payloads(discovery_topic))
        assert json.loads(discovery)["state_topic"] == SPEAKER_TOPIC
        assert late_subscriber.get_payloads(SPEAKER_TOPIC) == []
        broker.kill_process()
        assert send_clip(port, read_demo_clip("ada-free")) == TRANSCRIPT.data["text"]
    payloads = list(map(json.loads, subscriber.get_payloads(SPEAKER_TOPIC)))
    assert [(payload.pop("name"), payload.pop("dropped"), list(payload)) for payload in payloads] == [
        ("ben", False, ["score"]),
        (None, True, ["score"]),
    ]
    assert list(enrolled_state_directory.glob("*.sock")) == []


def test_enrollment_through_the_proxy_is_stored_only_if_confirmed(upstream, state_directory):
    sentences = np.array_split(read_demo_clip("ben-enroll-free"), 5)
    with start_proxy(upstream, "--drop-unknown") as port:
        for answer, expected_exit_code, expected_text in [("n", 2, ""), ("y", 0, TRANSCRIPT.data["text"])]:
            with start_command("--enroll", "ben", f"--uri=tcp://{HOST}:{port}") as process:
                assert process.stdout.readline().startswith("Wake your satellite")
                assert send_clip(port, np.zeros(SAMPLE_RATE, np.float32)) == ""
                assert process.stdout.readline().startswith("Once more")
                for sentence in [*sentences, read_demo_clip("ben-phrase"), *sentences]:
                    assert send_clip(port, sentence) == ""
                    progress, text = process.stdout.readline().split(" s] ")
                    assert text == TRANSCRIPT.data["text"] + "\n"
                    if float(progress[1:].split("/")[0]) >= 20:
                        break
                process.communicate(answer + "\n", TIMEOUT_SECONDS)
            assert process.returncode == expected_exit_code
            assert send_clip(port, read_demo_clip("ben-free")) == expected_text
        assert send_clip(port, read_demo_clip("stranger-free")) == ""


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "give either --upstream"),
        ([UPSTREAM_OPTION, "--enroll=ada"], "give either --upstream"),
        ([UPSTREAM_OPTION, "--add"], "apply to --enroll"),
        (["--upstream=127.0.0.1:{port}"], "not a Wyoming address"),
        (["--upstream=tcp://127.0.0.1:99999"], "not a Wyoming address"),
        ([UPSTREAM_OPTION, "--uri=tcp://127.0.0.1:{port}"], "own address"),
        ([UPSTREAM_OPTION, "--false-accept-rate=2"], "from 1e-06 to 0.5"),
        ([UPSTREAM_OPTION, "--mqtt=127.0.0.1"], "MQTT URL must be"),
        ([UPSTREAM_OPTION, "--mqtt=mqtt://ada:secret@127.0.0.1:{port}"], "EDGEVERIFY_MQTT_PASSWORD"),
        ([UPSTREAM_OPTION, "--mqtt=mqtt://127.0.0.1:{port}", "--mqtt-ca-file=ca.pem"], "mqtts://"),
        ([UPSTREAM_OPTION, "--mqtt=mqtt://127.0.0.1:{port}", "--mqtt-name=a/#"], "MQTT name must be"),
        (["--enroll=ada"], "already enrolled in free mode: give --add"),
        (["--enroll=eve", "--add"], "omit --add"),
        (["--enroll=eve"], "no proxy is listening"),
    ],
)
def test_invalid_options_exit_with_the_cause(run_cli, upstream, enrolled_state_directory, arguments, message):
    result = run_cli("wyoming", *(argument.format(port=upstream.port) for argument in arguments))
    assert (result.exit_code, message in result.stderr, "secret" in result.stderr) == (2, True, False)


@pytest.mark.parametrize("filename", ["lock.json", "lockout.json"])
def test_enrollment_into_the_state_directory_of_a_door_is_refused(run_cli, state_directory, filename):
    state_directory.mkdir()
    (state_directory / filename).touch()
    assert "a door uses" in run_cli("wyoming", "--enroll", "eve").stderr


def test_default_address_is_loopback(run_cli):
    assert "[default: tcp://127.0.0.1:10301]" in " ".join(run_cli("wyoming", "--help").stdout.split())
