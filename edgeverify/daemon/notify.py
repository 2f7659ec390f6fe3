"""The sd_notify readiness and watchdog protocol. It is a no-op when `NOTIFY_SOCKET` is unset."""

import contextlib
import math
import os
import socket

MAX_PING_INTERVAL_SECONDS = 1.0  # keeps the delay from an audio stall to the restart close to WatchdogSec


class SystemdNotifier:
    def __init__(self) -> None:
        address = os.environ.get("NOTIFY_SOCKET", "")
        watchdog_seconds = float(os.environ.get("WATCHDOG_USEC", math.inf)) / 1e6
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self._ping_interval_seconds = min(watchdog_seconds / 2, MAX_PING_INTERVAL_SECONDS)
        self._next_ping_time = -math.inf

    def notify_ready(self) -> None:
        """Tell systemd that startup is complete."""
        self._send_message("READY=1")

    def ping_watchdog(self, now: float) -> None:
        """Send a rate-limited ping. Call it only while processing audio, so that an audio stall causes a restart."""
        if now >= self._next_ping_time:
            self._next_ping_time = now + self._ping_interval_seconds
            self._send_message("WATCHDOG=1")

    def _send_message(self, message: str) -> None:
        if self._address:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender, contextlib.suppress(OSError):
                sender.sendto(message.encode(), socket.MSG_DONTWAIT, self._address)
