"""The score meter: live charts on a terminal, and plain lines on any other output."""

import itertools
import math
import statistics
import sys
import time
from collections.abc import Iterable, Iterator

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from edgeverify.cli.views.charts import (
    AXIS_WIDTH,
    format_level,
    render_level_gauge,
    render_line_chart,
    render_signed_bars,
)
from edgeverify.cli.views.door import format_door_state, format_entry_outcome, format_verdict
from edgeverify.cli.views.report import format_decision, format_outcome, format_prompt
from edgeverify.schema.events import Decision, Progress, Started
from edgeverify.schema.modes import DEFAULT_MODE, MODE_CONFIGS
from edgeverify.schema.monitor import DoorMonitorEvent, DoorSnapshot, DoorVerdict
from edgeverify.schema.requests import VerificationEvent, VerificationReady

MeterEvent = VerificationEvent | DoorMonitorEvent

_REDRAW_INTERVAL_SECONDS = 0.08  # long enough for an SSH connection
_PLAIN_LINE_INTERVAL_SECONDS = 0.4
_MIN_SCALING_SPEECH_SECONDS = 0.3  # with less speech, the prefix average is too noisy to set the axis range


def is_interactive_terminal() -> bool:
    """Return whether standard output is a terminal that supports cursor movement."""
    return sys.stdout.isatty() and not Console().is_dumb_terminal


def show_meter(events: Iterable[MeterEvent], is_recording: bool, caption: str = "", transient: bool = False) -> None:
    """Display `events` until they end.

    Args:
        events: The events of a request with `is_monitoring` set, or those of a running door.
        is_recording: Whether the audio is a recording, whose events are throttled to real time on a terminal.
        caption: Replaces the speaker prompt in the header.
        transient: Whether to erase the charts afterwards.
    """
    if not is_interactive_terminal():
        for line in _format_plain_lines(events, is_recording):
            print(line)
        return
    events = iter(_throttle_to_real_time(events) if is_recording else events)
    first_event = next(events)  # raises on invalid input before an empty meter is drawn
    view = MeterView(caption, is_recording)
    console = Console()
    last_redraw_time = -math.inf
    with Live(console=console, auto_refresh=False, transient=transient) as display:
        for event in itertools.chain([first_event], events):
            view.handle_event(event)
            if not isinstance(event, Progress) or time.monotonic() - last_redraw_time >= _REDRAW_INTERVAL_SECONDS:
                display.update(Group(*view.render_rows(console.width)), refresh=True)
                last_redraw_time = time.monotonic()


