"""Speaker identification off the event loop."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from edgeverify import EdgeVerifyError, SpeakerStore
from edgeverify.assistant.command import Command


class Identification(NamedTuple):
    """The result for one command."""

    name: str | None = None  # None if the speaker is unknown or has no access
    score: float | None = None  # of the best profile, in nats; None if no profile was scored
    problem: str | None = None  # why the profiles could not be scored


class SpeakerIdentifier:
    """Scores one command at a time against the profiles of `store`, at `false_accept_rate`."""

    def __init__(self, store: SpeakerStore, false_accept_rate: float) -> None:
        self._store = store
        self._false_accept_rate = false_accept_rate
        self._executor = ThreadPoolExecutor(1, "identification")

    def start_identification(self, command: Command) -> asyncio.Future[Identification]:
        """Queue the audio that `command` has so far. Canceling the result removes it from the queue."""
        loop = asyncio.get_running_loop()
        return loop.run_in_executor(self._executor, self._identify_speaker, bytes(command.pcm), command.sample_rate)

    def _identify_speaker(self, pcm: bytes, sample_rate: int) -> Identification:
        try:
            matches = self._store.identify(pcm, sample_rate=sample_rate, false_accept_rate=self._false_accept_rate)
        except (EdgeVerifyError, OSError) as error:
            return Identification(problem=str(error))
        if not matches:
            return Identification(problem="no usable profile is enrolled in free mode")
        return Identification(matches[0].name if matches[0].accepted else None, round(matches[0].score, 2))
