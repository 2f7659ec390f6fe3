"""Encoded audio in memory, and file objects that behave like pipes."""

import io
from types import SimpleNamespace

import av


def encode_audio(samples, sample_rate, container_format, codec, is_seekable=True):
    """Return the mono float32 `samples` as a file, in FFmpeg's `container_format` and `codec`."""
    buffer = io.BytesIO()
    with av.open(buffer if is_seekable else SimpleNamespace(write=buffer.write), "w", container_format) as container:
        stream = container.add_stream(codec, sample_rate, layout="mono")
        frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
        frame.rate = sample_rate
        frame.pts = 0
        container.mux(stream.encode(frame) + stream.encode())
    return buffer.getvalue()


class PipeReader(io.RawIOBase):
    """Returns `data` in short reads and cannot seek. `byte_count` is the number of bytes read so far."""

    def __init__(self, data):
        self._data = data
        self.byte_count = 0

    def read(self, size):
        chunk = self._data[self.byte_count : self.byte_count + min(size, 512)]
        self.byte_count += len(chunk)
        return chunk
