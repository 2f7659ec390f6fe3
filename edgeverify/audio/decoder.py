"""Demuxing and decoding with PyAV. FFmpeg reads only the file object that it is given: no path, URL or playlist."""

import io
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from itertools import chain, groupby
from types import SimpleNamespace
from typing import IO, NamedTuple

import av
import numpy as np
from av.container import InputContainer

from edgeverify.common.arrays import Floats
from edgeverify.common.constants import SAMPLE_RATE
from edgeverify.common.errors import EdgeVerifyError

# FFmpeg's demuxer names. None of them refers to another file.
_FORMATS = "wav,w64,flac,ogg,mp3,aac,mov,matroska,aiff,caf,au,nistsphere,amr,asf,wv,avr,epaf,iff,ircam,pvf,voc"
_FILE_OPTIONS = {
    "format_whitelist": _FORMATS,
    "protocol_whitelist": "none",
    "analyzeduration": "1",  # in microseconds. By default, FFmpeg reads 5 s of a live pipe before the first packet
    "max_probe_packets": "1",
}
_PIPE_OPTIONS = _FILE_OPTIONS | {"formatprobesize": "65536"}  # in bytes; refuses headerless PCM within 2 s
_MIN_PROBE_SCORE = 12  # of 100: that of a long ID3 tag. Headerless PCM that resembles MPEG frames scores lower
_FILE_BLOCK_SECONDS = 1.0
_PIPE_BLOCK_SECONDS = 0.08  # bounds the latency of a live pipe
_OPUS_RATE = 48000  # FFmpeg decodes Opus at this rate only
_FORMAT_ADVICE = "give a complete WAV, FLAC, Ogg, Opus, MP3, M4A or WebM file"
_PIPE_ADVICE = "pipe WAV with its header, FLAC, Ogg, MP3 or WebM; give M4A as a file"


class DecodedBlock(NamedTuple):
    samples: Floats  # (frames, channels), with a full scale of 1
    sample_rate: int


def decode_file(file: IO[bytes], max_seconds: float) -> Iterator[DecodedBlock]:
    """Yield the first audio stream of `file`. The sample rate and channel count can change between blocks.

    Raises:
        EdgeVerifyError: `file` is not audio, is corrupt, or exceeds `max_seconds`. The message omits the file's name.
    """
    is_seekable = file.seekable()
    duration_error = EdgeVerifyError(f"the duration exceeds the limit of {max_seconds / 60:g} minutes: trim it")
    with _open_container(file) as container:
        stream = container.streams.audio[0]
        declared_seconds = 0.0
        if is_seekable and container.duration_estimation_method != "bitrate":
            declared_seconds = float((stream.duration or 0) * stream.time_base)
        if declared_seconds > max_seconds:
            raise duration_error
        seconds = 0.0
        try:
            for block in _decode_blocks(container, _FILE_BLOCK_SECONDS if is_seekable else _PIPE_BLOCK_SECONDS):
                seconds += len(block.samples) / block.sample_rate
                if seconds > max_seconds:
                    raise duration_error
                yield block
        except av.error.PatchWelcomeError:
            raise EdgeVerifyError(f"the encoding changes after {seconds:.0f} s: convert each part separately") from None
        except av.FFmpegError:
            advice = "copy or record it again" if is_seekable or seconds else _PIPE_ADVICE
            raise EdgeVerifyError(f"damaged or cut off after about {seconds:.0f} s: {advice}") from None
        # Only FLAC declares an exact length. Its parser skips a corrupt frame without an error.
        if container.format.name == "flac" and (lost_seconds := declared_seconds - seconds) > 1e-3:
            raise EdgeVerifyError(f"damaged or cut off, with {lost_seconds:.1f} s missing: copy or record it again")
    if not seconds:
        raise EdgeVerifyError("contains no audio: record it again")


