"""A model directory: `model.npz`, whose SHA-256 identifies the model, and `calibration.json`, which is not hashed."""

import hashlib
import io
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from edgeverify.backends.onnx_extractor import OnnxEmbeddingExtractor
from edgeverify.common.arguments import validate_path
from edgeverify.common.atomic import write_atomically
from edgeverify.common.errors import EdgeVerifyError
from edgeverify.common.paths import get_state_directory
from edgeverify.gmm.mixture import GaussianMixture
from edgeverify.model.calibration import Calibration
from edgeverify.model.config import LayerConfig, ModelConfig
from edgeverify.model.model import Model
from edgeverify.model.weights import LayerWeights, SpeakerNetworkWeights
from edgeverify.storage.calibration_files import (
    get_user_calibration_path,
    read_model_calibration,
    read_user_calibration,
)
from edgeverify.storage.installed_models import CAMPPLUS, DEFAULT_MODEL, InstalledModel, ModelIndex, verify_model_file
from edgeverify.storage.migrations import SUPERSEDED_MODEL_HASHES
from edgeverify.storage.model_paths import WEIGHTS_FILE, combine_hashes, read_weights_file, resolve_model
from edgeverify.storage.model_paths import get_model_directory as get_model_directory

MODEL_FORMAT = 1
CALIBRATION_FILE = "calibration.json"

# Stored keys. Changing a key, or the order in which `save_model` adds the arrays, changes the model's hash.
_VAD_NETWORK_KEY = "detector"
_ACOUSTIC_UNIT_NETWORK_KEY = "sounds"
_SPEAKER_NETWORK_KEYS = {False: "voice", True: "colourless-voice"}  # indexed by `mean_normalized`
_UBM_FIELDS = ("weights", "means", "covariances")
_LAYER_FIELDS = ("matrix", "scale", "bias")


class _Header(msgspec.Struct, forbid_unknown_fields=True):
    config: ModelConfig = msgspec.field(name="settings")
    networks: dict[str, list[LayerConfig]]


def load_model(
    name_or_path: str | Path | None = None, state: str | Path | None = None, *, apply_overrides: bool = True
) -> Model:
    """Load a model and its calibration.

    Args:
        name_or_path: One of `SHIPPED_MODELS`, an installed model's name, or a directory that `edgeverify train` wrote.
            None is the model selected in `state`, else `DEFAULT_MODEL`.
        state: The state directory, with the installed models and the user's calibration overrides. If it is None, no
            overrides apply, and an installed model's name refers to the default state directory.
        apply_overrides: False ignores the overrides in `state`.
    """
    validate_path("name_or_path", name_or_path)
    validate_path("state", state)
    state_directory = None if state is None else get_state_directory(Path(state))
    overrides_directory = state_directory if apply_overrides else None
    name_or_path, entry = resolve_model(name_or_path, state_directory)
    if entry is None:
        return _load_directory(name_or_path, overrides_directory)
    path = verify_model_file(get_state_directory(state_directory), str(name_or_path), entry)
    model = _load_first_pass(str(name_or_path), entry, overrides_directory)
    return replace(model, second_pass=OnnxEmbeddingExtractor(path, entry.dimension))


def load_calibration(name: str, state_directory: Path, index: ModelIndex) -> Calibration:
    """Return the calibration in effect for `name`, which is shipped or in `index`, without reading its ONNX file."""
    if entry := index.models.get(name):
        return _load_first_pass(name, entry, state_directory).calibration
    return _load_directory(name, state_directory).calibration


def save_model(model: Model, directory: Path) -> None:
    """Write `WEIGHTS_FILE` into `directory`, which is created if necessary. The calibration is not written."""
    networks = {_VAD_NETWORK_KEY: model.vad_network, _ACOUSTIC_UNIT_NETWORK_KEY: model.acoustic_unit_network}
    arrays: dict[str, Any] = {"format": MODEL_FORMAT, "prior": model.cmvn_prior}
    arrays |= {f"ubm.{field}": getattr(model.ubm, field).astype(np.float32) for field in _UBM_FIELDS}
    for weights in model.speaker_networks:
        key = _SPEAKER_NETWORK_KEYS[weights.mean_normalized]
        networks |= {key: weights.network, f"{key}.embedding": (weights.projection, weights.cohort)}
        arrays |= {f"{key}.attention": weights.attention, f"{key}.spread": weights.output_statistics}
    for key, layers in networks.items():
        for index, layer in enumerate(layers):
            arrays |= {f"{key}.{index}.{field}": getattr(layer, field) for field in _LAYER_FIELDS}
    header = _Header(model.config, {key: [layer.config for layer in layers] for key, layers in networks.items()})
    buffer = io.BytesIO()
    np.savez_compressed(buffer, header=np.frombuffer(msgspec.json.encode(header), np.uint8), **arrays)
    directory.mkdir(parents=True, exist_ok=True)
    write_atomically(directory / WEIGHTS_FILE, buffer.getvalue(), 0o644)


