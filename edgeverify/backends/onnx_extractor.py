"""A speaker embedding model in ONNX format, with Kaldi filterbank input."""

import math
import os
import sys
import threading
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from edgeverify.common.arrays import Floats
from edgeverify.common.constants import HOP_SAMPLES, SAMPLE_RATE, WINDOW_SAMPLES
from edgeverify.common.errors import EdgeVerifyError
from edgeverify.common.extras import format_install_advice
from edgeverify.common.memory import release_free_memory

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

MEL_BIN_COUNT = 80
MAX_SEGMENT_SAMPLES = 8 * SAMPLE_RATE  # activation memory is proportional to the length of one inference

_MIN_FRAME_COUNT = 9  # statistics pooling needs several frames after a model's subsampling
_INPUT_RMS = 0.05  # a typical speech level; Kaldi floors mel energies, so features would otherwise depend on the gain
_FBANK_BLOCK_SAMPLES = SAMPLE_RATE // 4  # bounds how long one call can keep the GIL from the capture callback


class OnnxEmbeddingExtractor:
    """A `SpeakerEmbeddingExtractor` for a model from (batch, frames, `MEL_BIN_COUNT`) to (batch, `dimension`).

    The session is created by the first `extract_embedding` call, so a process may fork after construction.
    """

    min_sample_count = WINDOW_SAMPLES + (_MIN_FRAME_COUNT - 1) * HOP_SAMPLES

    def __init__(self, path: Path, dimension: int) -> None:
        require_runtime()
        self.dimension = dimension
        self._path = path
        self._session: InferenceSession | None = None
        self._session_mutex = threading.Lock()

    def extract_embedding(self, samples: Floats) -> Floats:
        """See `SpeakerEmbeddingExtractor`. Input above `MAX_SEGMENT_SAMPLES` is averaged over equal segments."""
        if samples.ndim != 1 or samples.size < self.min_sample_count:
            raise ValueError(f"samples has shape {samples.shape}, expected at least ({self.min_sample_count},)")
        if not np.isfinite(samples).all():
            raise ValueError("samples contains NaN or infinity")
        with self._session_mutex:
            session = self._session = self._session or _create_session(self._path)
        segments = np.array_split(samples, math.ceil(samples.size / MAX_SEGMENT_SAMPLES))
        return _normalize_length(np.sum([_run_session(session, segment) for segment in segments], axis=0))


def require_runtime() -> None:
    """Raise EdgeVerifyError unless the `onnx` extra is installed. This imports neither of its packages."""
    for package in ("onnxruntime", "kaldi_native_fbank"):
        if find_spec(package) is None:
            advice = format_install_advice("onnx")
            if sys.version_info >= (3, 15):
                advice = "install edgeverify with its [onnx] extra in Python 3.11 to 3.14"
            raise EdgeVerifyError(f"An ONNX model needs {package}: {advice}.")


def probe_embedding(path: Path, samples: Floats) -> Floats:
    """Return the embedding of `samples` by the untested model at `path`, after checking it on the shortest input.

    Raises EdgeVerifyError unless the model maps inputs of both lengths to finite, nonzero vectors of one dimension.
    """
    require_runtime()
    session = _create_session(path)
    embedding = _run_session(session, samples)
    if _run_session(session, samples[: OnnxEmbeddingExtractor.min_sample_count]).shape != embedding.shape:
        raise _create_model_error("its output size depends on the input length")
    return embedding


def compute_fbank(samples: Floats) -> Floats:
    """Return Kaldi's log mel energies of 16 kHz `samples`, minus their mean over time, as (frames, `MEL_BIN_COUNT`)."""
    import kaldi_native_fbank

    centered = samples - samples.mean(dtype=np.float64)
    normalized = centered * (_INPUT_RMS / (centered.std() or 1.0))
    options = kaldi_native_fbank.FbankOptions()  # the defaults are a Povey window, and bins from 20 Hz to Nyquist
    options.frame_opts.dither = 0.0
    options.mel_opts.num_bins = MEL_BIN_COUNT
    fbank = kaldi_native_fbank.OnlineFbank(options)
    for start in range(0, normalized.size, _FBANK_BLOCK_SAMPLES):
        fbank.accept_waveform(SAMPLE_RATE, normalized[start : start + _FBANK_BLOCK_SAMPLES].tolist())
    frames: Floats = np.array([fbank.get_frame(index) for index in range(fbank.num_frames_ready)], np.float32)
    frames -= frames.mean(axis=0)
    return frames


def _create_session(path: Path) -> "InferenceSession":
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read at import; official builds otherwise upload usage events
    try:
        import onnxruntime
    except ImportError as error:
        raise EdgeVerifyError(f"onnxruntime does not load ({error}): reinstall it.") from error

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # creates no thread pool, so nothing spins between calls
    options.inter_op_num_threads = 1
    options.enable_mem_pattern = False  # a pattern is cached for each input length
    options.log_severity_level = 4  # fatal only: errors are also raised as exceptions
    try:
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # onnxruntime's exceptions have no other common base
        raise _create_model_error(error) from error
    release_free_memory()  # the parsed file, which is as large as the weights
    return session


def _run_session(session: "InferenceSession", samples: Floats) -> Floats:
    features = compute_fbank(samples)[np.newaxis]
    try:
        output = np.asarray(session.run(None, {session.get_inputs()[0].name: features})[0], np.float32)
    except Exception as error:
        raise _create_model_error(error) from error
    if output.ndim != 2 or len(output) != 1:
        raise _create_model_error(f"its first output has shape {output.shape}")
    return _normalize_length(output[0])


def _normalize_length(embedding: Floats) -> Floats:
    norm = np.linalg.norm(embedding)
    if not 0 < norm < math.inf:
        raise _create_model_error(f"its embedding has norm {norm}")
    return embedding / norm


def _create_model_error(cause: object) -> EdgeVerifyError:
    return EdgeVerifyError(
        f"The ONNX model does not run ({' '.join(str(cause).split())[:300]}): "
        f"install one that maps filterbanks of shape (batch, frames, {MEL_BIN_COUNT}) to (batch, dimension)."
    )
