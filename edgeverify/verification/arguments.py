"""Validation of the arguments that `Verifier` and `identify` share."""

from collections.abc import Iterable

from edgeverify.common.arguments import collect_items, validate_choice, validate_range, validate_type
from edgeverify.model.calibration import MAX_FALSE_ACCEPT_RATE, MIN_FALSE_ACCEPT_RATE
from edgeverify.model.model import Model
from edgeverify.model.voiceprint import Voiceprint
from edgeverify.schema.modes import MODES, Mode


def validate_model(model: Model) -> None:
    """Raise EdgeVerifyError unless `model` is a `Model`."""
    validate_type("model", model, Model, "the result of load_model")


def collect_voiceprints(
    model: Model, voiceprints: Iterable[Voiceprint], mode: Mode, false_accept_rate: float | None
) -> list[Voiceprint]:
    """Check each argument, and return `voiceprints` as a list."""
    validate_model(model)
    validate_choice("mode", mode, MODES)
    if false_accept_rate is not None:
        validate_range("false_accept_rate", false_accept_rate, MIN_FALSE_ACCEPT_RATE, MAX_FALSE_ACCEPT_RATE)
    return collect_items("voiceprints", voiceprints, Voiceprint, "a Voiceprint")
