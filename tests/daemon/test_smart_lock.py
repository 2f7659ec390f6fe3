"""The smart lock's unlock message, tested against a local mosquitto broker."""

import json
import signal
import time

import pytest

from edgeverify.daemon.config import SmartLockConfig
from edgeverify.daemon.controller import UnlockError
from edgeverify.daemon.smart_lock import SmartLock
from edgeverify.door.messages import DoorEvent
from tests.daemon.daemon_process import wait_for_door_state
from tests.support.polling import wait_until
from tests.support.processes import suspend_process

TOPIC = "zigbee2mqtt/front door/set"
PAYLOAD = '{"state": "UNLOCK"}'
EVENT_TOPIC = "edgeverify/door/event"


@pytest.fixture
def publisher(broker, start_publisher):
    return start_publisher(port=broker.port)


@pytest.fixture
def smart_lock(publisher):
    return SmartLock(SmartLockConfig(topic=TOPIC, payload=PAYLOAD), publisher)


def read_unlock_messages(publisher, subscriber):
    """Return the unlock messages that `subscriber` received before a new event from `publisher`."""

    def has_received_event():
        publisher.publish_event(DoorEvent("started"))
        return subscriber.get_payloads(EVENT_TOPIC)

    wait_until(has_received_event)
    return subscriber.get_payloads(TOPIC)


def test_one_message_per_entry_and_none_during_or_after_outage(
    start_daemon, loopback, door_directory, ada, broker, run_cli
):
    def say_passphrase(take_index):
        wait_for_door_state(door_directory, "listening")
        loopback.play_samples(ada.read_passphrase(take_index))

    subscriber = broker.create_subscriber()
    smart_lock_config = f"[smart_lock]\ntopic = '{TOPIC}'\npayload = '{PAYLOAD}'\n"
    daemon = start_daemon(loopback, unlock_seconds=None, extra_config=broker.config_text + smart_lock_config)
    say_passphrase(6)
    daemon.expect_event("opened", name="ada")
    late_subscriber = broker.create_subscriber()
    wait_for_door_state(door_directory, "listening")
    assert (subscriber.get_payloads(TOPIC), late_subscriber.get_payloads(TOPIC)) == ([PAYLOAD], [])
    subscriber.publish(TOPIC, PAYLOAD)  # another client's message opens nothing here
    wait_until(lambda: late_subscriber.get_payloads(TOPIC))

    broker.kill_process()
    daemon.expect_event("fault")
    say_passphrase(7)
    daemon.expect_event("refused", name="ada", reason="fault")
    assert (len(daemon.find_events("opened")), run_cli("status").exit_code) == (1, 1)

    suspend_process(daemon.process)  # so that the subscriber connects first
    broker.start_process()
    subscriber = broker.create_subscriber()
    daemon.process.send_signal(signal.SIGCONT)
    daemon.expect_event("recovered", 60, reason="smart-lock")
    wait_until(lambda: subscriber.get_payloads(EVENT_TOPIC))
    assert subscriber.get_payloads(TOPIC) == []
    say_passphrase(8)
    wait_until(lambda: "opened" in subscriber.get_payloads(EVENT_TOPIC)[-1])
    assert subscriber.get_payloads(TOPIC) == [PAYLOAD]
    assert daemon.terminate_process() == 0
    assert [entry["reason"] for entry in json.loads(run_cli("history", "--json").stdout)] == ["match", "fault", "match"]


def test_stalled_broker_gets_no_message_when_it_continues(broker, publisher, smart_lock):
    subscriber = broker.create_subscriber()
    suspend_process(broker.process)
    with pytest.raises(UnlockError, match="did not answer"):
        smart_lock.unlock(time.monotonic() + 60)
    broker.process.send_signal(signal.SIGCONT)
    assert read_unlock_messages(publisher, subscriber) == []


def test_expired_accept_sends_no_message(broker, publisher, smart_lock):
    subscriber = broker.create_subscriber()
    with pytest.raises(UnlockError, match="expired"):
        smart_lock.unlock(time.monotonic())
    assert read_unlock_messages(publisher, subscriber) == []


def test_message_that_broker_drops_is_lasting_fault(broker, start_publisher):
    broker.kill_process()
    (broker.directory / "acl").write_text("topic read #\n")
    config_path = broker.directory / "mosquitto.conf"
    config_path.write_text(config_path.read_text().replace("allow_anonymous", "acl_file acl\nallow_anonymous"))
    broker.start_process()
    smart_lock = SmartLock(SmartLockConfig(topic=TOPIC, payload=PAYLOAD), start_publisher(port=broker.port))
    with pytest.raises(UnlockError, match="did not return"):
        smart_lock.unlock(time.monotonic() + 60)
    assert f"read and write {TOPIC}" in smart_lock.fault
