"""The MQTT publisher, tested against a local mosquitto broker."""

import json
import signal
import socket

from edgeverify.common.event_log import log_event
from edgeverify.daemon.mqtt import RetainedState
from edgeverify.door.messages import DoorEvent
from edgeverify.schema.status import LockoutSnapshot
from edgeverify.storage.lockout_file import save_lockout_snapshot
from tests.daemon.daemon_process import wait_for_door_state
from tests.support.polling import wait_until
from tests.support.processes import suspend_process

DISCOVERY_TOPIC = "homeassistant/device/edgeverify-door/config"
STATE_TOPIC = "edgeverify/door/state"
EVENT_TOPIC = "edgeverify/door/event"
AVAILABILITY_TOPIC = "edgeverify/door/availability"
PAUSE_TOPIC = "edgeverify/door/pause"
SPECIAL_CHARACTER_NAME = 'Zoë "#+{{ 1 }}" 李\u202e\x1b[2J\x9b\n'


def test_discovery_is_published_and_stalled_broker_does_not_delay_door(
    start_daemon, loopback, door_directory, ada, broker
):
    subscriber = broker.create_subscriber()
    for topic in ("edgeverify/door/set", "edgeverify/door/command", PAUSE_TOPIC, "homeassistant/status"):
        subscriber.publish(topic, "UNLOCK", retain=True)
    daemon = start_daemon(loopback, extra_config=broker.config_text)
    discovery = json.loads(wait_until(lambda: subscriber.get_payloads(DISCOVERY_TOPIC))[0])
    assert {"device", "origin", "components"} <= discovery.keys()
    assert {component["platform"] for component in discovery["components"].values()} == {"event", "binary_sensor"}
    assert "command_topic" not in json.dumps(discovery)
    subscriber.publish("homeassistant/status", "online")
    wait_until(lambda: len(subscriber.get_payloads(DISCOVERY_TOPIC)) == 2)
    assert daemon.pulse_count == 0
    assert broker.read_subscribed_topics() == {"#", "homeassistant/status"}  # `#` is the test's subscription

    loopback.play_samples(ada.read_passphrase())
    (opened,) = wait_until(
        lambda: [json.loads(event) for event in subscriber.get_payloads(EVENT_TOPIC) if "opened" in event]
    )
    assert opened["name"] == "ada" and opened["event_type"] in discovery["components"]["event"]["event_types"]
    wait_until(
        lambda: [json.loads(state)["unlocked"] for state in subscriber.get_payloads(STATE_TOPIC)][-2:] == [True, False]
    )
    late_subscriber = broker.create_subscriber()
    wait_until(
        lambda: (
            late_subscriber.get_payloads(DISCOVERY_TOPIC)
            and late_subscriber.get_payloads(STATE_TOPIC)
            and late_subscriber.get_payloads(AVAILABILITY_TOPIC) == ["online"]
        )
    )
    assert late_subscriber.get_payloads(EVENT_TOPIC) == []

    wait_for_door_state(door_directory, "listening")
    loopback.play_samples(ada.read_passphrase())
    (replay,) = wait_until(
        lambda: [event for event in subscriber.get_payloads(EVENT_TOPIC) if '_type":"replay' in event]
    )
    assert json.loads(replay)["name"] == "ada" and "replay" in discovery["components"]["event"]["event_types"]

    suspend_process(broker.process)
    loopback.play_samples(ada.read_passphrase(7))
    wait_until(lambda: daemon.pulse_count == 2)
    broker.process.send_signal(signal.SIGCONT)
    daemon.kill_process_group()
    wait_until(lambda: subscriber.get_payloads(AVAILABILITY_TOPIC)[-1] == "offline")


def test_fatal_fault_is_published_before_exit_and_lasts_until_microphone_has_signal(
    start_daemon, usb_card, door_directory, broker
):
    subscriber = broker.create_subscriber()
    save_lockout_snapshot(door_directory, LockoutSnapshot({"bo": [80000.0] * 20}))
    daemon = start_daemon(usb_card, extra_config=broker.config_text)
    usb_card.enqueue_noise(1)
    wait_until(lambda: subscriber.get_payloads(STATE_TOPIC))
    usb_card.disconnect_device()
    assert daemon.wait_for_exit() == 2
    wait_until(lambda: subscriber.get_payloads(AVAILABILITY_TOPIC)[-1] == "offline")
    state = json.loads(subscriber.get_payloads(STATE_TOPIC)[-1])
    assert state["locked_out"] == ["bo"] and "no audio" in state["faults"][0]
    assert [json.loads(event)["event_type"] for event in subscriber.get_payloads(EVENT_TOPIC)][-2:] == [
        "fault",
        "stopped",
    ]

    subscriber = broker.create_subscriber()
    usb_card.connect_device()
    start_daemon(usb_card, extra_config=broker.config_text)
    wait_until(lambda: len(subscriber.get_payloads(DISCOVERY_TOPIC)) == 2 and subscriber.get_payloads(EVENT_TOPIC))
    fault_sensor = json.loads(subscriber.get_payloads(DISCOVERY_TOPIC)[-1])["components"]["fault"]
    assert fault_sensor["availability_mode"] == "any"
    assert [entry["topic"] for entry in fault_sensor["availability"]] == [AVAILABILITY_TOPIC, STATE_TOPIC]
    wait_for_door_state(door_directory, "listening")
    assert [json.loads(payload) for payload in subscriber.get_payloads(STATE_TOPIC)] == [state]
    assert subscriber.get_payloads(AVAILABILITY_TOPIC) == ["offline"]
    usb_card.enqueue_noise(1)
    wait_until(lambda: subscriber.get_payloads(AVAILABILITY_TOPIC) == ["offline", "online"])
    assert json.loads(subscriber.get_payloads(STATE_TOPIC)[-1])["faults"] == []


