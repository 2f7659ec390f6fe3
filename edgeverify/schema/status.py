"""The door's state, lockout records and status report."""

from typing import Literal

from msgspec import Struct, field

from edgeverify.schema.modes import Mode

# These values appear in `status --json`. "borrowed" means that a client holds an exclusive microphone lease.
DoorState = Literal["listening", "waiting", "prompting", "answering", "open", "cooling-down", "borrowed"]
PauseSource = Literal["request", "input"]  # `edgeverify pause` or the MQTT switch; the GPIO line


class LockoutSnapshot(Struct, frozen=True):
    """The persistent lockout state. It stores remaining durations, because a Raspberry Pi has no real-time clock."""

    failures: dict[str, list[float]] = {}  # by profile name, the seconds until each failure expires
    hold_seconds: float = 0.0  # the remaining lockout that applies to all profiles


class LockoutStatus(Struct, frozen=True):
    """One profile's lockout state."""

    name: str
    failures: int  # in the last 24 hours
    wait_seconds: int  # until the next attempt is allowed


class Status(Struct, frozen=True):
    """The daemon's status, and the output of `status --json`."""

    state: DoorState
    mode: Mode
    lock_line: str  # for a smart lock, "mqtt:" and its topic
    model: str
    microphone: str
    discontinuity_count: int = field(name="gaps")
    uptime_seconds: int
    mqtt: str | None
    failures_per_day: int
    lockouts: list[LockoutStatus] = field(name="people")  # one for each profile on the access list
    faults: list[str]
    paused: bool = False
    pause_sources: tuple[PauseSource, ...] = field(default=(), name="paused_by")