class MeterView:
    """The meter's state and layout. The charts show the latest attempt, at 40 ms per column, until the next starts."""

    def __init__(self, caption: str = "", is_recording: bool = False) -> None:
        self._caption = caption
        self._is_recording = is_recording
        self._ready = VerificationReady(DEFAULT_MODE, [], None, [])
        self._latest_progress = Progress(0.0, -math.inf, speech=False, accept_at=1.0, reject_at=-1.0)
        self._attempt_progress: list[Progress] = []
        self._decision: Decision | DoorVerdict | None = None
        self._door: DoorSnapshot | None = None
        self._in_attempt = False

    def handle_event(self, event: MeterEvent) -> None:
        """Update the state with `event`."""
        match event:
            case VerificationReady():
                self._ready = event
            case DoorSnapshot():
                self._door = event
                self._in_attempt = False
                if event.state not in ("open", "cooling-down") and _is_opened(self._decision):
                    self._decision = None  # it must not be mistaken for the next visitor's verdict
            case Started():
                self._attempt_progress = []
                self._in_attempt = True
            case Progress():
                self._latest_progress = event
                if self._in_attempt:
                    self._attempt_progress.append(event)
            case Decision() | DoorVerdict():
                self._decision = event
                self._in_attempt = False

    def render_rows(self, terminal_width: int) -> list[Text]:
        """Return at most 23 rows, each at most `terminal_width` columns wide."""
        width = max(terminal_width - AXIS_WIDTH - 1, 20)
        steps = self._attempt_progress[-width:]
        last_step = steps[-1] if steps else self._latest_progress
        frame_llrs = [statistics.fmean(step.frame_llrs) if step.frame_llrs else None for step in steps]
        prefix_averages = [step.llr if step.speech_seconds else None for step in steps]
        scores = [step.score for step in steps]
        last_score = next((score for score in reversed(scores) if score is not None), None)
        has_second_pass = last_step.first_pass_score is not None
        llr_limit = _compute_llr_limit(self._attempt_progress)
        accept_threshold = last_step.accept_at
        reject_threshold = last_step.reject_at
        margin = (accept_threshold - reject_threshold) / 4  # centers the thresholds on rows 1 and 5 of 7
        threshold_lines = {1: ("accept", "green"), 5: ("reject", "red")}
        level_bar = render_level_gauge(self._latest_progress.level_dbfs, self._latest_progress.speech, width - 17)
        rows = [
            self._render_header(),
            Text.assemble(" Level  ", level_bar),
            _render_title("Frame LLR", "", "up: more like the candidate; down: more like anyone"),
            *render_signed_bars(frame_llrs, 2 * llr_limit, 2, width),
            Text.assemble(
                _render_title(
                    "Prefix-average LLR", f"{last_step.llr:+.2f}", f"over {last_step.speech_seconds:.1f} s of speech"
                ),
                _render_title("   First pass", _format_score(last_step.first_pass_score), "")
                if has_second_pass
                else "",
            ),
            *render_line_chart(prefix_averages, -llr_limit, llr_limit, 5, width, {2: ("0", "dim")}),
            Text.assemble(
                _render_title(
                    "Second pass" if has_second_pass else "Evidence",
                    _format_score(last_score),
                    f"bounds {reject_threshold:+.1f} and {accept_threshold:+.1f}",
                ),
                _render_title("   Best candidate", last_step.candidate or "-", ""),
            ),
            *render_line_chart(scores, reject_threshold - margin, accept_threshold + margin, 7, width, threshold_lines),
            *self._render_decision().wrap(Console(), terminal_width)[:2],
        ]
        for row in rows:
            row.truncate(terminal_width, overflow="ellipsis")
        return rows

    def _render_header(self) -> Text:
        mode = self._door.mode if self._door else self._ready.mode
        shows_prompt = not self._is_recording or MODE_CONFIGS[mode].requires_prompt
        caption = self._caption or (format_prompt(mode, self._ready.prompt) if shows_prompt else "")
        if self._door:
            caption = format_door_state(self._door)
        return Text.assemble((f" {mode} ", "reverse"), f" {self._latest_progress.seconds:5.1f} s  ", (caption, "bold"))

    def _render_decision(self) -> Text:
        if self._decision is None:
            return Text("" if self._door else f" Listening for {', '.join(self._ready.names)}", "dim")
        if isinstance(self._decision, DoorVerdict):
            entry = self._decision.entry
            is_accepted = entry.outcome == "opened"
            outcome = format_entry_outcome(entry)
            details = f" at {entry.time:%H:%M:%S}" + (entry.advice and f": {entry.advice}")
        else:
            is_accepted = self._decision.accepted
            outcome = format_outcome(self._decision)
            details = f" at {self._decision.seconds:.1f} s: {self._decision.reason.advice}"
        # During a new attempt, the previous decision stays visible but dimmed.
        style = "dim" if self._in_attempt else f"bold reverse {'green' if is_accepted else 'red'}"
        return Text.assemble((f" {outcome} ", style), details)


def _is_opened(decision: Decision | DoorVerdict | None) -> bool:
    return isinstance(decision, DoorVerdict) and decision.entry.outcome == "opened"


def _compute_llr_limit(steps: Iterable[Progress]) -> float:
    """Return the smallest power of two that bounds the prefix average, whose range differs between modes."""
    magnitudes = [abs(step.llr) for step in steps if step.speech_seconds >= _MIN_SCALING_SPEECH_SECONDS]
    return 2.0 ** math.ceil(math.log2(max([1.0, *magnitudes])))


def _render_title(name: str, value: str, note: str) -> Text:
    return Text.assemble((f" {name}", "bold"), (value and f"  {value}", "bold cyan"), (f"  {note}", "dim"))


def _format_score(score: float | None) -> str:
    return "-" if score is None else f"{score:+.1f}"


def _throttle_to_real_time(events: Iterable[MeterEvent]) -> Iterator[MeterEvent]:
    start_time = None
    for event in events:
        if isinstance(event, Progress):
            start_time = start_time or time.monotonic()
            time.sleep(max(start_time + event.seconds - time.monotonic(), 0))
        yield event


def _format_plain_lines(events: Iterable[MeterEvent], is_recording: bool) -> Iterator[str]:
    next_line_seconds = 0.0
    for event in events:
        match event:
            case VerificationReady() if not is_recording:
                next_line_seconds = 0.0
                yield format_prompt(event.mode, event.prompt)
            case DoorSnapshot():
                yield format_door_state(event)
            case DoorVerdict(entry):
                yield format_verdict(entry)
            case Progress() if event.seconds >= next_line_seconds:
                next_line_seconds = event.seconds + _PLAIN_LINE_INTERVAL_SECONDS - 1e-6
                line = f"{event.seconds:7.2f} s  level {format_level(event.level_dbfs)}"
                if event.candidate is not None:
                    score = f"{_format_score(event.score):>5} [{event.reject_at:+.1f}, {event.accept_at:+.1f}]"
                    line += f"  LLR {event.llr:+.2f}  evidence {score}  {event.candidate}"
                if event.first_pass_score is not None:
                    line += f"  first pass {event.first_pass_score:+.1f}"
                yield line
            case Decision():
                yield f"{event.seconds:7.2f} s  {format_decision(event)}"