@contextmanager
def _open_container(file: IO[bytes]) -> Iterator[InputContainer]:
    """Open the container in `file`, which has a decodable audio stream."""
    format_error = EdgeVerifyError(f"not readable as audio: {_FORMAT_ADVICE if file.seekable() else _PIPE_ADVICE}")
    with _wrap_file(file) as wrapped_file:
        try:
            container = av.open(
                wrapped_file, "r", container_options=_FILE_OPTIONS if file.seekable() else _PIPE_OPTIONS
            )
        except av.FFmpegError:
            raise format_error from None
        with container:
            streams = container.streams.audio
            if container.probe_score < _MIN_PROBE_SCORE or not streams or streams[0].cctx is None:
                raise format_error
            if streams[0].cctx.name == "pcm_f24le":  # FFmpeg's guess for 24 bits in 32-bit words; it decodes as noise
                raise EdgeVerifyError(
                    "the header has an inconsistent sample size, as with `arecord -f S24_LE`: use S16_LE or S32_LE"
                )
            if "g726" in streams[0].cctx.name:  # FFmpeg decodes libsndfile's files with heavy distortion
                raise EdgeVerifyError("G.721, G.723 and G.726 ADPCM are not supported: convert it to PCM")
            yield container


@contextmanager
def _wrap_file(file: IO[bytes]) -> Iterator[SimpleNamespace]:
    """Provide the methods of `file` without its name, so that FFmpeg detects the format from the contents alone.

    PyAV discards a KeyboardInterrupt in its read callback. Here an exception ends the input, and is raised on exit.
    """
    read = file.read1 if isinstance(file, io.BufferedReader) else file.read  # `read1` does not wait for a full buffer
    errors: list[BaseException] = []

    def serve_reads() -> Generator[bytes, int, None]:
        """Unlike a function, a generator resumes inside its `try`, where a pending signal is then raised."""
        try:
            byte_count = yield b""
            while True:
                byte_count = yield read(byte_count)
        except (Exception, KeyboardInterrupt) as error:
            errors.append(error)
        while True:
            yield b""

    reader = serve_reads()
    next(reader)
    try:
        yield SimpleNamespace(read=reader.send, **({"seek": file.seek, "tell": file.tell} if file.seekable() else {}))
    finally:
        if errors:
            raise errors[0] from None


def _decode_blocks(container: InputContainer, block_seconds: float) -> Iterator[DecodedBlock]:
    step = _get_decimation_factor(container.streams.audio[0])
    frames = _decode_frames(container)
    for (sample_rate, *_), run in groupby(frames, lambda frame: (frame.rate, frame.format.name, frame.layout.name)):
        block_size = round(sample_rate * block_seconds)
        converter = av.AudioResampler("flt", frame_size=block_size)
        for frame in chain(run, [None]):  # None flushes the converter
            for block in converter.resample(frame):
                samples = np.asarray(block.to_ndarray(), np.float32).reshape(block.samples, -1)
                yield DecodedBlock(samples[::step], sample_rate // step)


def _decode_frames(container: InputContainer) -> Iterator[av.AudioFrame]:
    stream = container.streams.audio[0]
    stream.cctx.options = {"err_detect": "crccheck+explode"} if container.format.name == "flac" else {}
    for packet in container.demux(stream):
        try:
            yield from packet.decode()
        except av.InvalidDataError:
            # An MP3 file has tags between its frames. An interrupted recorder leaves a partial last packet.
            if container.format.name != "mp3" and not packet.is_corrupt:
                raise


def _get_decimation_factor(stream: av.AudioStream) -> int:
    """Return 3 for Opus that was encoded from at most 16 kHz, else 1.

    Such a stream has nothing above 8 kHz, so decimation restores it. A resampler would attenuate 7.4 to 8 kHz.
    """
    if stream.cctx.name != "opus":
        return 1
    input_rate = int.from_bytes((stream.cctx.extradata or b"")[12:16], "little")  # RFC 7845, section 5.1
    return _OPUS_RATE // SAMPLE_RATE if 0 < input_rate <= SAMPLE_RATE else 1
