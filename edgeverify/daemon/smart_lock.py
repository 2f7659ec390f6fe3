"""A smart lock as the door's output: one MQTT message for each entry.

The message has QoS 0 and is not retained, so neither this client nor the broker stores it. TCP could still deliver it
late, after a stall. It is therefore sent only once the broker has answered a request, and the connection is reset
unless the broker then returns it.
"""

import contextlib
import socket
import struct
import threading
import time
from typing import Any

from edgeverify.daemon.config import SmartLockConfig
from edgeverify.daemon.controller import UnlockError
from edgeverify.daemon.mqtt import MqttPublisher

ROUND_TRIP_TIMEOUT_SECONDS = 1.5

_ZERO_LINGER = struct.pack("ii", 1, 0)  # closing the socket discards its unsent data


class SmartLock:
    """Sends the message of `config` on the connection of `publisher`."""

    def __init__(self, config: SmartLockConfig, publisher: MqttPublisher) -> None:
        self._config = config
        self._publisher = publisher
        self._client = publisher.client
        self._delivery_fault: str | None = None
        self._subscription_acknowledged = threading.Event()
        self._message_returned = threading.Event()
        self._client.on_subscribe = lambda *_: self._subscription_acknowledged.set()
        self._client.message_callback_add(config.topic, self._handle_message)

    @property
    def fault(self) -> str | None:
        """Why the next `unlock` is expected to fail, or None."""
        connection_status = self._publisher.connection_status
        if self._delivery_fault or connection_status in ("connecting", "connected"):
            return self._delivery_fault
        return f"the door stays locked while the smart lock's broker is {connection_status}"

    def unlock(self, until: float) -> None:
        """Send the message before `until`, in `time.monotonic` seconds. Raises UnlockError without a confirmation."""
        self._subscription_acknowledged.clear()
        if not self._client.is_connected():
            raise UnlockError("the broker is not connected")
        self._client.subscribe(self._config.topic)
        if not self._subscription_acknowledged.wait(ROUND_TRIP_TIMEOUT_SECONDS):
            self._reset_connection()
            raise UnlockError(f"the broker did not answer within {ROUND_TRIP_TIMEOUT_SECONDS:g} s")
        if time.monotonic() >= until:
            raise UnlockError("the accept expired before the message could be sent")
        self._message_returned.clear()
        self._client.publish(self._config.topic, self._config.payload, qos=0, retain=False)
        if not self._message_returned.wait(ROUND_TRIP_TIMEOUT_SECONDS):
            self._reset_connection()
            self._delivery_fault = (
                "the broker did not return the last unlock message, so the lock may or may not have opened: "
                f"allow this user to read and write {self._config.topic}"
            )
            raise UnlockError(self._delivery_fault)
        self._delivery_fault = None

    def _handle_message(self, _client: Any, _user_data: Any, message: Any) -> None:
        if not message.retain and message.payload == self._config.payload.encode():
            self._message_returned.set()

    def _reset_connection(self) -> None:
        """Make the client's thread close the socket and reconnect."""
        connection = self._client.socket()
        if isinstance(connection, socket.socket):
            with contextlib.suppress(OSError):  # already closed
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _ZERO_LINGER)
                connection.shutdown(socket.SHUT_RDWR)
