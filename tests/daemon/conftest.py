"""Enrolled corpus speakers, two simulated microphones, and the daemon as a subprocess."""

import contextlib
import shutil
from pathlib import Path

import pytest

from edgeverify.daemon.config import MqttConfig
from edgeverify.daemon.mqtt import MqttPublisher
from edgeverify.schema.requests import EnrollmentRequest
from edgeverify.service.local import LocalSpeakerService
from tests.daemon.corpus_speaker import CorpusSpeaker
from tests.daemon.daemon_process import DaemonProcess
from tests.daemon.loopback import PulseAudioLoopback
from tests.daemon.mosquitto_broker import MosquittoBroker
from tests.daemon.shifted_clock import ShiftedClock
from tests.daemon.usb_card import UsbCard
from tests.support.environment import require_condition, require_programs
from tests.support.polling import wait_until

STARTUP_TIMEOUT_SECONDS = 240  # allows for an empty numba cache on a loaded machine


@pytest.fixture(scope="session")
def ada(corpus_directory):
    return CorpusSpeaker(corpus_directory / "dev/words/arabic/ar-03", "enable open forward")


@pytest.fixture(scope="session")
def bo(corpus_directory):
    return CorpusSpeaker(corpus_directory / "dev/words/arabic/ar-13", "previous options send")


@pytest.fixture(scope="session")
def impostor(corpus_directory):
    """An unenrolled speaker with ada's passphrase."""
    return CorpusSpeaker(corpus_directory / "dev/words/arabic/ar-22", "enable open forward")


@pytest.fixture(scope="session")
def door_state_template(tmp_path_factory, ada, bo):
    directory = tmp_path_factory.mktemp("door") / "state"
    service = LocalSpeakerService(directory, "default", None)
    for name, speaker in {"ada": ada, "bo": bo}.items():
        takes = speaker.read_enrollment_takes()
        service.enroll_from_takes(EnrollmentRequest(name), takes, [name] * len(takes))
    return directory


@pytest.fixture
def door_directory(door_state_template, state_directory):
    """The test's state directory, with ada and bo enrolled in phrase and challenge mode."""
    shutil.copytree(door_state_template, state_directory)
    return state_directory


@pytest.fixture
def loopback(virtual_microphone, tmp_path):
    require_programs("aplay", "espeak-ng")
    with contextlib.closing(PulseAudioLoopback(virtual_microphone, tmp_path)) as loopback:
        yield loopback


@pytest.fixture
def usb_card(tmp_path):
    require_programs("gcc")
    require_condition(Path("/usr/include/alsa/pcm_external.h").exists(), "needs libasound2-dev")
    return UsbCard(tmp_path)


@pytest.fixture
def start_daemon(tmp_path):
    """Start a daemon with a dry-run lock on `microphone`. `extra_config` is appended to its configuration file.

    With `unlock_seconds` None, there is no [lock]. Other keyword arguments go to `DaemonProcess`.
    """
    daemons = []

    def start_daemon(
        microphone, mode="phrase", *, unlock_seconds=0.5, extra_config="", env=None, wait_for_start=True, **options
    ):
        config_path = tmp_path / f"door{len(daemons)}.toml"
        lock_config = f'[lock]\nline = "dry-run"\nunlock_seconds = {unlock_seconds}\n' if unlock_seconds else ""
        config_path.write_text(f'[door]\nmode = "{mode}"\n{lock_config}{microphone.config_text}{extra_config}')
        daemon = DaemonProcess(config_path, microphone.env | (env or {}), **options)
        daemons.append(daemon)
        if wait_for_start:
            daemon.expect_event("started", STARTUP_TIMEOUT_SECONDS)
        return daemon

    yield start_daemon
    for daemon in daemons:
        daemon.kill_process_group()


@pytest.fixture
def broker(tmp_path):
    require_programs("mosquitto", "mosquitto_passwd", "openssl")
    broker = MosquittoBroker(tmp_path)
    yield broker
    for subscriber in broker.subscribers:
        subscriber.disconnect()
    broker.kill_process()


@pytest.fixture
def start_publisher():
    publishers = []

    def start_publisher(set_paused=None, **options):
        publishers.append(publisher := MqttPublisher(MqttConfig(host="127.0.0.1", **options)))
        publisher.start_client(set_paused)
        wait_until(lambda: publisher.connection_status != "connecting")
        return publisher

    yield start_publisher
    for publisher in publishers:
        publisher.close()


@pytest.fixture
def shifted_clock(tmp_path):
    require_programs("gcc")
    return ShiftedClock(tmp_path)
