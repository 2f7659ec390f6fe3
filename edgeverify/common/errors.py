"""User-facing exceptions.

Messages name no command-line flag; `cli` appends a hint according to the exception's class. Each class here takes
only a message, so that `ipc` can reconstruct it in the client.
"""


class EdgeVerifyError(Exception):
    """Invalid input or a missing resource. The message is one line: the cause, then the fix."""


class StateDirectoryError(EdgeVerifyError):
    """The state directory path is not a directory."""


class RuntimeDirectoryError(EdgeVerifyError):
    """The daemon cannot create a file in its runtime directory."""


class ServiceNotRunningError(EdgeVerifyError):
    """The system service is installed, but its daemon is not running."""


class AlreadyEnrolledError(EdgeVerifyError):
    """The profile already has takes in the requested mode."""


class NotEnrolledError(EdgeVerifyError):
    """No selected profile has takes in the requested mode."""


class ProfileExistsError(EdgeVerifyError):
    """An import would overwrite a stored profile."""


class ProfileTooLargeError(EdgeVerifyError):
    """A profile would exceed the maximum take count or audio duration."""


class PromptRequiredError(EdgeVerifyError):
    """A recorded challenge was submitted without its prompt."""


class PromptNotApplicableError(EdgeVerifyError):
    """A prompt was given for a mode that uses none."""


class LivePromptError(EdgeVerifyError):
    """A prompt was given for a live challenge, which generates its own."""


class MissingCalibrationError(EdgeVerifyError):
    """The model has no calibration for the requested mode."""


class ModelDownloadError(EdgeVerifyError):
    """A model's download failed, or its content is not the pinned file."""


class ChannelRequiredError(EdgeVerifyError):
    """A recording's channels carry different signals, and none was selected."""


class MissingRecordingError(EdgeVerifyError):
    """A trial list names a recording that none of its data directories has."""


class FoldCountError(EdgeVerifyError):
    """The trial sets cannot be split into the requested number of cross-validation folds."""


class HouseholdSizeError(EdgeVerifyError):
    """The trial set has too few impostor trials for the requested household size."""


class StaleVoiceprintError(EdgeVerifyError):
    """An exported voiceprint without takes was computed by another model, or by another enrollment method."""


class UnsafeEnrollmentError(EdgeVerifyError):
    """The false-accept rate cannot be held for a voiceprint built from these takes."""
