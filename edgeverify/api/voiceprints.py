"""Enrollment, and the conversion of voiceprints to and from bytes."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from edgeverify.acoustic.step_features import StepFeatureExtractor
from edgeverify.common.arguments import collect_items, create_argument_error, validate_type
from edgeverify.common.errors import EdgeVerifyError, StaleVoiceprintError
from edgeverify.enrollment.enroll import enroll as compute_voiceprint
from edgeverify.model.model import Model
from edgeverify.model.voiceprint import Voiceprint, get_cache_layout
from edgeverify.model.voiceprint_validation import validate_voiceprint_arrays
from edgeverify.schema.takes import Take
from edgeverify.storage.verdicts import compute_release_hash
from edgeverify.storage.voiceprint_bytes import MAX_BYTES, ExportedArray, ExportedVoiceprint, decode_takes, encode_takes
from edgeverify.verification.arguments import validate_model

_MAX_CAUSE_LENGTH = 100  # a decoder's message may quote its input
_RELEASE_HASH = compute_release_hash()  # at import, because an upgrade may replace the source of a running program


def enroll(model: Model, name: str, takes: Iterable[Take], labels: Iterable[str | None] | None = None) -> Voiceprint:
    """Return the voiceprint of the person `name`, with a speaker model for each mode that occurs in `takes`.

    `labels` has a name for each take, such as its path, for error messages. The voiceprint keeps `takes` in memory, for
    `export_voiceprint`. Raises EdgeVerifyError if they have too little speech, or fail the enrollment checks.
    """
    validate_model(model)
    validate_type("name", name, str, "a string")
    takes = collect_takes(takes)
    if labels is not None:
        labels = collect_items("labels", labels, object, "a string or None")
        labels = [None if label is None else str(label) for label in labels]
    return replace(compute_voiceprint(model, name, takes, labels), takes=tuple(takes))


def collect_takes(takes: Iterable[Take]) -> list[Take]:
    """Return the argument `takes` as a list, or raise EdgeVerifyError if it is invalid or empty."""
    if takes := collect_items("takes", takes, Take, "a Take, such as Take(samples)"):
        return takes
    raise EdgeVerifyError("There are no takes to enroll from: takes is empty.")


def export_voiceprint(voiceprint: Voiceprint, *, include_takes: bool = True) -> bytes:
    """Return `voiceprint` as bytes for `import_voiceprint`.

    With `include_takes`, the bytes contain the enrollment audio, and remain valid for any later release and any model.
    Without it they contain no audio, and are valid only until the model or the enrollment method changes.
    """
    validate_type("voiceprint", voiceprint, Voiceprint, "a Voiceprint")
    if include_takes and not voiceprint.takes:
        raise EdgeVerifyError(f"voiceprint {voiceprint.name!r} has no takes in memory: pass include_takes=False.")
    exported = ExportedVoiceprint(
        name=voiceprint.name,
        model_hash=voiceprint.model_hash,
        layout=get_cache_layout(),
        release_hash=_RELEASE_HASH,
        arrays={key: ExportedArray.from_array(array) for key, array in voiceprint.to_speaker_arrays().items()},
        takes=encode_takes(voiceprint.takes) if include_takes else [],
    )
    try:
        return exported.to_bytes()
    except UnicodeEncodeError:
        raise create_argument_error("voiceprint.name", "valid Unicode", voiceprint.name) from None


def import_voiceprint(model: Model, data: bytes | bytearray | memoryview) -> Voiceprint:
    """Return the voiceprint for `model` from the result of `export_voiceprint`.

    If `data` has takes and was exported for another model or by another release, they are enrolled and checked again.

    Raises:
        StaleVoiceprintError: `data` has no takes, and its voiceprint is not valid for `model` in this release.
        EdgeVerifyError: `data` is corrupt or has a later format, or its takes fail this release's enrollment checks.
    """
    validate_model(model)
    validate_type("data", data, bytes | bytearray | memoryview, "the bytes from export_voiceprint")
    if (byte_count := memoryview(data).nbytes) > MAX_BYTES:
        raise EdgeVerifyError(f"data has {byte_count} bytes, and a voiceprint has at most {MAX_BYTES}.")
    try:
        exported = ExportedVoiceprint.from_bytes(bytes(data))
        takes = decode_takes(exported.takes)
        is_current = (exported.model_hash, exported.layout) == (model.hash, get_cache_layout())
        if is_current and (not takes or exported.release_hash == _RELEASE_HASH):
            return replace(_restore_voiceprint(model, exported), takes=takes)
    except ValueError as error:
        cause = ascii(str(error))[1:-1][:_MAX_CAUSE_LENGTH]
        raise EdgeVerifyError(f"data is a corrupt voiceprint ({cause}): restore a backup, or enroll again.") from None
    if takes:
        return enroll(model, exported.name, takes)
    origin = "another model" if exported.model_hash != model.hash else "a release with another enrollment method"
    raise StaleVoiceprintError(f"data was computed by {origin}, and was exported without takes: enroll again.")


def _restore_voiceprint(model: Model, exported: ExportedVoiceprint) -> Voiceprint:
    arrays = {key: array.to_array() for key, array in exported.arrays.items()}
    phonetic_dimension = StepFeatureExtractor(model, np.zeros((1, 0), np.float32)).phonetic.shape[1]
    validate_voiceprint_arrays(model, arrays, phonetic_dimension)
    return Voiceprint.from_speaker_arrays(exported.name, model.hash, arrays)
