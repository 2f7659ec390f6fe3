import pytest

from edgeverify import load_model
from edgeverify.common.constants import SAMPLE_RATE
from tests.support.speech import read_cached_audio


@pytest.fixture(scope="session", params=["default", "classic"])
def built_in_model(request):
    return load_model(request.param)


@pytest.fixture(scope="session")
def read_reader(corpus_directory):
    """Return `read_session(speaker_id, session_index)`, which gives up to 30 s of a LibriSpeech reader."""

    def read_session(speaker_id, session_index):
        paths = sorted((corpus_directory / f"dev/read/libri-{speaker_id}").iterdir())
        return read_cached_audio(paths[session_index])[: 30 * SAMPLE_RATE]

    return read_session
