"""Enrollment recordings and the amounts of them that enrollment needs."""

from dataclasses import dataclass
from numbers import Integral

from edgeverify.common.arguments import create_argument_error, validate_choice
from edgeverify.common.arrays import Floats, Samples
from edgeverify.common.constants import SAMPLE_RATE
from edgeverify.schema.modes import DEFAULT_MODE, MODES, Mode

MIN_FREE_SPEECH_SECONDS = 5.0  # summed over all takes
RECOMMENDED_FREE_SPEECH_SECONDS = 20.0
MIN_TAKES = 3  # of the passphrase, and of each digit
RECOMMENDED_PHRASE_TAKES = 5
MAX_PHRASE_TAKES = 20  # in one enrollment session


@dataclass(frozen=True)
class Take:
    """One enrollment recording. A `challenge` take contains the single digit `digit`.

    The constructor copies mono audio of `sample_rate` (Hz). The attribute `samples` is always 16 kHz float32.
    """

    samples: Floats
    mode: Mode
    digit: int | None

    def __init__(
        self, samples: Samples, mode: Mode = DEFAULT_MODE, digit: int | None = None, *, sample_rate: float = SAMPLE_RATE
    ) -> None:
        from edgeverify.common.samples import decode_clip  # loads numpy

        validate_choice("mode", mode, MODES)
        if digit is not None and not (isinstance(digit, Integral) and 0 <= digit <= 9):
            raise create_argument_error("digit", "an integer from 0 to 9", digit)
        object.__setattr__(self, "samples", decode_clip(samples, sample_rate))
        object.__setattr__(self, "mode", mode)
        object.__setattr__(self, "digit", None if digit is None else int(digit))
