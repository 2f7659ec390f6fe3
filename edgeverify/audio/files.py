"""Users' recordings as 16 kHz mono blocks, and the FLAC encoding of stored takes."""

import io
import math
import os
import reprlib
import sys
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from itertools import groupby
from numbers import Integral, Real
from pathlib import Path
from typing import IO, TYPE_CHECKING

import numpy as np
import soundfile

from edgeverify.audio.channels import ChannelMixer
from edgeverify.audio.resample import Resampler
from edgeverify.common.arguments import validate_path
from edgeverify.common.arrays import Floats
from edgeverify.common.constants import SAMPLE_RATE
from edgeverify.common.errors import EdgeVerifyError
from edgeverify.common.samples import MIN_SAMPLE_RATE, compute_peak_amplitude

if TYPE_CHECKING:
    from edgeverify.audio.decoder import DecodedBlock

AudioSource = str | os.PathLike[str] | IO[bytes]
STANDARD_INPUT = Path("-")

_MAX_AMPLITUDE = 2.0**16  # some programs write floats scaled to the int16 range


def read_audio(path: AudioSource, max_seconds: float = 3600, channel: int | None = None) -> Floats:
    """Decode a whole recording to 16 kHz mono float32. The parameters are those of `read_blocks`."""
    return np.concatenate(list(read_blocks(path, max_seconds, channel)))


def read_blocks(path: AudioSource, max_seconds: float = math.inf, channel: int | None = None) -> Iterator[Floats]:
    """Yield a recording as 16 kHz mono float32 blocks, in constant memory.

    Args:
        path: An audio file's path, STANDARD_INPUT, or a binary file object. A file object is left open, and a
            seekable one is read from its start.
        max_seconds: The maximum duration.
        channel: The channel number, starting at 1; None mixes all channels.

    Raises:
        ChannelRequiredError: `channel` is None, and more than two channels carry different signals.
        EdgeVerifyError: The input is unreadable, corrupt, empty, too long, or sampled below 8 kHz.
    """
    from edgeverify.audio.decoder import decode_file  # loads FFmpeg, for which the daemon has no memory to spare

    _validate_arguments(path, max_seconds, channel)
    try:
        with _open_source(path) as file:
            if file.seekable():
                if not file.seek(0, os.SEEK_END):
                    raise EdgeVerifyError("the file is empty: record it again")
                file.seek(0)
            yield from _convert_blocks(decode_file(file, max_seconds), channel)
    except OSError as error:
        raise EdgeVerifyError(f"{_get_name(path)}: {error.strerror or error}: give the path of an audio file") from None
    except EdgeVerifyError as error:
        raise type(error)(f"{_get_name(path)}: {error}") from None


def _validate_arguments(path: object, max_seconds: object, channel: object) -> None:
    if isinstance(path, str | os.PathLike):
        validate_path("path", os.fsdecode(path))
    elif not (hasattr(path, "read") and hasattr(path, "seekable")):
        raise EdgeVerifyError(
            f"path must be a path or a binary file object, got {type(path).__name__}: wrap a file's bytes in io.BytesIO"
        )
    elif getattr(path, "closed", False) or isinstance(path, io.TextIOBase):
        raise EdgeVerifyError("path is a closed or text-mode file object: open the file with mode 'rb'")
    if not (isinstance(max_seconds, Real) and float(max_seconds) > 0):
        raise EdgeVerifyError(f"max_seconds must be a positive number, got {reprlib.repr(max_seconds)}")
    if not (channel is None or isinstance(channel, Integral)):
        raise EdgeVerifyError(f"channel must be None or an integer from 1, got {reprlib.repr(channel)}")


def _open_source(path: AudioSource) -> AbstractContextManager[IO[bytes]]:
    if not isinstance(path, str | os.PathLike):
        return nullcontext(path)
    return io.FileIO(os.dup(sys.stdin.fileno()) if Path(path) == STANDARD_INPUT else path)


def _get_name(path: AudioSource) -> str:
    if not isinstance(path, str | os.PathLike):
        return "the file object"
    return "standard input" if Path(path) == STANDARD_INPUT else os.fspath(path)


def _convert_blocks(blocks: Iterable["DecodedBlock"], channel: int | None) -> Iterator[Floats]:
    """Mix and resample `blocks`. Each link of a chained file can have its own sample rate and channel count."""
    for (sample_rate, channel_count), link in groupby(
        blocks, lambda block: (block.sample_rate, block.samples.shape[1])
    ):
        if sample_rate < MIN_SAMPLE_RATE:
            raise EdgeVerifyError(f"the sample rate of {sample_rate} Hz is too low: record at {SAMPLE_RATE} Hz or more")
        mixer = ChannelMixer(channel_count, channel)
        resampler = Resampler(sample_rate)
        for samples, _ in link:
            if not compute_peak_amplitude(samples) < _MAX_AMPLITUDE:  # the negated comparison also detects NaN
                raise EdgeVerifyError("contains NaN or infinite samples: export it again, as 16-bit WAV")
            yield resampler.resample_block(mixer.mix_block(samples))
        yield resampler.flush_samples()


def encode_flac(samples: Floats) -> bytes:
    """Encode 16 kHz mono `samples` as 24-bit FLAC, which preserves low-level input. A peak above 1 is scaled to 1."""
    buffer = io.BytesIO()
    peak = compute_peak_amplitude(samples)
    soundfile.write(buffer, samples / peak if peak > 1 else samples, SAMPLE_RATE, "PCM_24", format="FLAC")
    return buffer.getvalue()


def decode_flac(data: bytes, sample_count: int) -> Floats:
    """Decode the output of `encode_flac`. Raise ValueError unless `data` is 16 kHz mono FLAC of `sample_count`."""
    try:
        with soundfile.SoundFile(io.BytesIO(data)) as reader:
            actual = (reader.format, reader.samplerate, reader.channels, reader.frames)
            expected = ("FLAC", SAMPLE_RATE, 1, sample_count)
            if actual != expected:
                raise ValueError(f"a take's (format, sample rate, channels, samples) is {actual}, expected {expected}")
            samples: Floats = reader.read(dtype="float32")
    except soundfile.LibsndfileError:
        raise ValueError("a take is not FLAC audio") from None
    return samples
