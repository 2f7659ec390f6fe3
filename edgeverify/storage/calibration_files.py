"""Calibration files: a model's `calibration.json` holds named weights, and a user's file holds only overrides."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from edgeverify.common.atomic import write_atomically
from edgeverify.common.errors import EdgeVerifyError
from edgeverify.model.calibration import Calibration, CalibrationOverrides
from edgeverify.storage.migrations import (
    LEGACY_CALIBRATION_FORMATS,
    migrate_model_calibration,
    migrate_user_calibration,
)

CALIBRATION_FORMAT = 4

_Content = TypeVar("_Content", Calibration, CalibrationOverrides)


class _Header(msgspec.Struct):
    """The keys that every format has."""

    format: int
    model_hash: str


def get_user_calibration_path(state_directory: Path, model_hash: str) -> Path:
    """Return the path of the user's overrides for the model with `model_hash`."""
    return state_directory / f"calibration-{model_hash[:16]}.json"


def read_model_calibration(path: Path, model_hash: str) -> Calibration:
    """Return the calibration in `path`, or an empty one if the file is absent or its hash is not `model_hash`."""
    return _read_file(path, model_hash, Calibration, migrate_model_calibration)


def read_user_calibration(path: Path, model_hash: str) -> CalibrationOverrides:
    """Return the overrides in `path`, or empty ones if the file is absent or its hash is not `model_hash`."""
    return _read_file(path, model_hash, CalibrationOverrides, migrate_user_calibration)


def write_model_calibration(path: Path, calibration: Calibration) -> None:
    """Write `calibration` to `path` atomically, in `CALIBRATION_FORMAT`."""
    _write_file(path, calibration)


def write_user_calibration(path: Path, overrides: CalibrationOverrides) -> None:
    """Write `overrides` to `path` atomically, in `CALIBRATION_FORMAT`."""
    _write_file(path, overrides)


def _read_file(
    path: Path,
    model_hash: str,
    content_type: type[_Content],
    migrate_document: Callable[[Mapping[str, Any], int], _Content],
) -> _Content:
    try:
        document = msgspec.json.decode(path.read_bytes(), type=dict[str, Any])
        header = msgspec.convert(document, _Header)
        if header.format not in (*LEGACY_CALIBRATION_FORMATS, CALIBRATION_FORMAT):
            raise EdgeVerifyError(f"{path} is in format {header.format}: upgrade edgeverify.")
        if header.model_hash != model_hash:
            return content_type(model_hash)
        del document["format"]
        if header.format == CALIBRATION_FORMAT:
            return msgspec.convert(document, content_type)
        return migrate_document(document, header.format)
    except FileNotFoundError:
        return content_type(model_hash)
    except ValueError as error:
        raise EdgeVerifyError(
            f"{path} is corrupt ({error}): delete it and run `edgeverify calibrate` again."
        ) from error


def _write_file(path: Path, content: Calibration | CalibrationOverrides) -> None:
    document = {"format": CALIBRATION_FORMAT, **msgspec.structs.asdict(content)}
    write_atomically(path, msgspec.json.format(msgspec.json.encode(document)) + b"\n", 0o644)
