"""`edgeverify meter`."""

import contextlib
from collections.abc import Generator

from edgeverify.audio.files import read_blocks
from edgeverify.cli import options
from edgeverify.cli.services import open_service
from edgeverify.cli.views.meter import show_meter
from edgeverify.cli.views.report import print_warnings, report_skipped_profiles
from edgeverify.door.machine import WAKE_MODE
from edgeverify.ipc.client import DaemonClient
from edgeverify.schema.modes import MODE_CONFIGS, Mode
from edgeverify.schema.requests import VerificationEvent, VerificationRequest
from edgeverify.schema.service import SpeakerService


def run_command(
    path: options.RecordingArgument = None,
    name: options.NameOption = None,
    mode: options.ModeOption = None,
    prompt: options.PromptOption = None,
    false_accept_rate: options.FalseAcceptRateOption = None,
    llr_only: options.LlrOnlyOption = False,
    device: options.DeviceOption = None,
    channel: options.ChannelOption = None,
    model_name: options.ModelOption = None,
    state_directory: options.StateOption = None,
) -> None:
    """Show the level, the frame LLRs, their prefix average, the fused score and the decision. Ctrl-C stops it.

    With a running daemon, this shows the door's own attempt, prompt and verdict, unless an option changes the scoring.
    """
    service = open_service(state_directory, model_name, device, channel)
    request = VerificationRequest(mode, name, prompt, false_accept_rate, llr_only, is_monitoring=True)
    if isinstance(service, DaemonClient) and path is None:
        if request == VerificationRequest(mode, is_monitoring=True) and _is_door_mode(mode, service.get_status().mode):
            with contextlib.suppress(KeyboardInterrupt), contextlib.closing(service.monitor_door()) as door_events:
                show_meter(door_events, is_recording=False)
            return
        print_warnings("with these options, the prompts and decisions are not the door's: omit them to see the door's")
    if path is None:
        events = _verify_repeatedly(service, request)
    else:
        events = service.verify_audio(request, read_blocks(path, channel=channel))
    with contextlib.suppress(KeyboardInterrupt), contextlib.closing(events):
        show_meter(report_skipped_profiles(events), is_recording=path is not None)


def _is_door_mode(mode: Mode | None, door_mode: Mode) -> bool:
    return mode in (None, door_mode) or (mode == WAKE_MODE and MODE_CONFIGS[door_mode].requires_prompt)


def _verify_repeatedly(
    service: SpeakerService, request: VerificationRequest
) -> Generator[VerificationEvent, None, None]:
    while True:  # a challenge ends after one decision, and the next call generates a new prompt
        yield from service.verify_audio(request)
