"""Every example runs as written. `test_wheel.py` checks their types."""

import re
import subprocess
import sys

import numpy as np
import pytest
import soxr

from edgeverify.common.constants import SAMPLE_RATE
from tests.support.examples import read_example_sources, write_example_recordings, write_example_script
from tests.support.speech import read_demo_clip

TIMEOUT_SECONDS = 300
SOURCES = read_example_sources()
MICROPHONE_EXAMPLE = "examples/microphone.py"
STREAM_EXAMPLE = "examples/async_stream.py"
# Any other example must print something.
EXPECTED_OUTPUTS = {"docs/python.md": r"ada \S+ True\nben \S+ False\nada\nada\nSay:( \d){5}\n[a-z-]+\n"}


@pytest.fixture
def create_command(tmp_path, enrolled_state_directory, monkeypatch):
    """Return the command of an example. The working directory has the recordings, and the store has profiles."""
    monkeypatch.chdir(tmp_path)
    write_example_recordings(tmp_path)
    return lambda path: [sys.executable, write_example_script(tmp_path, path, SOURCES[path])]


@pytest.mark.parametrize("path", sorted({*SOURCES, *EXPECTED_OUTPUTS} - {MICROPHONE_EXAMPLE, STREAM_EXAMPLE}))
def test_example_runs(create_command, path):
    stdout = subprocess.check_output(create_command(path), stdin=subprocess.DEVNULL, text=True, timeout=TIMEOUT_SECONDS)
    assert re.fullmatch(EXPECTED_OUTPUTS.get(path, ".+"), stdout, re.DOTALL)


def test_stream_example_reports_each_speaker(create_command):
    clips = [np.pad(read_demo_clip(f"{name}-free"), (SAMPLE_RATE, 0)) for name in ("ada", "stranger", "ben")]
    pcm = (soxr.resample(np.concatenate(clips), SAMPLE_RATE, 48000) * 2**14).astype("<i2").tobytes()
    stdout = subprocess.check_output(create_command(STREAM_EXAMPLE), input=pcm, timeout=TIMEOUT_SECONDS)
    assert [line.split()[-1] for line in stdout.decode().splitlines()] == ["ada", "unknown-voice", "ben"]


def test_microphone_example_greets_the_speaker(create_command, virtual_microphone):
    command = create_command(MICROPHONE_EXAMPLE)
    with subprocess.Popen(command, env=virtual_microphone.env, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline().startswith("Say anything")
            for _ in range(5):  # an overflow on a loaded machine interrupts an attempt
                if process.poll() is None:
                    virtual_microphone.play_file("visitor.wav")
            assert process.communicate(timeout=30)[0].endswith("Hello, ada.\n")
        finally:
            process.kill()
    assert process.returncode == 0
