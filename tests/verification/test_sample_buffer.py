"""The ring buffer of recent samples."""

import numpy as np
import pytest

from edgeverify.verification.sample_buffer import SampleBuffer


@pytest.fixture
def buffer():
    buffer = SampleBuffer(100)
    for block in np.split(np.arange(250, dtype=np.float32), [0, 30, 130, 199]):
        buffer.append_samples(block)
    return buffer


def test_span_is_read_across_wraparound(buffer):
    assert buffer.read_samples(slice(150, 230)).tolist() == list(range(150, 230))


def test_span_ends_at_last_appended_sample(buffer):
    assert buffer.read_samples(slice(240, 400)).tolist() == list(range(240, 250))


def test_overwritten_span_raises(buffer):
    with pytest.raises(ValueError, match="last 100 of 250"):
        buffer.read_samples(slice(149, 200))
