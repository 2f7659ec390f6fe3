"""The events of an enrollment session at the microphone."""

from enum import StrEnum

from msgspec import Struct

from edgeverify.schema.modes import Mode


class TakeProblem(StrEnum):
    """Why a take must be recorded again.

    The value is displayed. The name, in lower case, is the key of the spoken message in each language file.
    """

    NO_SPEECH = "no speech was heard: speak up, or check the microphone"
    CLIPPED = "it is clipped: step back, or lower the microphone's gain"
    TOO_FAINT = "it is too faint: come closer, or raise the microphone's gain"
    TOO_NOISY = "it is too noisy: come closer, or wait for quiet"
    TOO_SHORT = "it is too short: say it all, without hurrying"
    TOO_LONG = "that ran on too long: say only what is asked, then pause"
    AUDIO_GAP = "the audio had a gap"
    TEXT_MISMATCH = "it differs from the earlier takes: say the same words in the same way"
    LAST_TAKE_OUTLIER = "that take does not match the other two: say it the same way each time"
    EARLIER_TAKE_OUTLIER = "an earlier take does not match the other two: say it the same way each time"
    DIGITS_NOT_FOUND = "those digits were not recognized: say them one at a time"
    SHORT_PASSPHRASE = (
        "the passphrase is under a second of speech, and a longer one is safer and fails less often: "
        "say a longer one, or repeat it to keep it"
    )
    SIMILAR_PASSPHRASE = (
        "the passphrase sounds like another person's, and different ones tell people apart better: "
        "say another one, or repeat it to keep it"
    )


class TakePrompt(Struct, frozen=True, tag="take-prompt"):
    """Prompts the speaker for the next take or, if `is_trial`, for the verification trial that follows enrollment."""

    mode: Mode
    digits: str = ""  # in `challenge` mode: one or five. Outside a trial, each digit becomes a take
    take_number: int = 1  # from 1 to `take_count`
    take_count: int = 1  # of the takes in this mode, or of the trials
    is_trial: bool = False
    is_first_group: bool = False  # whether the prompts change here from one digit to five


class TakeProgress(Struct, frozen=True, tag="take-progress"):
    """The input level and progress during a take."""

    level_dbfs: float
    is_speech: bool
    completed_fraction: float  # of this mode's required speech or takes, from 0 to 1


class TakeRejected(Struct, frozen=True, tag="take-rejected"):
    """A take was discarded because of `problem`. A `TakePrompt` follows."""

    problem: TakeProblem


EnrollmentSessionEvent = TakePrompt | TakeProgress | TakeRejected
