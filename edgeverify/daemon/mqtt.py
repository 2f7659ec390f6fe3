"""Publishes events and state for Home Assistant or any MQTT client. A received message can only pause or resume."""

import contextlib
import threading
from collections.abc import Callable
from typing import Any

import msgspec

from edgeverify.common.errors import EdgeVerifyError
from edgeverify.common.event_log import log_event
from edgeverify.daemon.config import MqttConfig
from edgeverify.daemon.home_assistant import build_discovery_payload
from edgeverify.door.messages import DoorEvent

KEEPALIVE_SECONDS = 30
CLOSE_TIMEOUT_SECONDS = 1.0


class RetainedState(msgspec.Struct, frozen=True):
    """The payload of the `state` topic. The field names are public JSON keys."""

    unlocked: bool = False
    locked_out: tuple[str, ...] = ()
    faults: tuple[str, ...] = ()
    paused: bool = False


class MqttPublisher:
    """Network I/O runs on paho's thread. Only `close` blocks on it. `has_strike` is false for a smart lock."""

    def __init__(self, config: MqttConfig, has_strike: bool = True) -> None:
        try:
            from paho.mqtt.client import Client
            from paho.mqtt.enums import CallbackAPIVersion
        except ImportError:
            raise EdgeVerifyError("[mqtt] needs paho-mqtt: install edgeverify with its [door] extra.") from None
        self.connection_status = "connecting"
        self._config = config
        self._has_strike = has_strike
        self._availability_topic = config.format_topic("availability")
        self._state: RetainedState | None = None
        self._is_online = False
        self._has_published_online = False
        self._state_mutex = threading.Lock()  # prevents a reconnection from publishing an older state last
        # With a stable identifier, a reconnection ends a half-open session, whose will would otherwise come later.
        self.client = Client(CallbackAPIVersion.VERSION2, client_id=config.device_id)
        if config.username is not None:
            self.client.username_pw_set(config.username, config.password)
        if config.tls:
            try:
                self.client.tls_set(config.ca_file)
            except (OSError, ValueError) as error:
                raise EdgeVerifyError(f"[mqtt] ca_file cannot be used ({error}): give a PEM certificate.") from None
        self.client.will_set(self._availability_topic, "offline", retain=True)
        self.client.reconnect_delay_set(1, KEEPALIVE_SECONDS)
        self.client.on_connect = self._handle_connect
        self.client.on_connect_fail = self._handle_connect_failure
        self.client.on_disconnect = self._handle_disconnect
        self.client.message_callback_add(f"{config.discovery_prefix}/status", self._handle_home_assistant_status)

    def start_client(self, set_paused: Callable[[bool], None]) -> None:
        """Start the network thread, which connects and reconnects. It calls `set_paused` for the pause switch."""
        self._set_paused = set_paused
        port = self._config.port or (8883 if self._config.tls else 1883)
        self.client.connect_async(self._config.host, port, KEEPALIVE_SECONDS)
        self.client.loop_start()

    def publish_event(self, event: DoorEvent) -> None:
        """Publish `event` without its prompt. It is dropped while disconnected, so automations never run late."""
        fields = msgspec.to_builtins(event)
        fields.pop("prompt", None)
        self._publish_json(
            self._config.format_topic("event"), {"event_type": fields.pop("event"), **fields}, retain=False
        )

    def update_state(self, state: RetainedState, is_running: bool = True) -> None:
        """Publish `state` if it changed, and after each reconnection.

        Until the first call, the broker keeps the previous run's state. If `is_running`, also publish `online`.
        """
        if (state, is_running) != (self._state, self._is_online):
            self._is_online = is_running
            self._state = state
            self._publish_state()

    def close(self) -> None:
        """Publish `offline`, waiting at most `CLOSE_TIMEOUT_SECONDS`, and disconnect."""
        with contextlib.suppress(RuntimeError):  # not connected, so the broker publishes the last will
            message_info = self.client.publish(self._availability_topic, "offline", retain=True)
            message_info.wait_for_publish(CLOSE_TIMEOUT_SECONDS)
        self.client.disconnect()

    def _publish_json(self, topic: str, payload: object, retain: bool) -> None:
        if self.client.is_connected():
            self.client.publish(topic, msgspec.json.encode(payload), retain=retain)

    def _publish_state(self) -> None:
        with self._state_mutex:
            if self._state:
                self._publish_json(self._config.format_topic("state"), self._state, retain=True)
            if self._is_online and not self._has_published_online:
                self._has_published_online = True
                self.client.publish(self._availability_topic, "online", retain=True)

    def _handle_connect(self, client: Any, _user_data: Any, _flags: Any, reason: Any, _properties: Any) -> None:
        if reason.is_failure:
            self._set_connection_status(f"refused ({reason}): check username and password")
            return
        self._set_connection_status("connected")
        client.subscribe(f"{self._config.discovery_prefix}/status")
        if self._config.pause_switch:
            client.message_callback_add(self._config.format_topic("pause"), self._handle_pause_switch)
            client.subscribe(self._config.format_topic("pause"))
        self._publish_retained_topics()

    def _handle_connect_failure(self, *_: Any) -> None:
        self._set_connection_status("unreachable: check host, port, tls and ca_file")

    def _handle_disconnect(self, *_: Any) -> None:
        if self.connection_status in ("connecting", "connected"):
            self._set_connection_status("disconnected")

    def _handle_home_assistant_status(self, _client: Any, _user_data: Any, message: Any) -> None:
        if message.payload == b"online":
            self._publish_retained_topics()

    def _handle_pause_switch(self, _client: Any, _user_data: Any, message: Any) -> None:
        # A retained OFF is delivered again after each reconnection, and would undo any pause since.
        if message.payload == b"ON" or (message.payload == b"OFF" and not message.retain):
            log_event({"event": "mqtt", "reason": f"pause switch {message.payload.decode()}"})
            try:
                self._set_paused(message.payload == b"ON")
            except EdgeVerifyError as error:
                log_event(DoorEvent("fault", reason=str(error)))

    def _set_connection_status(self, connection_status: str) -> None:
        if connection_status != self.connection_status:
            self.connection_status = connection_status
            log_event({"event": "mqtt", "reason": connection_status})

    def _publish_retained_topics(self) -> None:
        discovery_topic = f"{self._config.discovery_prefix}/device/{self._config.device_id}/config"
        self._publish_json(discovery_topic, build_discovery_payload(self._config, self._has_strike), retain=True)
        with self._state_mutex:
            self._has_published_online = False
        self._publish_state()
