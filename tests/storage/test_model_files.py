"""Loading and saving `model.npz`."""

import zipfile

import pytest

from edgeverify.common.errors import EdgeVerifyError
from edgeverify.storage.installed_models import SHIPPED_MODELS
from edgeverify.storage.model_files import load_model, save_model
from edgeverify.storage.model_paths import WEIGHTS_FILE, get_model_directory

# Users' calibration files and caches are keyed by these. A replaced model's hash belongs in SUPERSEDED_MODEL_HASHES.
RELEASED_HASHES = {
    "default": "a4f205c2f194b97ead9b4cd964466c3acc4b22ed23ca779b851df39064c9592c",
    "classic": "e742b1a666c4bc686a719a379772fffc67d2c17b157701f1d3b50c2935858438",
}


def read_members(directory):
    """The zip headers around these bytes differ between Python 3.11.2 and later versions."""
    with zipfile.ZipFile(directory / WEIGHTS_FILE) as archive:
        return [(name, archive.read(name)) for name in archive.namelist()]


@pytest.mark.parametrize("name", SHIPPED_MODELS)
def test_shipped_hash_is_the_released_one_and_saving_preserves_every_array(name, tmp_path):
    model = load_model(name)
    save_model(model, tmp_path)
    assert model.hash == RELEASED_HASHES[name]
    assert read_members(tmp_path) == read_members(get_model_directory(name))


@pytest.mark.parametrize("content", [b"", b"PK\x03\x04", b"not a model"])
def test_corrupt_model_is_rejected(tmp_path, content):
    (tmp_path / WEIGHTS_FILE).write_bytes(content)
    with pytest.raises(EdgeVerifyError, match="is corrupt or is not a model"):
        load_model(tmp_path)
