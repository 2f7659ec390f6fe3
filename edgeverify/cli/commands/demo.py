"""`edgeverify demo`."""

import tempfile
import textwrap
import time
from collections.abc import Iterator
from pathlib import Path

from edgeverify.audio.files import read_blocks
from edgeverify.cli import options
from edgeverify.cli.services import open_local_service
from edgeverify.cli.views.meter import is_interactive_terminal, show_meter
from edgeverify.cli.views.report import format_decision, format_profile
from edgeverify.common.paths import get_state_directory
from edgeverify.demo.clips import DEMO_TRIALS, ENROLLED_SPEAKERS, DemoTrial, get_clip_path, load_enrollment_takes
from edgeverify.schema.events import Decision, select_final_decision
from edgeverify.schema.requests import EnrollmentRequest, EnrollmentResult, VerificationEvent, VerificationRequest
from edgeverify.schema.service import SpeakerService
from edgeverify.storage.model_files import load_model

_DECISION_DISPLAY_SECONDS = 1.5


def run_command(llr_only: options.LlrOnlyOption = False, model_name: options.ModelOption = None) -> None:
    """Enroll the bundled synthetic voices in a temporary store, and verify them with the meter running."""
    model = load_model(model_name, get_state_directory(), apply_overrides=False)
    print("These voices are synthetic; the verifier is the real one.")
    print("The first run takes a while, to compile it for this CPU.\n")
    with tempfile.TemporaryDirectory(prefix="edgeverify-demo-") as state_directory:
        service = open_local_service(Path(state_directory), model)
        for name in ENROLLED_SPEAKERS:
            print(f"Enrolled {format_profile(enroll_demo_speaker(service, name).profile)}")
        for trial in DEMO_TRIALS:
            _run_trial(service, trial, llr_only)
    print("\nNow your own voice: `edgeverify enroll NAME`, then `edgeverify meter`.")


def enroll_demo_speaker(service: SpeakerService, name: str) -> EnrollmentResult:
    """Enroll `name`, one of `ENROLLED_SPEAKERS`, from the bundled takes."""
    takes = load_enrollment_takes(name)
    return service.enroll_from_takes(EnrollmentRequest(name), takes, [name] * len(takes))


def _run_trial(service: SpeakerService, trial: DemoTrial, llr_only: bool) -> None:
    request = VerificationRequest(trial.mode, prompt=trial.prompt, llr_only=llr_only, is_monitoring=True)
    events = list(service.verify_audio(request, read_blocks(get_clip_path(trial.clip_name))))
    decision = select_final_decision(events)
    if is_interactive_terminal():
        show_meter(_replay_until(decision, events), is_recording=True, caption=trial.caption, transient=True)
    print(f"\n{trial.mode}: {trial.caption}")
    print(textwrap.fill(format_decision(decision), 79, initial_indent="  ", subsequent_indent="    "))


def _replay_until(decision: Decision, events: list[VerificationEvent]) -> Iterator[VerificationEvent]:
    yield from events[: events.index(decision) + 1]
    time.sleep(_DECISION_DISPLAY_SECONDS)
