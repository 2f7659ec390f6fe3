"""Conversion of a caller's audio to float32."""

import array
import io

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from edgeverify import EdgeVerifyError
from edgeverify.common.samples import SampleDecoder, decode_clip

PCM = np.array([0, 256, -256, 32512, -32768], np.int16)

ENCODINGS = {
    "bytes": PCM.tobytes(),
    "bytearray": bytearray(PCM.tobytes()),
    "memoryview": memoryview(PCM.tobytes()),
    "strided memoryview": memoryview(bytes(np.repeat(PCM.view(np.uint8), 2)))[::2],
    "int16 memoryview": memoryview(PCM),
    "float32 memoryview": memoryview(PCM / np.float32(32768)),
    "array.array": array.array("h", PCM),
    "list of int": PCM.tolist(),
    "list of float": (PCM / 32768).tolist(),
    "int16": PCM,
    "big-endian int16": PCM.astype(">i2"),
    "column": PCM[:, None],
    "int32": PCM.astype(np.int32) << 16,
    "int8": (PCM >> 8).astype(np.int8),
    "uint8": ((PCM >> 8) + 128).astype(np.uint8),
    "float64": PCM / 32768,
}


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_every_encoding_decodes_to_the_same_samples(encoding):
    samples = decode_clip(ENCODINGS[encoding], 16000)
    assert samples.dtype == np.float32
    np.testing.assert_array_equal(samples, PCM / 32768)


@given(st.lists(st.integers(0, PCM.nbytes)))
def test_pcm_blocks_may_end_within_a_sample(split_indices):
    decoder = SampleDecoder()
    blocks = np.split(PCM.view(np.uint8), sorted(split_indices))
    np.testing.assert_array_equal(np.hstack([decoder.decode_block(bytes(block)) for block in blocks]), PCM / 32768)


def test_clip_does_not_share_memory_with_the_input():
    samples = np.zeros(10, np.float32)
    assert not np.shares_memory(decode_clip(samples, 16000), samples)


@pytest.mark.parametrize("file_format", ["WAV", "FLAC", "OGG"])
def test_bytes_of_an_audio_file_are_not_read_as_pcm(file_format):
    file = io.BytesIO()
    soundfile.write(file, np.zeros(1000), 44100, format=file_format)
    with pytest.raises(EdgeVerifyError, match="read_audio"):
        decode_clip(file.getvalue(), 16000)