def test_tls_certificate_and_password_are_verified(broker, start_publisher):
    secure_options = {"port": broker.secure_port, "tls": True, "username": "door"}
    trusted_options = secure_options | {"ca_file": str(broker.directory / "ca.pem")}
    assert start_publisher(**trusted_options, password="secret").connection_status == "connected"
    assert "check username and password" in start_publisher(**trusted_options, password="wrong").connection_status
    assert "ca_file" in start_publisher(**secure_options, password="secret").connection_status


def test_reconnection_publishes_state_but_no_stale_event(broker, start_publisher):
    publisher = start_publisher(port=broker.port)
    broker.kill_process()
    wait_until(lambda: publisher.connection_status != "connected")
    publisher.publish_event(DoorEvent("opened", "ada"))
    publisher.update_state(RetainedState(locked_out=("bo",)))
    broker.start_process()
    subscriber = broker.create_subscriber()
    assert json.loads(wait_until(lambda: subscriber.get_payloads(STATE_TOPIC))[0])["locked_out"] == ["bo"]
    publisher.publish_event(DoorEvent("challenged", "bo", prompt="40917"))
    assert [json.loads(event) for event in wait_until(lambda: subscriber.get_payloads(EVENT_TOPIC))] == [
        {"event_type": "challenged", "name": "bo"}
    ]


def test_will_of_half_open_session_does_not_mark_reconnected_door_offline(broker, start_publisher):
    publisher = start_publisher(port=broker.port)
    subscriber = broker.create_subscriber()
    publisher.update_state(RetainedState())
    wait_until(lambda: subscriber.get_payloads(STATE_TOPIC))
    # The duplicate keeps the connection open for the broker, while the client reads EOF and reconnects.
    with publisher.client.socket().dup() as old_connection:
        old_connection.shutdown(socket.SHUT_RD)
        wait_until(lambda: len(subscriber.get_payloads(STATE_TOPIC)) == 2)
    publisher.publish_event(DoorEvent("started"))
    wait_until(lambda: subscriber.get_payloads(EVENT_TOPIC))
    late_subscriber = broker.create_subscriber()
    assert wait_until(lambda: late_subscriber.get_payloads(AVAILABILITY_TOPIC)) == ["online"]


def test_pause_switch_ignores_retained_resume_and_other_payloads(broker, start_publisher):
    subscriber = broker.create_subscriber()
    subscriber.publish(PAUSE_TOPIC, "OFF", retain=True)
    wait_until(lambda: subscriber.get_payloads(PAUSE_TOPIC))
    requests = []
    start_publisher(requests.append, port=broker.port, pause_switch=True)
    discovery = json.loads(wait_until(lambda: subscriber.get_payloads(DISCOVERY_TOPIC))[0])
    assert discovery["components"]["pause"]["command_topic"] == PAUSE_TOPIC
    for payload in ("UNLOCK", b"\xff", "ON", "OFF"):
        subscriber.publish(PAUSE_TOPIC, payload)
    wait_until(lambda: len(requests) >= 2)
    assert requests == [True, False]


def test_special_characters_in_name_are_escaped_in_mqtt_and_log(broker, start_publisher, capfd):
    subscriber = broker.create_subscriber()
    start_publisher(port=broker.port).publish_event(DoorEvent("opened", SPECIAL_CHARACTER_NAME))
    assert json.loads(wait_until(lambda: subscriber.get_payloads(EVENT_TOPIC))[0])["name"] == SPECIAL_CHARACTER_NAME
    capfd.readouterr()
    log_event(DoorEvent("opened", SPECIAL_CHARACTER_NAME))
    line = capfd.readouterr().out.removesuffix("\n")
    assert line.isprintable() and "Zoë" in line and json.loads(line)["name"] == SPECIAL_CHARACTER_NAME
