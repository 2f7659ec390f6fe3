"""One-line text and JSON representations of decisions, profiles, prompts and lockouts."""

import sys
from collections.abc import Iterable, Iterator
from datetime import timedelta

import msgspec

from edgeverify.common.text import escape_control_characters
from edgeverify.schema.events import NO_SCORE, Decision
from edgeverify.schema.modes import MODE_CONFIGS, Mode
from edgeverify.schema.profiles import ProfileInfo
from edgeverify.schema.requests import VerificationEvent, VerificationReady
from edgeverify.schema.status import Status


def print_warnings(*messages: str) -> None:
    """Print each of `messages` as one line on standard error."""
    for message in messages:
        print(f"warning: {escape_control_characters(message)}", file=sys.stderr)


def report_unchecked_profiles(profiles: Iterable[ProfileInfo], command: str) -> None:
    """Print a warning if the checks of any of `profiles` were deferred. `command` is the one that runs them."""
    if unchecked_count := sum(not profile.is_checked for profile in profiles):
        print_warnings(
            f"{unchecked_count} profiles have not been through this release's and model's enrollment checks. "
            f"Each is checked before its first use, and `edgeverify {command}` checks them now"
        )


def report_skipped_profiles(events: Iterable[VerificationEvent]) -> Iterator[VerificationEvent]:
    """Yield `events` unchanged, and print a warning for each profile that could not be loaded."""
    for event in events:
        if isinstance(event, VerificationReady):
            print_warnings(*event.problems)
        yield event


def format_prompt(mode: Mode, digits: str | None) -> str:
    """Return the instruction to the speaker. `digits` applies only to a mode that requires a prompt."""
    mode_config = MODE_CONFIGS[mode]
    if mode_config.requires_prompt:
        return f"Say: {' '.join(digits or '')}"
    return "Say your passphrase." if mode_config.uses_passphrase else "Say anything, for about three seconds."


def format_outcome(decision: Decision) -> str:
    """Return "ACCEPT <name>" or "REJECT <reason>"."""
    return f"ACCEPT {decision.name}" if decision.accepted else f"REJECT {decision.reason}"


def format_decision(decision: Decision) -> str:
    """Return the outcome, the scores if there was speech, and the advice for a reject."""
    line = format_outcome(decision)
    if decision.speech_seconds:
        score = "" if decision.score == NO_SCORE else f"evidence {decision.score:+.1f}, "
        line += f" ({score}LLR {decision.llr:+.2f}, {decision.speech_seconds:.1f} s of speech)"
    return line if decision.accepted else f"{line}: {decision.reason.advice}"


def format_decision_json(decision: Decision, **extra_fields: float) -> str:
    """Return one JSON object, in which `reason` is a stable identifier and `advice` is its human-readable form."""
    fields = {
        "decision": decision.decision,
        "name": decision.name,
        "score": round(decision.score, 3),
        "llr": round(decision.llr, 4),
        "seconds": round(decision.seconds, 2),
        "reason": decision.reason,
        "advice": decision.reason.advice,
        "candidate": decision.candidate,
        "speech_seconds": round(decision.speech_seconds, 2),
    }
    return msgspec.json.encode(fields | extra_fields).decode()


def format_access(profile: ProfileInfo) -> str:
    """Return "enabled" or the denial reason, then the last day of access and the schedule, if any."""
    last_day = f", last day {profile.until}" if profile.until else ""
    schedule = f", only {' and '.join(profile.schedule)}" if profile.schedule else ""
    return f"{profile.denial_reason or 'enabled'}{last_day}{schedule}"


def format_profile(profile: ProfileInfo) -> str:
    """Return the name, the enrolled modes and the access of `profile`."""
    return f"{profile.name} ({', '.join(profile.modes)}): {format_access(profile)}"


def format_lockouts(status: Status) -> list[str]:
    """Return one line for each profile on the access list, or a hint if the list is empty."""
    lines = [
        f"{lockout.name}: {lockout.failures} of {status.failures_per_day} failures in the last day"
        + (f", locked out for {timedelta(seconds=lockout.wait_seconds)}" if lockout.wait_seconds else "")
        for lockout in status.lockouts
    ]
    return lines or ["nobody can open the door: see `edgeverify list`, or run `edgeverify enroll NAME`"]
