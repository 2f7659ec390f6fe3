"""The proxy's TCP server."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from pathlib import Path

from wyoming.error import Error

from edgeverify.assistant.recording import get_socket_path
from edgeverify.assistant.session import ProxyContext, ProxySession
from edgeverify.assistant.streams import Address, EventStream, ProtocolError

MAX_CONNECTIONS = 16
CONNECT_TIMEOUT_SECONDS = 5.0

_ERROR_TIMEOUT_SECONDS = 1.0  # for sending an error to a client that does not read


class ProxyServer:
    """Runs a `ProxySession` for each client, with its own connection to the upstream server."""

    def __init__(self, context: ProxyContext) -> None:
        self._context = context
        self._connection_count = 0

    @contextlib.asynccontextmanager
    async def listen(self, address: Address, state_directory: Path) -> AsyncIterator[Address]:
        """Serve `address`, and the recording socket in `state_directory`. Yields the bound address."""
        with contextlib.closing(await asyncio.start_server(self._serve_client, *address)) as server:
            bound_address = Address(*server.sockets[0].getsockname()[:2])
            async with self._context.recording_server.listen(get_socket_path(state_directory, bound_address.port)):
                yield bound_address

    async def _serve_client(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._connection_count += 1
        # asyncio logs a traceback for a connection handler that is canceled at shutdown.
        with contextlib.closing(EventStream(reader, writer)) as client, contextlib.suppress(asyncio.CancelledError):
            try:
                with contextlib.closing(await self._connect_upstream()) as upstream:
                    await ProxySession(self._context, client, upstream).relay_events()
            except ProtocolError as error:
                self._context.report_event({"event": "error", "reason": str(error)})
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(client.write_event(Error(str(error)).event()), _ERROR_TIMEOUT_SECONDS)
            finally:
                self._connection_count -= 1

    async def _connect_upstream(self) -> EventStream:
        if self._connection_count > MAX_CONNECTIONS:
            raise ProtocolError(f"the limit of {MAX_CONNECTIONS} connections is reached")
        try:
            async with asyncio.timeout(CONNECT_TIMEOUT_SECONDS):
                return EventStream(*await asyncio.open_connection(*self._context.upstream))
        except OSError as error:
            raise ProtocolError(f"the speech-to-text server is unreachable ({error.strerror or 'timeout'})") from None
