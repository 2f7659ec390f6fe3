"""Profile manifests, and the summaries that `list` reports."""

import hashlib
from collections.abc import Sequence
from datetime import date, datetime
from typing import Annotated, Literal, Self

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType, field
from msgspec.structs import replace

from edgeverify.common.constants import SAMPLE_RATE
from edgeverify.common.errors import ProfileTooLargeError
from edgeverify.schema.events import Reason
from edgeverify.schema.modes import MODES, Mode
from edgeverify.schema.schedule import Schedule, Window, is_within_schedule

MAX_PROFILE_TAKES = 500
MAX_PROFILE_SECONDS = 600

# The keys are the values of `barred` in `list --json`.
_REJECT_REASONS = {
    "disabled": Reason.DISABLED,
    "expired": Reason.DISABLED,
    "waiting for the clock to be set": Reason.CLOCK_NOT_SET,
    "outside the schedule": Reason.OUTSIDE_SCHEDULE,
}


class StoredTake(Struct, frozen=True, forbid_unknown_fields=True):
    """The manifest entry of a take. `file` is named after the hash of its contents."""

    file: Annotated[str, Meta(pattern=r"\A[0-9a-f]{32}\.flac\Z")]
    sample_count: Annotated[int, Meta(gt=0)] = field(name="frames")
    mode: Mode
    digit: Annotated[int, Meta(ge=0, le=9)] | None = None


class AccessLimits(Struct, frozen=True, forbid_unknown_fields=True):
    """A change to when a profile has access. UNSET keeps the stored limit, and None removes it."""

    until: date | UnsetType | None = UNSET  # the last day of access
    schedule: Schedule | UnsetType | None = UNSET


class Profile(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """The contents of `profile.json`."""

    format: Literal[1, 2] = 1  # 2 only with a schedule, so that a release that cannot enforce it refuses the profile
    name: str
    enabled: bool
    until: date | None  # the last day of access, inclusive
    schedule: Schedule | UnsetType = UNSET  # UNSET allows any time, and is omitted from the file
    takes: Annotated[tuple[StoredTake, ...], Meta(min_length=1)]

    @property
    def modes(self) -> tuple[Mode, ...]:
        """The modes that have at least one take, in the order of MODES."""
        return tuple(mode for mode in MODES if any(take.mode == mode for take in self.takes))

    @property
    def digest(self) -> str:
        """A hash of `takes`, which keys the voiceprint cache."""
        return hashlib.sha256(msgspec.json.encode(self.takes)).hexdigest()[:16]

    def apply_limits(self, limits: AccessLimits) -> Self:
        """Return a copy with the limits that `limits` sets or removes."""
        until = self.until if limits.until is UNSET else limits.until
        schedule = self.schedule if limits.schedule is UNSET else limits.schedule or UNSET
        return replace(self, format=2 if schedule else 1, until=until, schedule=schedule)

    def get_denial_reason(self, now: datetime | None) -> str | None:
        """Return why access is denied at the local time `now`, or None. `now` is None if the clock is not trusted."""
        if not self.enabled:
            return "disabled"
        if now is None:
            return "waiting for the clock to be set" if self.until or self.schedule else None
        if self.until and now.date() > self.until:
            return "expired"
        return "outside the schedule" if self.schedule and not is_within_schedule(self.schedule, now) else None

    def get_reject_reason(self, now: datetime | None) -> Reason | None:
        """Return the result of `get_denial_reason` as the reason of a decision."""
        denial_reason = self.get_denial_reason(now)
        return None if denial_reason is None else _REJECT_REASONS[denial_reason]

    def validate_size(self) -> None:
        """Apply `validate_profile_size` to this profile's takes."""
        validate_profile_size([take.sample_count for take in self.takes])


def validate_profile_size(sample_counts: Sequence[int]) -> None:
    """Raise ProfileTooLargeError if takes of `sample_counts` exceed MAX_PROFILE_TAKES or MAX_PROFILE_SECONDS."""
    total_samples = sum(sample_counts)
    if len(sample_counts) > MAX_PROFILE_TAKES or total_samples > MAX_PROFILE_SECONDS * SAMPLE_RATE:
        raise ProfileTooLargeError(
            f"a profile holds at most {MAX_PROFILE_TAKES} takes and {MAX_PROFILE_SECONDS // 60} minutes of audio, "
            f"not {len(sample_counts)} takes and {total_samples // SAMPLE_RATE} s"
        )


class ProfileInfo(Struct, frozen=True):
    """A profile's summary, and one element of `list --json`."""

    name: str
    modes: tuple[Mode, ...]
    until: date | None
    denial_reason: str | None = field(name="barred")  # from `Profile.get_denial_reason`
    problem: str | None = None  # why its takes cannot be used; from a daemon, any reason why it cannot open the door
    schedule: tuple[Window, ...] = ()  # empty allows any time
    is_checked: bool = field(default=True, name="checked")  # if false, the checks are deferred and `problem` is unknown

    @classmethod
    def from_profile(cls, profile: Profile, now: datetime | None) -> Self:
        """Summarize `profile` at the local time `now`, which is None if the clock is not trusted."""
        denial_reason = profile.get_denial_reason(now)
        return cls(profile.name, profile.modes, profile.until, denial_reason, schedule=profile.schedule or ())


class ProfileList(Struct, frozen=True):
    """The summaries of all readable profiles."""

    profiles: list[ProfileInfo]
    problems: list[str]  # one message for each corrupt profile
    is_from_daemon: bool = False  # if so, a checked profile without a `problem` can open the door
