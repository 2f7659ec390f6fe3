"""Distributes the daemon's microphone audio to its clients, without letting one block the audio loop."""

import contextlib
import queue
import time
from collections.abc import Iterator

from edgeverify.audio.microphone import MAX_BACKLOG_SECONDS
from edgeverify.audio.stream import Discontinuity
from edgeverify.common.arrays import Floats
from edgeverify.common.errors import EdgeVerifyError
from edgeverify.daemon.controller import DoorController
from edgeverify.door.messages import MicrophoneLeased

MAX_LEASE_SECONDS = 600.0
# Inference can delay the audio loop by the microphone's whole backlog, which then arrives at once, in 40 ms blocks.
MAX_BACKLOG_BLOCKS = round(MAX_BACKLOG_SECONDS / 0.04)
READ_TIMEOUT_SECONDS = MAX_BACKLOG_SECONDS + 5.0


class AudioSubscription:
    """One client's queue of audio blocks. Blocks beyond `MAX_BACKLOG_BLOCKS` are replaced by a `Discontinuity`."""

    def __init__(self, is_exclusive: bool) -> None:
        self.is_exclusive = is_exclusive
        self._blocks: queue.SimpleQueue[Floats | Discontinuity] = queue.SimpleQueue()

    def enqueue_block(self, block: Floats | Discontinuity) -> None:
        """Append `block` without blocking."""
        if (backlog_size := self._blocks.qsize()) <= MAX_BACKLOG_BLOCKS:
            self._blocks.put(block if backlog_size < MAX_BACKLOG_BLOCKS else Discontinuity())

    def read_block(self) -> Floats | Discontinuity:
        """Return the next block. Raises EdgeVerifyError if none arrives within `READ_TIMEOUT_SECONDS`."""
        try:
            return self._blocks.get(timeout=READ_TIMEOUT_SECONDS)
        except queue.Empty:
            raise EdgeVerifyError(
                f"the microphone lease expired after {MAX_LEASE_SECONDS / 60:g} minutes: run the command again"
            ) from None

    def discard_blocks(self) -> None:
        """Drop all queued blocks."""
        self._blocks = queue.SimpleQueue()


class AudioFanout:
    """Passes each microphone block to `controller` and to the open subscriptions."""

    def __init__(self, controller: DoorController) -> None:
        self._controller = controller
        self._subscriptions: list[AudioSubscription] = []

    @property
    def has_subscriptions(self) -> bool:
        return bool(self._subscriptions)

    def publish_block(self, block: Floats | Discontinuity) -> None:
        """Distribute `block`. It reaches the door's verifier or the exclusive subscription, never both."""
        with self._controller.mutex:
            self._controller.process_audio(block)
            for subscription in self._subscriptions:
                if not subscription.is_exclusive or self._is_leased:
                    subscription.enqueue_block(block)

    @contextlib.contextmanager
    def open_subscription(self, is_exclusive: bool) -> Iterator[AudioSubscription]:
        """Subscribe to the audio. `is_exclusive` suspends the door, so speech neither unlocks nor counts as failure."""
        subscription = AudioSubscription(is_exclusive)
        with self._controller.mutex:
            if is_exclusive:
                self._acquire_lease()
            self._subscriptions.append(subscription)
        try:
            yield subscription
        finally:
            with self._controller.mutex:
                self._subscriptions.remove(subscription)
                if is_exclusive and self._is_leased:
                    self._controller.handle_input(MicrophoneLeased(time.monotonic()))

    @property
    def _is_leased(self) -> bool:
        return self._controller.door.state == "borrowed"

    def _acquire_lease(self) -> None:
        if any(subscription.is_exclusive for subscription in self._subscriptions):
            raise EdgeVerifyError("another command has the microphone: wait for it to finish")
        self._controller.handle_input(MicrophoneLeased(time.monotonic() + MAX_LEASE_SECONDS))
        if not self._is_leased:
            raise EdgeVerifyError("someone is at the door: try again in a few seconds")
