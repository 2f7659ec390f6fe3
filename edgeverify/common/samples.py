"""Conversion of the public interface's `samples` to float32. Unlike the rest of `common`, this module loads numpy."""

import re
from typing import Any

import numpy as np
import soxr
from numpy.typing import NDArray

from edgeverify.common.arguments import create_argument_error, validate_range
from edgeverify.common.arrays import Floats, Samples
from edgeverify.common.constants import SAMPLE_RATE
from edgeverify.common.errors import EdgeVerifyError

MIN_SAMPLE_RATE = 8000  # Hz; enrollment decides whether the bandwidth suffices for the model
MAX_SAMPLE_RATE = 384_000
MAX_AMPLITUDE = 1e6  # larger samples would overflow the front end's float32 powers
RESAMPLING_QUALITY = "MQ"

_FLOAT32 = np.dtype(np.float32)
_PCM_DTYPE = np.dtype("<i2")
_FILE_SIGNATURE = re.compile(rb"RIFF....WAVE|OggS\0|fLaC[\0\x80]|ID3[\2-\4]\0|....ftyp|\x1a\x45\xdf\xa3", re.DOTALL)
_EXPECTED_SAMPLES = "an array of real numbers or 16-bit PCM bytes (read_audio decodes a file)"


class SampleDecoder:
    """Converts the consecutive blocks of one stream. A block of PCM bytes may end within a sample."""

    def __init__(self) -> None:
        self.pending_byte = b""

    def decode_block(self, samples: Samples) -> Floats:
        """Return `samples` as contiguous float32 of shape (n,), with a full scale of 1. It may share their memory."""
        if isinstance(samples, np.ndarray):
            return _convert_array(samples)
        try:
            view = memoryview(samples)  # type: ignore[arg-type]
        except TypeError:
            view = None
        if view is not None and view.itemsize == 1:
            return _convert_array(self._decode_pcm(view.tobytes()))
        try:
            array = np.asarray(samples)
        except (TypeError, ValueError, RuntimeError):  # a ragged list, or a tensor that is not in main memory
            raise create_argument_error("samples", _EXPECTED_SAMPLES, samples) from None
        if not array.ndim:
            raise create_argument_error("samples", _EXPECTED_SAMPLES, samples)
        return _convert_array(array)

    def _decode_pcm(self, data: bytes) -> NDArray[np.int16]:
        if _FILE_SIGNATURE.match(data):
            raise EdgeVerifyError("samples is an audio file, not raw PCM: decode it with read_audio(io.BytesIO(data)).")
        data = self.pending_byte + data
        sample_count = len(data) // _PCM_DTYPE.itemsize
        self.pending_byte = data[sample_count * _PCM_DTYPE.itemsize :]
        return np.frombuffer(data, _PCM_DTYPE, sample_count)


def decode_clip(samples: Samples, sample_rate: float) -> Floats:
    """Return a new 16 kHz float32 array of the complete recording `samples`, which has `sample_rate` in Hz."""
    validate_sample_rate(sample_rate)
    decoder = SampleDecoder()
    clip = decoder.decode_block(samples)
    if decoder.pending_byte:
        raise EdgeVerifyError(f"samples must be 16-bit PCM, but has an odd length of {2 * len(clip) + 1} bytes.")
    validate_amplitudes(clip)
    if sample_rate == SAMPLE_RATE:
        return clip.copy()
    return np.asarray(soxr.resample(clip, float(sample_rate), SAMPLE_RATE, RESAMPLING_QUALITY))


def validate_sample_rate(sample_rate: float) -> None:
    """Raise EdgeVerifyError unless `sample_rate` is a supported rate in Hz."""
    validate_range("sample_rate", sample_rate, MIN_SAMPLE_RATE, MAX_SAMPLE_RATE)


def validate_amplitudes(samples: Floats) -> None:
    """Raise EdgeVerifyError if `samples` has a value that the front end refuses."""
    if not compute_peak_amplitude(samples) < MAX_AMPLITUDE:  # the negated comparison also detects NaN
        raise EdgeVerifyError("samples contains NaN, infinite or out-of-range values: pass values from -1 to 1.")


def compute_peak_amplitude(samples: Floats) -> np.float32:
    """Return the largest magnitude in `samples`, 0 if it is empty, or NaN if it contains one."""
    return np.float32(np.maximum(samples.max(initial=0), -samples.min(initial=0)))


def _convert_array(array: NDArray[Any]) -> Floats:
    if array.ndim != 1:
        if array.ndim != 2 or array.shape[1] != 1:
            raise EdgeVerifyError(f"samples must be one channel, of shape (n,) or (n, 1), not {array.shape}.")
        array = array.reshape(-1)
    dtype = array.dtype
    if dtype.kind == "f":
        return np.ascontiguousarray(array, _FLOAT32)
    if dtype.kind not in "iu" or dtype == np.uint64:
        raise EdgeVerifyError(f"samples must be {_EXPECTED_SAMPLES}, not an array of {dtype.name}.")
    # No PCM format has 64 bits. numpy gives that type to a list of Python integers, which holds 16-bit samples.
    full_scale = 2.0 ** (8 * (_PCM_DTYPE if dtype.itemsize == 8 else dtype).itemsize - 1)
    scaled = array.astype(_FLOAT32) / np.float32(full_scale)
    return scaled - np.float32(1) if dtype.kind == "u" else scaled
