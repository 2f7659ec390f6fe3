"""The command-line fix for each class of library error. Library messages name no flags."""

from edgeverify.common import errors
from edgeverify.common.paths import STATE_VARIABLE
from edgeverify.common.text import escape_control_characters

_HINTS: dict[type[Exception], str] = {
    errors.AlreadyEnrolledError: "give --add to add takes, or --replace to discard the stored ones",
    errors.ChannelRequiredError: "`enroll`, `verify`, `scan` and `meter` take --channel N",
    errors.FoldCountError: "change or omit --folds",
    errors.HouseholdSizeError: "choose a smaller --household",
    errors.LivePromptError: "omit --prompt, or give a recording",
    errors.MissingCalibrationError: "run `edgeverify calibrate`",
    errors.MissingRecordingError: "correct the name, or give its directory with --data DIR",
    errors.ModelDownloadError: "try again, or download it on another machine and give --file PATH",
    errors.NotEnrolledError: "run `edgeverify enroll NAME --mode MODE`",
    errors.ProfileExistsError: "give --replace to overwrite",
    errors.ProfileTooLargeError: "give less audio, or discard the stored takes with --replace",
    errors.PromptNotApplicableError: "add --mode challenge, or omit --prompt",
    errors.PromptRequiredError: "add --prompt DIGITS",
    errors.RuntimeDirectoryError: "choose another --runtime",
    errors.ServiceNotRunningError: "start it, or select another store with --state",
    errors.StaleVoiceprintError: "run `edgeverify enroll NAME --replace`",
    errors.StateDirectoryError: f"--state and {STATE_VARIABLE} must name a directory",
    errors.UnsafeEnrollmentError: "see `edgeverify enroll --help`",
}


def format_error(error: Exception) -> str:
    """Return the message of `error` as one printable line, followed by the hint for its class, if any."""
    hint = _HINTS.get(type(error))
    return escape_control_characters(f"{error}: {hint}" if hint else str(error))
