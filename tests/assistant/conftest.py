"""The upstream server of the proxy tests."""

import pytest

from tests.assistant.peers import SpeechToTextServer, run_in_thread


@pytest.fixture
def upstream():
    with run_in_thread(SpeechToTextServer().listen()) as server:
        yield server
