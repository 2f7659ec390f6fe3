"""Verify an asyncio stream of 16-bit PCM without blocking the event loop.

arecord -t raw -f S16_LE -r 48000 -c 1 | python examples/async_stream.py
"""

import asyncio
import sys
from collections.abc import AsyncIterator

import edgeverify as ev

SAMPLE_RATE = 48_000
MAX_BLOCK_BYTES = 65_536


async def generate_decisions(verifier: ev.Verifier, reader: asyncio.StreamReader) -> AsyncIterator[ev.Decision]:
    """`reader` may be a pipe or a socket. A block may end within a sample."""
    is_open = True
    while is_open:
        pcm = await reader.read(MAX_BLOCK_BYTES)
        is_open = bool(pcm)
        events = await (asyncio.to_thread(verifier.feed, pcm) if is_open else asyncio.to_thread(verifier.finish))
        for event in events:
            if isinstance(event, ev.Decision):
                yield event


async def main(verifier: ev.Verifier) -> None:
    reader = asyncio.StreamReader()
    await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), sys.stdin)
    async for decision in generate_decisions(verifier, reader):
        print(f"{decision.seconds:.1f} s: {decision.name or decision.reason}", flush=True)


if __name__ == "__main__":
    store = ev.SpeakerStore()
    asyncio.run(main(ev.Verifier(store.model, store.load_voiceprints(), sample_rate=SAMPLE_RATE)))
