import itertools

import pytest

from edgeverify.common.constants import DAY_SECONDS
from edgeverify.door.lockout import Lockout
from edgeverify.schema.status import LockoutSnapshot


def simulate_maximum_failure_rate(lockout, name, duration_seconds):
    """Record a failure as soon as each is allowed, at most one per second, and return their times."""
    failure_times = []
    now = 0.0
    while (now := now + lockout.get_wait_seconds(name, now)) < duration_seconds:
        lockout.record_failure([name], now)
        failure_times.append(now)
        now += 1
    return failure_times


def test_backoff_doubles_up_to_one_hour():
    times = simulate_maximum_failure_rate(Lockout(20, LockoutSnapshot(), 0), "ada", DAY_SECONDS)
    intervals = [later - earlier for earlier, later in itertools.pairwise(times)]
    assert intervals == [1] * 5 + [15, 30, 60, 120, 240, 480, 960, 1920] + [3600] * 6


@pytest.mark.parametrize("daily_limit", [3, 20])
def test_no_24_hour_window_exceeds_daily_limit(daily_limit):
    times = simulate_maximum_failure_rate(Lockout(daily_limit, LockoutSnapshot(), 0), "ada", 7 * DAY_SECONDS)
    assert len(times) == 7 * daily_limit
    assert all(last - first >= DAY_SECONDS for first, last in zip(times, times[daily_limit:], strict=False))


def test_snapshot_preserves_remaining_time_across_clock_reset():
    lockout = Lockout(3, LockoutSnapshot(), 5000)
    lockout.record_failure(["ada"] * 3, 5000)
    restored_lockout = Lockout(3, lockout.create_snapshot(5600), now=7)
    assert restored_lockout.get_wait_seconds("ada", 7) == DAY_SECONDS - 600
    assert restored_lockout.get_wait_seconds("bo", 7) == 0


def test_revert_failure_removes_one_failure_and_its_backoff():
    lockout = Lockout(20, LockoutSnapshot(), 0)
    lockout.record_failure(["ada"] * 5, 0)
    lockout.record_failure(["ada"], 100)
    assert lockout.get_wait_seconds("ada", 100) == 15
    lockout.revert_failure(["ada"])
    assert (lockout.count_failures("ada", 100), lockout.get_wait_seconds("ada", 100)) == (5, 0)


def test_global_hold_is_removed_only_by_clearing_all_profiles():
    lockout = Lockout(20, LockoutSnapshot(hold_seconds=60), 0)
    lockout.clear_failures("ada")
    assert lockout.get_wait_seconds("ada", 10) == 50
    lockout.clear_failures(None)
    assert lockout.create_snapshot(10) == LockoutSnapshot()
