"""Wyoming events on an asyncio stream, with a limit on their size."""

import asyncio
from typing import NamedTuple, Self, cast
from urllib.parse import urlsplit

from wyoming.event import Event, async_read_event, async_write_event

from edgeverify import EdgeVerifyError

MAX_MESSAGE_BYTES = 2**20  # of an event's data, and of its payload; asyncio limits its header line to 64 KiB


class ProtocolError(Exception):
    """Ends one connection. The message is sent to the client as an `error` event."""


class Address(NamedTuple):
    """A TCP endpoint."""

    host: str
    port: int

    @classmethod
    def from_uri(cls, uri: str) -> Self:
        """Parse `tcp://HOST:PORT`, or raise EdgeVerifyError."""
        try:
            parts = urlsplit(uri)
            if parts.scheme == "tcp" and parts.hostname and parts.port is not None:
                parts.hostname.encode("idna")
                return cls(parts.hostname, parts.port)
        except ValueError:
            pass
        raise EdgeVerifyError(f"{uri[:100]!r} is not a Wyoming address: write it like tcp://127.0.0.1:10300")


class _BoundedReader:
    """The part of `StreamReader` that `async_read_event` calls, which otherwise buffers any declared length."""

    def __init__(self, reader: asyncio.StreamReader) -> None:
        self._reader = reader
        self.readline = reader.readline

    async def readexactly(self, byte_count: int) -> bytes:
        if byte_count > MAX_MESSAGE_BYTES:
            raise ProtocolError(f"a message exceeds the limit of {MAX_MESSAGE_BYTES} bytes")
        return await self._reader.readexactly(byte_count)


class EventStream:
    """One connection."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = cast(asyncio.StreamReader, _BoundedReader(reader))
        self._writer = writer
        writer.transport.set_write_buffer_limits(0)  # `write_event` returns only when the kernel has all of the event

    async def read_event(self) -> Event | None:
        """Return the next event, or None if the peer has disconnected or has sent something other than JSON."""
        try:
            event = await async_read_event(self._reader)
        except OSError:
            return None
        except (AttributeError, KeyError, RecursionError):
            raise ProtocolError("a message is not a Wyoming event") from None
        if event and not (isinstance(event.type, str) and isinstance(event.data, dict | None)):
            raise ProtocolError("a message is not a Wyoming event")
        return event

    async def write_event(self, event: Event) -> None:
        """Send `event`. It is discarded if the peer has disconnected, which `read_event` reports."""
        if self._writer.is_closing():
            return
        try:
            await async_write_event(event, self._writer)
        except OSError:
            self.close()
        except (UnicodeEncodeError, RecursionError):
            raise ProtocolError("a message cannot be encoded as UTF-8 JSON") from None

    def close(self) -> None:
        """Disconnect without waiting for an unfinished write, which the peer may never read."""
        self._writer.transport.abort()