def _load_directory(name_or_path: str | Path, overrides_directory: Path | None) -> Model:
    directory = get_model_directory(name_or_path)
    data = read_weights_file(name_or_path)
    model_name = str(name_or_path)
    model_hash = hashlib.sha256(data).hexdigest()
    calibration = read_model_calibration(directory / CALIBRATION_FILE, model_hash)
    calibration = _apply_user_overrides(calibration, SUPERSEDED_MODEL_HASHES.get(model_name, ()), overrides_directory)
    try:
        with np.load(io.BytesIO(data)) as arrays:
            if arrays["format"] != MODEL_FORMAT:
                raise EdgeVerifyError(f"The model at {directory} is in format {arrays['format']}: upgrade edgeverify.")
            return _deserialize_model(arrays, model_name, model_hash, calibration)
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError) as error:
        raise EdgeVerifyError(
            f"{directory / WEIGHTS_FILE} is corrupt or is not a model ({error}): install or train it again."
        ) from error


def _load_first_pass(name: str, entry: InstalledModel, overrides_directory: Path | None) -> Model:
    """Return `DEFAULT_MODEL`'s networks with the name, hash and calibrations of `entry`, but without its extractor."""
    built_in = _load_directory(DEFAULT_MODEL, None)
    superseded_hashes = SUPERSEDED_MODEL_HASHES.get(DEFAULT_MODEL, ())
    model_hash = combine_hashes(built_in.hash, entry)
    # The packaged file's hash matches only CAM++, so any other embedding model starts with no fused calibration.
    calibration = read_model_calibration(get_model_directory(CAMPPLUS) / CALIBRATION_FILE, model_hash)
    calibration = _apply_user_overrides(
        calibration,
        [*superseded_hashes, built_in.hash, *(combine_hashes(old, entry) for old in superseded_hashes)],
        overrides_directory,
    )
    # LLR-only scores do not involve the second pass, so the user's refit for the built-in model remains valid.
    llr_only = _apply_user_overrides(built_in.calibration, superseded_hashes, overrides_directory).llr_only
    llr_only = _apply_user_overrides(Calibration(model_hash, {}, llr_only), (), overrides_directory).llr_only
    return replace(
        built_in,
        name=name,
        hash=model_hash,
        calibration=Calibration(model_hash, calibration.fused, llr_only),
        first_pass_calibration=built_in.calibration,
    )


def _apply_user_overrides(
    calibration: Calibration, inherited_hashes: Sequence[str], state_directory: Path | None
) -> Calibration:
    """Apply the rates and floors stored for the models with `inherited_hashes`, then this model's own overrides."""
    if state_directory is None:
        return calibration
    for model_hash in (*inherited_hashes, calibration.model_hash):
        overrides = read_user_calibration(get_user_calibration_path(state_directory, model_hash), model_hash)
        if model_hash != calibration.model_hash:
            overrides = overrides.drop_fusion_weights()
        calibration = calibration.apply_overrides(overrides)
    return calibration


def _deserialize_model(
    arrays: Mapping[str, NDArray[Any]], model_name: str, model_hash: str, calibration: Calibration
) -> Model:
    header = msgspec.json.decode(arrays["header"].tobytes(), type=_Header)
    networks = {
        key: tuple(
            LayerWeights(config, *(arrays[f"{key}.{index}.{field}"] for field in _LAYER_FIELDS))
            for index, config in enumerate(layer_configs)
        )
        for key, layer_configs in header.networks.items()
    }
    speaker_networks = tuple(
        SpeakerNetworkWeights(
            mean_normalized,
            networks[key],
            arrays[f"{key}.attention"],
            arrays[f"{key}.spread"],
            *networks[f"{key}.embedding"],
        )
        for mean_normalized, key in _SPEAKER_NETWORK_KEYS.items()
        if key in networks
    )
    return Model(
        config=header.config,
        cmvn_prior=arrays["prior"],
        ubm=GaussianMixture(*(arrays[f"ubm.{field}"].astype(np.float64) for field in _UBM_FIELDS)),
        vad_network=networks[_VAD_NETWORK_KEY],
        acoustic_unit_network=networks[_ACOUSTIC_UNIT_NETWORK_KEY],
        speaker_networks=speaker_networks,
        name=model_name,
        hash=model_hash,
        calibration=calibration,
    )
