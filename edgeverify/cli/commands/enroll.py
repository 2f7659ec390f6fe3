"""`edgeverify enroll`."""

import re
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from edgeverify.audio.files import read_audio
from edgeverify.cli import options
from edgeverify.cli.services import open_service
from edgeverify.cli.views.enrollment import show_enrollment_result, show_enrollment_session
from edgeverify.common.errors import EdgeVerifyError
from edgeverify.common.text import normalize_name
from edgeverify.schema.modes import DEFAULT_MODE, MODE_CONFIGS, Mode
from edgeverify.schema.profiles import MAX_PROFILE_SECONDS, validate_profile_size
from edgeverify.schema.requests import EnrollmentRequest
from edgeverify.schema.takes import MAX_PHRASE_TAKES, MIN_TAKES, RECOMMENDED_PHRASE_TAKES, Take

_DIGIT_WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_DIGIT_BY_LABEL = {label: digit for digit, word in enumerate(_DIGIT_WORDS) for label in (word, str(digit))}


def run_command(
    name: options.NameArgument,
    paths: Annotated[
        list[Path] | None, typer.Argument(metavar="FILE...", help="Recordings. Default: the microphone.")
    ] = None,
    mode: Annotated[
        Mode | None, typer.Option(help="The mode to enroll. Default: free, or every mode that the door requires.")
    ] = None,
    add: Annotated[bool, typer.Option("--add", help="Add takes to the stored ones.")] = False,
    replace: Annotated[bool, typer.Option("--replace", help="Discard the stored takes of this mode.")] = False,
    until: options.UntilOption = None,
    windows: options.ScheduleOption = None,
    phrase_take_count: Annotated[
        int, typer.Option("--takes", metavar="N", min=MIN_TAKES, max=MAX_PHRASE_TAKES, help="Passphrase takes.")
    ] = RECOMMENDED_PHRASE_TAKES,
    digits: Annotated[
        str | None, typer.Option("--digits", metavar="DIGITS", help="The digit in each file, in order: 000111...")
    ] = None,
    device: options.DeviceOption = None,
    channel: options.ChannelOption = None,
    model_name: options.ModelOption = None,
    state_directory: options.StateOption = None,
) -> None:
    """Enroll NAME. One profile may hold all three modes.

    Each file is one take. A phrase needs three takes or more. A challenge needs three takes of each digit, named like
    7-1.wav or stored in a directory named 7 or seven.

    Takes that would admit impostors are refused: band-limited, clipped, gated or noise-suppressed audio, which `doctor`
    also detects; more than one speaker; and digits that cannot be told apart.
    """
    on_existing = options.parse_on_existing(add, replace)
    file_mode = mode or DEFAULT_MODE
    if digits is not None and not (paths and MODE_CONFIGS[file_mode].requires_prompt):
        raise EdgeVerifyError("--digits labels the files of a challenge: give them, with --mode challenge")
    limits = options.parse_access_limits(until, windows)
    request = EnrollmentRequest(normalize_name(name), (mode,) if mode else (), on_existing, limits, phrase_take_count)
    service = open_service(state_directory, model_name, device, channel)
    if paths:
        takes = _read_takes(paths, file_mode, digits, channel)
        show_enrollment_result(service.enroll_from_takes(request, takes, list(map(str, paths))))
    else:
        with closing(service.enroll_from_microphone(request)) as events:
            show_enrollment_session(events)


def _read_takes(paths: Sequence[Path], mode: Mode, digits: str | None, channel: int | None) -> list[Take]:
    labels = _get_digit_labels(paths, digits) if MODE_CONFIGS[mode].requires_prompt else [None] * len(paths)
    takes: list[Take] = []
    for path, digit in zip(paths, labels, strict=True):
        takes.append(Take(read_audio(path, MAX_PROFILE_SECONDS, channel), mode, digit))
        validate_profile_size([len(take.samples) for take in takes])  # after each file, to bound memory use
    return takes


def _get_digit_labels(paths: Sequence[Path], digits: str | None) -> Sequence[int]:
    if digits is None:
        return [_infer_digit_from_path(path) for path in paths]
    labels = [int(digit) for digit in digits if digit.isdecimal()]
    if len(labels) != len(paths):
        raise EdgeVerifyError(f"--digits gives {len(labels)} digits for {len(paths)} files: give one for each")
    return labels


def _infer_digit_from_path(path: Path) -> int:
    """The directory name takes precedence over the filename, since `7/1.wav` is take 1 of the digit 7."""
    for label in path.parent.name, re.split(r"[\W_]", path.stem)[0]:
        if label.lower() in _DIGIT_BY_LABEL:
            return _DIGIT_BY_LABEL[label.lower()]
    raise EdgeVerifyError(
        f"{path}: cannot infer which digit it holds: name it like 7-1.wav, put it in a directory 7/, or give --digits"
    )
