"""`edgeverify verify`."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from edgeverify.audio.files import read_blocks
from edgeverify.cli import options
from edgeverify.cli.exit_codes import EXIT_FAILURE
from edgeverify.cli.services import open_service
from edgeverify.cli.views.report import (
    format_decision,
    format_decision_json,
    format_outcome,
    format_prompt,
    report_skipped_profiles,
)
from edgeverify.common.errors import EdgeVerifyError
from edgeverify.common.extras import require_extra
from edgeverify.ipc.client import DaemonClient
from edgeverify.schema.events import Decision, Progress, Started, select_final_decision
from edgeverify.schema.requests import LIVE_TIMEOUT_SECONDS, VerificationEvent, VerificationReady, VerificationRequest

_MAX_FILE_SECONDS = 600  # bounds the number of attempts in a file, each of which can be a false accept


def run_command(
    path: options.RecordingArgument = None,
    name: options.NameOption = None,
    mode: options.ModeOption = None,
    prompt: options.PromptOption = None,
    as_json: options.JsonOption = False,
    false_accept_rate: options.FalseAcceptRateOption = None,
    llr_only: options.LlrOnlyOption = False,
    rejects_replays: Annotated[
        bool,
        typer.Option("--reject-replays", help="Reject a copy of earlier speech, and add this speech to the history."),
    ] = False,
    plot_path: Annotated[
        Path | None, typer.Option("--plot", metavar="FILE", help="Draw the attempt's frame LLRs and prefix average.")
    ] = None,
    device: options.DeviceOption = None,
    channel: options.ChannelOption = None,
    model_name: options.ModelOption = None,
    state_directory: options.StateOption = None,
) -> None:
    """Report the first accept, else a reject. Exits 0 on accept, 1 on reject and 2 on an error."""
    is_live = path is None
    if plot_path:
        require_extra("plot", "matplotlib", "--plot")
        from edgeverify.evaluation import plots  # loads the optional matplotlib

        plots.validate_plot_path(plot_path)
    request = VerificationRequest(
        mode,
        name,
        prompt,
        false_accept_rate,
        llr_only,
        is_monitoring=plot_path is not None,
        max_seconds=LIVE_TIMEOUT_SECONDS if is_live else None,
        rejects_replays=rejects_replays,
    )
    recording = None if path is None else read_blocks(path, _MAX_FILE_SECONDS, channel)
    service = open_service(state_directory, model_name, device, channel)
    if plot_path and is_live and isinstance(service, DaemonClient):  # a monitoring request leaves the door listening
        raise EdgeVerifyError("--plot needs a recording while the daemon runs: give a file, or use `edgeverify meter`")
    steps_by_decision: dict[Decision, list[Progress]] = {}
    with closing(service.verify_audio(request, recording)) as events:
        reported_events = report_skipped_profiles(_report_prompts(events) if is_live else events)
        decision = select_final_decision(_collect_steps(reported_events, steps_by_decision), is_live)
    if plot_path:
        plots.plot_attempt(steps_by_decision[decision], format_outcome(decision), plot_path)
    print(format_decision_json(decision) if as_json else format_decision(decision))
    if not decision.accepted:
        raise typer.Exit(EXIT_FAILURE)


def _collect_steps(
    events: Iterable[VerificationEvent], steps_by_decision: dict[Decision, list[Progress]]
) -> Iterator[VerificationEvent]:
    """Yield `events` unchanged, and store the `Progress` events of each decision's attempt in `steps_by_decision`."""
    steps: list[Progress] = []
    for event in events:
        if isinstance(event, Started):
            del steps[:-1]  # an attempt's first step precedes its `Started` event
        elif isinstance(event, Progress) and event.candidate is not None:
            steps.append(event)
        elif isinstance(event, Decision):
            steps_by_decision[event] = steps.copy()
        yield event


def _report_prompts(events: Iterable[VerificationEvent]) -> Iterator[VerificationEvent]:
    """Yield `events` unchanged, and print each prompt to the speaker on standard error."""
    for event in events:
        if isinstance(event, VerificationReady):
            print(format_prompt(event.mode, event.prompt), file=sys.stderr)
        yield event
