"""Per-profile rate limiting of failed attempts: exponential backoff and a daily limit."""

import math
from collections.abc import Iterable

from edgeverify.common.constants import DAY_SECONDS
from edgeverify.schema.status import LockoutSnapshot

MAX_FAILURES_WITHOUT_WAIT = 5  # one less than two rounds of challenges
INITIAL_WAIT_SECONDS = 15.0
MAX_WAIT_SECONDS = 3600.0


class Lockout:
    """Counts each failure against one profile for 24 hours. Every `now` is in monotonic seconds."""

    def __init__(self, failures_per_day: int, snapshot: LockoutSnapshot, now: float) -> None:
        self._failures_per_day = failures_per_day
        self._global_hold_end = now + snapshot.hold_seconds
        self._expiry_times = {
            name: sorted(now + seconds for seconds in remaining_seconds)
            for name, remaining_seconds in snapshot.failures.items()
        }

    def record_failure(self, names: Iterable[str], now: float) -> None:
        """Add one failure for each of `names`."""
        for name in names:
            self._expiry_times[name] = [*self._get_active_expiry_times(name, now), now + DAY_SECONDS]

    def revert_failure(self, names: Iterable[str]) -> None:
        """Remove the latest failure of each of `names`, which was recorded before the outcome was known."""
        for name in names:
            self._expiry_times[name].pop()

    def clear_failures(self, name: str | None) -> None:
        """Remove the failures of `name`. None removes all failures and the global hold."""
        if name is None:
            self._expiry_times.clear()
            self._global_hold_end = -math.inf
        else:
            self._expiry_times.pop(name, None)

    def count_failures(self, name: str, now: float) -> int:
        """Return the number of failures of `name` in the last 24 hours."""
        return len(self._get_active_expiry_times(name, now))

    def is_limit_reached(self, name: str, now: float) -> bool:
        """Return whether `name` has at least `failures_per_day` failures."""
        return self.count_failures(name, now) >= self._failures_per_day

    def get_wait_seconds(self, name: str, now: float) -> float:
        """Return the seconds until `name` may start an attempt, or 0 if `name` is not locked out."""
        expiry_times = self._get_active_expiry_times(name, now)
        end_times = [now, self._global_hold_end]
        if len(expiry_times) > MAX_FAILURES_WITHOUT_WAIT:
            doubling_count = len(expiry_times) - MAX_FAILURES_WITHOUT_WAIT - 1
            backoff_seconds = min(INITIAL_WAIT_SECONDS * 2**doubling_count, MAX_WAIT_SECONDS)
            end_times.append(expiry_times[-1] - DAY_SECONDS + backoff_seconds)
        if len(expiry_times) >= self._failures_per_day:
            end_times.append(expiry_times[-self._failures_per_day])
        return max(end_times) - now

    def create_snapshot(self, now: float) -> LockoutSnapshot:
        """Return the state as seconds remaining after `now`, so that it stays valid across a reboot."""
        failures = {
            name: [expiry_time - now for expiry_time in expiry_times]
            for name in self._expiry_times
            if (expiry_times := self._get_active_expiry_times(name, now))
        }
        return LockoutSnapshot(failures, max(self._global_hold_end - now, 0.0))

    def _get_active_expiry_times(self, name: str, now: float) -> list[float]:
        return [expiry_time for expiry_time in self._expiry_times.get(name, ()) if expiry_time > now]
