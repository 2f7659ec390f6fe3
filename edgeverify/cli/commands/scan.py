"""`edgeverify scan`."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from edgeverify.audio.files import read_blocks
from edgeverify.cli import options
from edgeverify.cli.services import open_service
from edgeverify.cli.views.report import format_decision_json, report_skipped_profiles
from edgeverify.schema.events import Decision, Started
from edgeverify.schema.requests import VerificationRequest


def run_command(
    path: Annotated[Path, typer.Argument(metavar="FILE", help="A recording of any length, or - for a pipe.")],
    name: options.NameOption = None,
    mode: options.ModeOption = None,
    prompt: options.PromptOption = None,
    false_accept_rate: options.FalseAcceptRateOption = None,
    llr_only: options.LlrOnlyOption = False,
    channel: options.ChannelOption = None,
    model_name: options.ModelOption = None,
    state_directory: options.StateOption = None,
) -> None:
    """Stream a recording through the verifier, and print a JSON line for each attempt."""
    service = open_service(state_directory, model_name)
    request = VerificationRequest(mode, name, prompt, false_accept_rate, llr_only)
    start_seconds = None
    with closing(service.verify_audio(request, read_blocks(path, channel=channel))) as events:
        for event in report_skipped_profiles(events):
            if isinstance(event, Started):
                start_seconds = round(event.seconds, 2)
            elif isinstance(event, Decision) and start_seconds is not None:
                print(format_decision_json(event, start=start_seconds))
