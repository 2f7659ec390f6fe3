"""Changes to a state directory's installed models. A failed change leaves the previous models and selection."""

import hashlib
from pathlib import Path

import msgspec
import numpy as np
from msgspec.structs import replace

from edgeverify.audio.files import read_audio
from edgeverify.backends.onnx_extractor import probe_embedding
from edgeverify.common.arrays import Floats
from edgeverify.common.atomic import write_atomically
from edgeverify.common.errors import EdgeVerifyError
from edgeverify.demo.clips import get_clip_path
from edgeverify.installation.download import HubFile
from edgeverify.model.calibration import ModeOverrides
from edgeverify.storage import calibration_files
from edgeverify.storage.installed_models import (
    CAMPPLUS,
    DEFAULT_MODEL,
    InstalledModel,
    ModelIndex,
    acquire_model_lock,
    get_model_path,
    read_model_index,
    write_model_index,
)
from edgeverify.storage.model_files import load_calibration, load_model
from edgeverify.storage.model_paths import get_model_directory

CAMPPLUS_FILE = HubFile(
    repository="csukuangfj/speaker-embedding-models",
    revision="0743f30",
    name="3dspeaker_speech_campplus_sv_zh_en_16k-common_advanced.onnx",
    size=28_281_164,
    sha256="aa3cfc16963a10586a9393f5035d6d6b57e98d358b347f80c2a30bf4f00ceba2",
)
REFERENCE_CLIP = "ada-free"
REFERENCE_FILE = "reference.json"  # CAM++'s embedding of REFERENCE_CLIP
MIN_REFERENCE_COSINE = 0.999


def install_model(state_directory: Path, name: str, data: bytes) -> None:
    """Store the ONNX model `data` as `name`, which must satisfy `is_installable_name`, and select it."""
    sha256 = hashlib.sha256(data).hexdigest()
    path = get_model_path(state_directory, sha256)
    with acquire_model_lock(state_directory):
        index = read_model_index(state_directory)
        write_atomically(path, data)
        embedding = probe_embedding(path, read_audio(get_clip_path(REFERENCE_CLIP)))
        identity = CAMPPLUS_FILE.sha256 if _matches_reference(embedding) else sha256
        if name == CAMPPLUS and identity != CAMPPLUS_FILE.sha256:
            raise EdgeVerifyError(
                f"This is not the model {CAMPPLUS}: give {CAMPPLUS_FILE.name}, or install it under another name."
            )
        models = index.models | {name: InstalledModel(sha256, identity, embedding.size)}
        _replace_index(state_directory, index, replace(index, selected=name, models=models))


def select_model(state_directory: Path, name: str) -> None:
    """Select `name`, which must be shipped or installed."""
    with acquire_model_lock(state_directory):
        index = read_model_index(state_directory)
        _replace_index(state_directory, index, replace(index, selected=name))


def remove_model(state_directory: Path, name: str) -> None:
    """Delete the installed model `name`. If it was selected, select `DEFAULT_MODEL`. Its calibration is kept."""
    with acquire_model_lock(state_directory):
        index = read_model_index(state_directory)
        if name not in index.models:
            raise EdgeVerifyError(f"The model {name} is not installed: see `edgeverify model list`.")
        models = {other_name: entry for other_name, entry in index.models.items() if other_name != name}
        selected = DEFAULT_MODEL if index.selected == name else index.selected
        _replace_index(state_directory, index, replace(index, selected=selected, models=models))


def _matches_reference(embedding: Floats) -> bool:
    path = get_model_directory(CAMPPLUS) / REFERENCE_FILE
    reference = np.array(msgspec.json.decode(path.read_bytes(), type=list[float]))
    return reference.shape == embedding.shape and bool(reference @ embedding >= MIN_REFERENCE_COSINE)


def _replace_index(state_directory: Path, old_index: ModelIndex, new_index: ModelIndex) -> None:
    """Write `new_index`, after overriding each of its selected model's rates that is looser than the previous one's."""
    old_calibration = load_calibration(old_index.selected, state_directory, old_index)
    new_calibration = load_calibration(new_index.selected, state_directory, new_index)
    shipped_calibration = load_model().calibration
    path = calibration_files.get_user_calibration_path(state_directory, new_calibration.model_hash)
    overrides = calibration_files.read_user_calibration(path, new_calibration.model_hash)
    has_changed = False
    for llr_only in (False, True):
        overrides_by_mode = overrides.get_modes(llr_only)
        for mode, old in old_calibration.get_modes(llr_only).items():
            mode_overrides = overrides_by_mode.get(mode, ModeOverrides())
            new = new_calibration.get_modes(llr_only).get(mode)
            # For an uncalibrated mode, compare with the rate that `calibrate` would store.
            fallback_rate = mode_overrides.default_rate or shipped_calibration.fused[mode].default_rate
            if old.default_rate < (new.default_rate if new else fallback_rate):
                overrides_by_mode[mode] = replace(mode_overrides, default_rate=old.default_rate)
                has_changed = True
    if has_changed:
        calibration_files.write_user_calibration(path, overrides)
    write_model_index(state_directory, new_index)
