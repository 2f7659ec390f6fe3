"""Commands in a subprocess, with corpus speech played in real time through PortAudio."""

import json
import subprocess

import numpy as np
import pytest
import soundfile

from edgeverify.audio.files import read_audio
from tests.support.digits import DIGIT_WORDS
from tests.support.environment import EDGEVERIFY_COMMAND

TARGET_SPEAKER = "libri-1462"
IMPOSTOR_SPEAKER = "libri-1272"


@pytest.fixture
def run_dialog(virtual_microphone, tmp_path):
    """Run a command, and after each output line play `get_response(line)` unless it is None.

    Returns the exit code and the output lines.
    """

    def run_command(arguments, get_response):
        lines = []
        player = None
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        with subprocess.Popen([*EDGEVERIFY_COMMAND, *arguments], env=virtual_microphone.env, **pipes) as process:
            for line in process.stdout:
                lines.append(line.strip())
                if (samples := get_response(line)) is not None:
                    stop_playback(player)
                    soundfile.write(tmp_path / "response.wav", samples, 16000)
                    player = virtual_microphone.start_playback(tmp_path / "response.wav")
        stop_playback(player)
        return process.returncode, lines

    return run_command


def stop_playback(player):
    if player:
        player.kill()
        player.wait()


def test_live_enrollment_accepts_target_and_rejects_impostor(run_dialog, corpus_directory):
    target_sessions = sorted((corpus_directory / "dev/read" / TARGET_SPEAKER).iterdir())
    enrollment_speech = read_audio(target_sessions[0])
    target_speech = read_audio(target_sessions[1])
    impostor_speech = read_audio(min((corpus_directory / "dev/read" / IMPOSTOR_SPEAKER).iterdir()))
    responses = {"Speak now": enrollment_speech, "Now try it": enrollment_speech[-160000:]}
    exit_code, lines = run_dialog(["enroll", "ada"], lambda line: responses.get(line.split(".")[0]))
    assert exit_code == 0, lines
    assert lines[-1].startswith("ACCEPT ada"), lines

    for speech, expected in (target_speech, (0, "match")), (impostor_speech, (1, "unknown-voice")):
        exit_code, lines = run_dialog(
            ["verify", "--json"], lambda line, speech=speech: speech if "Say" in line else None
        )
        assert (exit_code, json.loads(lines[-1])["reason"]) == expected, lines


def test_live_challenge_generates_prompt(run_dialog, corpus_directory, run_cli):
    # The prompt is random, so the test uses a speaker who articulates all ten digits clearly.
    speaker_directory = corpus_directory / "dev/words/arabic/ar-19"
    takes = [path for word in DIGIT_WORDS for path in sorted((speaker_directory / word).iterdir())[:5]]
    assert run_cli("enroll", "ada", *takes, "--mode", "challenge").exit_code == 0
    prompts = []

    def answer_prompt(line, step):
        if not line.startswith("Say:"):
            return None
        prompts.append(line.split()[1:])
        words = [DIGIT_WORDS[int(digit)] for digit in prompts[-1][::step]]
        return np.concatenate([read_audio(speaker_directory / word / "06.opus") for word in words])

    assert run_dialog(["verify", "--mode", "challenge"], lambda line: answer_prompt(line, step=1))[0] == 0, prompts
    assert run_dialog(["verify", "--mode", "challenge"], lambda line: answer_prompt(line, step=-1))[0] == 1, prompts
    assert [len(set(prompt)) for prompt in prompts] == [5, 5]
