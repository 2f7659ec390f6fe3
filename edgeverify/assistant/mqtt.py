"""Publishes the speaker of each command, with Home Assistant discovery. Transcripts and audio are never published."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from edgeverify import EdgeVerifyError
from edgeverify.assistant.session import EventReporter

PASSWORD_VARIABLE = "EDGEVERIFY_MQTT_PASSWORD"

_DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883}
_DISCOVERY_PREFIX = "homeassistant"
_EXPIRY_SECONDS = 30  # after which Home Assistant's sensor no longer names the last speaker
_MAX_RECONNECT_SECONDS = 30


class SpeakerPublisher:
    """Network I/O runs on paho's thread, so an unreachable broker delays no command.

    Args:
        url: `mqtt://[USER@]HOST[:PORT]`, or `mqtts://` for TLS.
        password: The password of USER.
        ca_path: The certificate that signed the broker's. None selects the system's certificates.
        name: Distinguishes this proxy's topics.
        report_event: Called with an `mqtt` event whenever the connection's status changes.
    """

    def __init__(
        self, url: str, password: str | None, ca_path: Path | None, name: str, report_event: EventReporter
    ) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
            raise EdgeVerifyError(f"the MQTT name must be a word of letters, digits, - and _, not {name[:64]!r}")
        self._name = name
        self._topic = f"edgeverify/wyoming/{name}/speaker"
        self._report_event = report_event
        self._status = "connecting"
        self._client = _create_client(url, password, ca_path)
        self._client.on_connect = self._handle_connect
        self._client.on_connect_fail = lambda *_: self._set_status("unreachable: check the URL and the certificate")
        self._client.on_disconnect = self._handle_disconnect

    def start_client(self) -> None:
        """Start the network thread, which connects and reconnects asynchronously."""
        self._client.loop_start()

    def publish_event(self, event: Mapping[str, object]) -> None:
        """Publish a `speaker` event. It is dropped while disconnected, since a late name would be a wrong one."""
        if event["event"] == "speaker" and self._client.is_connected():
            self._client.publish(self._topic, json.dumps({key: event[key] for key in ("name", "score", "dropped")}))

    def close(self) -> None:
        """Disconnect without waiting."""
        self._client.on_disconnect = None
        self._client.disconnect()

    def _handle_connect(self, client: Client, _user_data: Any, _flags: Any, reason: Any, _properties: Any) -> None:
        if reason.is_failure:
            self._set_status(f"refused ({reason}): check the user name and {PASSWORD_VARIABLE}")
            return
        unique_id = f"edgeverify-wyoming-{self._name}"
        discovery = {
            "name": "Speaker",
            "unique_id": unique_id,
            "device": {"identifiers": [unique_id], "name": f"Speaker identification ({self._name})"},
            "origin": {"name": "edgeverify"},
            "state_topic": self._topic,
            "json_attributes_topic": self._topic,
            "value_template": "{{ value_json.name }}",
            "expire_after": _EXPIRY_SECONDS,
            "force_update": True,
        }
        client.publish(f"{_DISCOVERY_PREFIX}/sensor/{unique_id}/config", json.dumps(discovery), retain=True)
        self._set_status("connected")

    def _handle_disconnect(self, *_: Any) -> None:
        if self._status in ("connecting", "connected"):
            self._set_status("disconnected")

    def _set_status(self, status: str) -> None:
        if status != self._status:
            self._status = status
            self._report_event({"event": "mqtt", "reason": status})


def _create_client(url: str, password: str | None, ca_path: Path | None) -> Client:
    """Messages never quote `url`, which may contain a password."""
    client = Client(CallbackAPIVersion.VERSION2)
    try:
        parts = urlsplit(url)
        (parts.hostname or "").encode("idna")
        default_port = _DEFAULT_PORTS[parts.scheme]
        client.connect_async(parts.hostname or "", parts.port or default_port)
    except (KeyError, ValueError):
        raise EdgeVerifyError("the MQTT URL must be mqtt://[USER@]HOST[:PORT], or mqtts:// for TLS") from None
    if parts.password is not None:
        raise EdgeVerifyError(f"other users can read a password in the MQTT URL: put it in {PASSWORD_VARIABLE}")
    if parts.username:
        client.username_pw_set(unquote(parts.username), password)
    if parts.scheme == "mqtts":
        try:
            client.tls_set(None if ca_path is None else str(ca_path))
        except (OSError, ValueError) as error:
            raise EdgeVerifyError(f"{ca_path} cannot be used ({error}): give a PEM certificate") from None
    elif ca_path:
        raise EdgeVerifyError("a certificate needs TLS: start the MQTT URL with mqtts://")
    client.reconnect_delay_set(1, _MAX_RECONNECT_SECONDS)
    return client
