"""Clustering features from a pretrained Whisper encoder, which separate speech sounds better than cepstra do."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import WhisperFeatureExtractor, WhisperModel

from edgeverify.common.arrays import Bools, Floats
from edgeverify.common.atomic import write_atomically
from edgeverify.common.constants import HOP_SAMPLES, SAMPLE_RATE
from edgeverify.common.errors import EdgeVerifyError
from edgeverify.evaluation.progress import track_progress
from edgeverify.training.corpus import Corpus
from edgeverify.training.loop import DEVICE

_LAYER_FRACTION = 4 / 6  # of the encoder's depth
_COMPONENT_COUNT = 32
_FRAME_HOPS = 2
_WINDOW_FRAMES = 1500
_FRAME_SAMPLES = _FRAME_HOPS * HOP_SAMPLES
_WINDOW_SAMPLES = _WINDOW_FRAMES * _FRAME_SAMPLES


def extract_teacher_features(corpus: Corpus, is_speech: Bools, teacher_directory: Path, work_directory: Path) -> Floats:
    """Return (hops, components): the whitened principal components of the encoder's frames.

    `is_speech` has one entry for each hop of `corpus`. A resumed run reads the features from `work_directory`.
    """
    cache_path = work_directory / "teacher.npy"
    if not cache_path.exists():
        states_path = work_directory / "teacher.frames"
        buffer = io.BytesIO()
        np.save(buffer, _project_states(_encode_corpus(corpus, teacher_directory, states_path), corpus, is_speech))
        write_atomically(cache_path, buffer.getvalue())
        states_path.unlink()
    return np.asarray(np.load(cache_path)[(np.arange(len(is_speech)) + 1) // _FRAME_HOPS])


def _project_states(states: NDArray[np.float16], corpus: Corpus, is_speech: Bools) -> Floats:
    """Return (frames + 1, components), after subtracting the mean of each window position and of each utterance."""
    # Shrunk toward 0, so that a corpus of one window is not subtracted from itself.
    position_means = states.sum(axis=0, dtype=np.float32) / np.float32(len(states) + 1)
    frames = states.reshape(-1, states.shape[2])

    def iterate_utterances() -> Iterator[tuple[slice, Floats, Bools]]:
        for utterance in corpus.utterances:
            rows = slice(utterance.start // _FRAME_SAMPLES, utterance.end // _FRAME_SAMPLES)
            is_speech_frame = is_speech[::_FRAME_HOPS][rows]
            centered = frames[rows] - position_means[np.arange(rows.start, rows.stop) % _WINDOW_FRAMES]
            if is_speech_frame.any():
                yield rows, np.asarray(centered - centered[is_speech_frame].mean(axis=0), np.float32), is_speech_frame

    covariance = np.zeros((frames.shape[1], frames.shape[1]))
    for _, centered, is_speech_frame in iterate_utterances():
        speech_frames = centered[is_speech_frame]
        covariance += speech_frames.T @ speech_frames
    covariance /= is_speech.sum() / _FRAME_HOPS
    std = np.sqrt(covariance.diagonal()) + 1e-6
    variances, axes = np.linalg.eigh(covariance / np.outer(std, std))
    projection = (axes[:, -_COMPONENT_COUNT:] / np.sqrt(variances[-_COMPONENT_COUNT:]) / std[:, None]).astype(
        np.float32
    )

    features = np.zeros((len(frames) + 1, _COMPONENT_COUNT), np.float32)
    for rows, centered, _ in iterate_utterances():
        features[rows] = centered @ projection
    return features


@torch.no_grad()
def _encode_corpus(corpus: Corpus, teacher_directory: Path, path: Path) -> NDArray[np.float16]:
    """Return the encoder's (windows, _WINDOW_FRAMES, channels) hidden states, memory-mapped from `path`."""
    try:
        extractor = WhisperFeatureExtractor.from_pretrained(teacher_directory, local_files_only=True)
        loaded: Any = WhisperModel.from_pretrained(
            teacher_directory, local_files_only=True, dtype=torch.float32, output_loading_info=True
        )
        model, loading_info = loaded
        if any(key.startswith("encoder.") for key in loading_info["missing_keys"]):
            raise ValueError("encoder weights are missing")
    except (OSError, ValueError) as error:
        raise EdgeVerifyError(f"{teacher_directory} is not a Whisper checkpoint directory: {error}") from None
    encoder = model.encoder.to(DEVICE)
    encoder.layers = encoder.layers[: round(_LAYER_FRACTION * model.config.encoder_layers)]
    encoder.layer_norm = torch.nn.Identity()  # it was trained for the last layer's output
    starts = range(0, len(corpus.pcm), _WINDOW_SAMPLES)
    states = np.memmap(path, np.float16, mode="w+", shape=(len(starts), _WINDOW_FRAMES, model.config.d_model))
    for index, start in enumerate(track_progress(starts, "Running the teacher")):
        samples = corpus.pcm[start : start + _WINDOW_SAMPLES] / np.float32(2**15)
        inputs = extractor(samples, sampling_rate=SAMPLE_RATE, return_tensors="pt", device=DEVICE.type).input_features
        states[index] = encoder(inputs.to(DEVICE)).last_hidden_state[0].half().cpu()
    return np.asarray(states)
