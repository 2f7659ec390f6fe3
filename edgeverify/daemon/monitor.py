"""Distributes the door's own progress and verdicts to `meter`, without letting a client block the audio loop."""

import contextlib
import queue
from collections.abc import Iterator

from msgspec.structs import replace

from edgeverify.schema.events import Event
from edgeverify.schema.monitor import DoorMonitorEvent, DoorSnapshot

MAX_BACKLOG_EVENTS = 1000  # 40 s of `Progress`


class MonitorSubscription:
    """One client's queue. It starts with a `DoorSnapshot`, and starts again if the client falls behind."""

    def __init__(self) -> None:
        self.events: queue.SimpleQueue[DoorMonitorEvent] = queue.SimpleQueue()
        self._snapshot: DoorSnapshot | None = None
        self._start_seconds: float | None = None

    def enqueue_event(self, event: DoorMonitorEvent, stream_seconds: float) -> None:
        """Append `event` without blocking. A snapshot is dropped unless it changed."""
        if self._start_seconds is None:
            self._start_seconds = stream_seconds
        if self.events.qsize() >= MAX_BACKLOG_EVENTS:
            self._snapshot = None
        elif isinstance(event, DoorSnapshot):
            if event != self._snapshot:
                self._snapshot = event
                self.events.put(event)
        elif self._snapshot:
            # Each of the door's verifiers counts from 0.
            seconds = stream_seconds - self._start_seconds
            self.events.put(replace(event, seconds=seconds) if isinstance(event, Event) else event)


class DoorMonitor:
    """The open subscriptions. The controller advances `stream_seconds` by the duration of each audio block."""

    def __init__(self) -> None:
        self.stream_seconds = 0.0
        self._subscriptions: list[MonitorSubscription] = []

    @property
    def has_subscriptions(self) -> bool:
        return bool(self._subscriptions)

    def publish_event(self, event: DoorMonitorEvent) -> None:
        """Pass `event` to every subscription."""
        for subscription in self._subscriptions.copy():
            subscription.enqueue_event(event, self.stream_seconds)

    @contextlib.contextmanager
    def open_subscription(self) -> Iterator[MonitorSubscription]:
        """Subscribe from the next audio block on. Any thread may call this."""
        subscription = MonitorSubscription()
        self._subscriptions.append(subscription)
        try:
            yield subscription
        finally:
            self._subscriptions.remove(subscription)
