"""The embedding models installed in a state directory. Importing this module loads no numpy.

`INDEX_FILE` names each model and the selected one. Model files are named by their SHA-256 and written before the
index, so a change takes effect with one atomic write.
"""

import contextlib
import hashlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import msgspec

from edgeverify.common.atomic import write_atomically
from edgeverify.common.directory_lock import lock_directory
from edgeverify.common.errors import EdgeVerifyError

DEFAULT_MODEL = "default"
SHIPPED_MODELS = (DEFAULT_MODEL, "classic")
CAMPPLUS = "campplus"
INDEX_FILE = "models.json"
INDEX_FORMAT = 1

_FILES_DIRECTORY = "models"
_NAME_PATTERN = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")

_Sha256 = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{64}\Z")]


class InstalledModel(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """An ONNX speaker embedding model.

    Attributes:
        sha256: The hash of its file.
        identity: The hash of the published file for any export of CAM++, and `sha256` for any other model.
        dimension: The length of its embeddings.
    """

    sha256: _Sha256
    identity: _Sha256
    dimension: Annotated[int, msgspec.Meta(gt=0)]


class ModelIndex(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The content of `INDEX_FILE`. `selected` is one of `SHIPPED_MODELS` or a key of `models`."""

    format: int
    selected: str
    models: dict[str, InstalledModel]

    def __post_init__(self) -> None:
        if self.selected not in (*SHIPPED_MODELS, *self.models):
            raise ValueError(f"the selected model {self.selected!r} has no entry")


class _Header(msgspec.Struct):
    format: int


def is_installable_name(name: str) -> bool:
    """Return whether `name` is valid for an installed model."""
    return name not in SHIPPED_MODELS and _NAME_PATTERN.fullmatch(name) is not None


def read_model_index(state_directory: Path) -> ModelIndex:
    """Return the stored index, or one that selects `DEFAULT_MODEL` if none is stored."""
    path = state_directory / INDEX_FILE
    try:
        data = path.read_bytes()
        if (index_format := msgspec.json.decode(data, type=_Header).format) != INDEX_FORMAT:
            raise EdgeVerifyError(f"{path} is in format {index_format}: upgrade edgeverify.")
        return msgspec.json.decode(data, type=ModelIndex)
    except FileNotFoundError:
        return ModelIndex(INDEX_FORMAT, DEFAULT_MODEL, {})
    except OSError as error:
        raise EdgeVerifyError(f"Cannot read {path} ({error.strerror}): check its permissions.") from error
    except ValueError as error:
        raise EdgeVerifyError(
            f"{path} is corrupt ({error}): delete it and run `edgeverify model install` again."
        ) from error


def write_model_index(state_directory: Path, index: ModelIndex) -> None:
    """Replace the index atomically. Call this within `acquire_model_lock`."""
    write_atomically(state_directory / INDEX_FILE, msgspec.json.format(msgspec.json.encode(index)) + b"\n")


def get_model_path(state_directory: Path, sha256: str) -> Path:
    """Return the path of the model file whose hash is `sha256`."""
    return state_directory / _FILES_DIRECTORY / f"{sha256[:16]}.onnx"


def verify_model_file(state_directory: Path, name: str, entry: InstalledModel) -> Path:
    """Return the path of the file of `entry`. Raises EdgeVerifyError if it is unreadable or its hash has changed."""
    path = get_model_path(state_directory, entry.sha256)
    try:
        with path.open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() == entry.sha256:
                return path
        problem = "is damaged (its SHA-256 has changed)"
    except FileNotFoundError:
        problem = "is missing"
    except OSError as error:
        problem = f"is unreadable ({error.strerror})"
    raise EdgeVerifyError(
        f"The file of the model {name}, {path}, {problem}: run `edgeverify model install {name}` again."
    )


@contextlib.contextmanager
def acquire_model_lock(state_directory: Path) -> Iterator[None]:
    """Exclude other writers. On exit, delete the files that the index does not reference."""
    state_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    files_directory = state_directory / _FILES_DIRECTORY
    files_directory.mkdir(mode=0o700, exist_ok=True)
    with lock_directory(files_directory):
        try:
            yield
        finally:
            entries = read_model_index(state_directory).models.values()
            referenced_paths = {get_model_path(state_directory, entry.sha256) for entry in entries}
            own_paths = {*files_directory.glob("[0-9a-f]" * 16 + ".onnx"), *files_directory.glob(".*.partial")}
            for path in own_paths - referenced_paths:
                path.unlink()
