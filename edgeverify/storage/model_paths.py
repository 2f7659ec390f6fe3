"""Resolves a model's name to its files and its hash. Importing this module loads no numpy."""

import hashlib
from pathlib import Path

from edgeverify.common.errors import EdgeVerifyError
from edgeverify.common.paths import get_state_directory
from edgeverify.storage.installed_models import (
    CAMPPLUS,
    DEFAULT_MODEL,
    SHIPPED_MODELS,
    InstalledModel,
    is_installable_name,
    read_model_index,
)

WEIGHTS_FILE = "model.npz"


def get_model_directory(name_or_path: str | Path) -> Path:
    """Return the packaged directory of `CAMPPLUS` or one of `SHIPPED_MODELS`, or else `name_or_path` itself."""
    if name_or_path not in (*SHIPPED_MODELS, CAMPPLUS):
        return Path(name_or_path)
    package_directory = Path(__file__).parents[1]
    is_installed = (package_directory / "models").is_dir()
    return (package_directory if is_installed else package_directory.parent) / "models" / name_or_path


def resolve_model(
    name_or_path: str | Path | None, state_directory: Path | None
) -> tuple[str | Path, InstalledModel | None]:
    """Return the name or path that `load_model` selects for these arguments, and its entry if it is installed."""
    if name_or_path is None:
        name_or_path = read_model_index(state_directory).selected if state_directory else DEFAULT_MODEL
    if not (isinstance(name_or_path, str) and is_installable_name(name_or_path)):
        return name_or_path, None
    state_directory = get_state_directory(state_directory)
    entry = read_model_index(state_directory).models.get(name_or_path)
    if entry is None and name_or_path == CAMPPLUS:
        raise EdgeVerifyError(
            f"The model {CAMPPLUS} is not installed in {state_directory}: run `edgeverify model install {CAMPPLUS}`."
        )
    return name_or_path, entry


def read_weights_file(name_or_path: str | Path) -> bytes:
    """Return the content of `WEIGHTS_FILE` for a shipped model or a model directory."""
    directory = get_model_directory(name_or_path)
    try:
        return (directory / WEIGHTS_FILE).read_bytes()
    except OSError as error:
        choices = "a name that `edgeverify model list` shows, or a directory that `edgeverify train` wrote"
        raise EdgeVerifyError(f"No model at {directory} ({error.strerror}): choose {choices}.") from error


def compute_model_hash(name_or_path: str | Path | None, state_directory: Path | None) -> str:
    """Return the hash of the model that `load_model` would return, without loading it."""
    name_or_path, entry = resolve_model(name_or_path, state_directory)
    weights_hash = hashlib.sha256(read_weights_file(DEFAULT_MODEL if entry else name_or_path)).hexdigest()
    return combine_hashes(weights_hash, entry) if entry else weights_hash


def combine_hashes(weights_hash: str, entry: InstalledModel) -> str:
    """Return the hash of the model that consists of the weights with `weights_hash` and the second pass `entry`."""
    return hashlib.sha256(f"{weights_hash}+{entry.identity}".encode()).hexdigest()
