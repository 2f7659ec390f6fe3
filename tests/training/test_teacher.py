"""Clustering features from a Whisper encoder, here a small one with random weights."""

import numpy as np
import pytest

from edgeverify.common.constants import HOP_SAMPLES
from edgeverify.common.errors import EdgeVerifyError
from edgeverify.evaluation.directories import find_speaker_files
from edgeverify.training.corpus import open_corpus
from tests.support.environment import require_module

pytestmark = pytest.mark.torch


@pytest.fixture
def teacher_directory(torch, tmp_path):
    transformers = require_module("transformers")
    torch.manual_seed(0)
    config = transformers.WhisperConfig(
        d_model=48, encoder_layers=3, decoder_layers=1, encoder_ffn_dim=48, decoder_ffn_dim=48
    )
    directory = tmp_path / "teacher"
    transformers.WhisperModel(config).save_pretrained(directory)
    transformers.WhisperFeatureExtractor().save_pretrained(directory)
    return directory


@pytest.fixture
def extract_features(librispeech_directory, teacher_directory, tmp_path):
    from edgeverify.training.teacher import extract_teacher_features

    corpus = open_corpus(find_speaker_files(librispeech_directory), tmp_path)
    is_speech = np.ones(len(corpus.pcm) // HOP_SAMPLES + 1, np.bool_)
    return lambda: extract_teacher_features(corpus, is_speech, teacher_directory, tmp_path)


def test_features_are_whitened_and_resumed_run_needs_no_encoder(extract_features, teacher_directory):
    features = extract_features()
    np.testing.assert_allclose(np.cov(features.T), np.eye(32), atol=0.02)
    (teacher_directory / "model.safetensors").unlink()
    np.testing.assert_array_equal(extract_features(), features)


@pytest.mark.parametrize("file_name", ["model.safetensors", "preprocessor_config.json"])
def test_incomplete_checkpoint_is_an_error(extract_features, teacher_directory, file_name):
    (teacher_directory / file_name).unlink()
    with pytest.raises(EdgeVerifyError, match="is not a Whisper checkpoint"):
        extract_features()


def test_checkpoint_without_encoder_weights_is_an_error(extract_features, teacher_directory, torch):
    require_module("safetensors.torch").save_file({"other": torch.zeros(1)}, teacher_directory / "model.safetensors")
    with pytest.raises(EdgeVerifyError, match="is not a Whisper checkpoint"):
        extract_features()
