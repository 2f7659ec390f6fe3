"""The public enrollment function, which every voiceprint passes through."""

from collections import Counter
from collections.abc import Iterator, Sequence

from edgeverify.common.errors import EdgeVerifyError, UnsafeEnrollmentError
from edgeverify.enrollment.builder import build_voiceprint
from edgeverify.enrollment.capture import find_capture_fault, find_sample_rate_fault
from edgeverify.enrollment.digit_checks import find_digit_fault
from edgeverify.enrollment.labels import join_labels
from edgeverify.enrollment.speaker_checks import find_speaker_fault
from edgeverify.model.model import Model
from edgeverify.model.voiceprint import Voiceprint
from edgeverify.schema.modes import MODE_CONFIGS, Mode
from edgeverify.schema.takes import Take


def enroll(model: Model, name: str, takes: Sequence[Take], labels: Sequence[str | None] | None = None) -> Voiceprint:
    """Return the voiceprint of the person `name`, with a speaker model for each mode that occurs in `takes`.

    `labels` has a name for each take, such as its path, for error messages. A take without one is named by its number.

    Raises:
        UnsafeEnrollmentError: The false-accept rate cannot be held for these takes: they have a capture fault, more
            than one speaker, or digits that cannot be told apart.
        EdgeVerifyError: A mode has too few takes or too little speech.
    """
    check_sample_rate(model, takes)  # precedes the builder, whose VAD finds little speech at the wrong rate
    voiceprint = build_voiceprint(model, name, takes)
    check_takes(model, takes, labels)
    return voiceprint


def check_sample_rate(model: Model, takes: Sequence[Take]) -> None:
    """Raise UnsafeEnrollmentError if `takes` are not sampled at 16 kHz."""
    if fault := find_sample_rate_fault(model, takes):
        raise UnsafeEnrollmentError(fault)


def check_takes(model: Model, takes: Sequence[Take], labels: Sequence[str | None] | None = None) -> None:
    """Raise UnsafeEnrollmentError if `takes` fail a capture or integrity check."""
    take_labels = _complete_labels(takes, labels)
    for mode in dict.fromkeys(take.mode for take in takes):
        mode_takes = [take for take in takes if take.mode == mode]
        mode_labels = [label for label, take in zip(take_labels, takes, strict=True) if take.mode == mode]
        _check_capture(model, mode, mode_takes, mode_labels)
        if MODE_CONFIGS[mode].requires_prompt and (fault := find_digit_fault(model, mode_takes, mode_labels)):
            raise UnsafeEnrollmentError(fault)
    if fault := find_speaker_fault(model, takes, take_labels):
        raise UnsafeEnrollmentError(fault)


def _complete_labels(takes: Sequence[Take], labels: Sequence[str | None] | None) -> list[str]:
    if labels is not None and len(labels) != len(takes):
        raise EdgeVerifyError(f"labels must have one entry for each of the {len(takes)} takes, got {len(labels)}")
    return [
        label or (f"{take.mode} take {number}" if take.digit is None else f"take {number} of digit {take.digit}")
        for take, number, label in zip(takes, _number_takes(takes), labels or [None] * len(takes), strict=True)
    ]


def _number_takes(takes: Sequence[Take]) -> Iterator[int]:
    """Yield each take's number, from 1, among the takes of the same mode and digit."""
    counts: Counter[tuple[Mode, int | None]] = Counter()
    for take in takes:
        counts[take.mode, take.digit] += 1
        yield counts[take.mode, take.digit]


def _check_capture(model: Model, mode: Mode, takes: Sequence[Take], labels: Sequence[str]) -> None:
    """Check `takes` as a whole, then in parts, so that good takes cannot mask faulty ones.

    A part is one take, or one take of each digit, since a single digit is too short to measure.
    """
    if fault := find_capture_fault(model, takes):
        raise UnsafeEnrollmentError(f"in {labels[0] if len(takes) == 1 else f'the {mode} takes'}, {fault}")
    parts: dict[int, list[int]] = {}
    for index, number in enumerate(_number_takes(takes)):
        parts.setdefault(number, []).append(index)
    for indices in parts.values() if len(parts) > 1 else ():
        if fault := find_capture_fault(model, [takes[index] for index in indices], is_preliminary=True):
            raise UnsafeEnrollmentError(f"in {join_labels(labels[index] for index in indices)}, {fault}")
