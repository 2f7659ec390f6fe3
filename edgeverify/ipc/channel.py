"""Message framing: a 4-byte big-endian length, followed by a MessagePack body."""

import socket
from typing import Any

import msgspec

MAX_MESSAGE_BYTES = 48 << 20  # holds the audio of the largest profile as float32

_HEADER_BYTES = 4
_RECEIVE_BUFFER_BYTES = 1 << 20


class Channel:
    """Sends and receives messages on a connected stream socket.

    Both methods raise OSError on a disconnect or timeout, and ValueError for an invalid or oversized message.
    """

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection

    def send_message(self, message: msgspec.Struct) -> None:
        """Send `message` as one frame."""
        body = msgspec.msgpack.encode(message)
        _validate_message_size(len(body))
        self.connection.sendall(len(body).to_bytes(_HEADER_BYTES, "big") + body)

    def receive_message(self, message_type: Any) -> Any:
        """Read one frame and decode it as `message_type`, a struct or a union of tagged structs."""
        byte_count = int.from_bytes(self._read_bytes(_HEADER_BYTES), "big")
        _validate_message_size(byte_count)
        return msgspec.msgpack.decode(self._read_bytes(byte_count), type=message_type)

    def _read_bytes(self, byte_count: int) -> bytearray:
        data = bytearray()
        while len(data) < byte_count:
            if not (chunk := self.connection.recv(min(byte_count - len(data), _RECEIVE_BUFFER_BYTES))):
                raise ConnectionResetError("the connection was closed")
            data += chunk
        return data


def _validate_message_size(byte_count: int) -> None:
    if byte_count > MAX_MESSAGE_BYTES:
        raise ValueError(f"a message holds at most {MAX_MESSAGE_BYTES >> 20} MiB, got {byte_count} bytes")
