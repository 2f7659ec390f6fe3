"""The decision does not depend on a recording's container, encoding, sample rate or gain."""

import json
import struct
import subprocess
from functools import partial

import numpy as np
import pytest
import soundfile
import soxr

from edgeverify.audio.files import read_audio
from edgeverify.demo.clips import DEMO_PROMPT, get_clip_path
from tests.support.encoding import encode_audio
from tests.support.environment import EDGEVERIFY_COMMAND

# (clip name, options, expected name)
TRIALS = [
    ("ada-free", [], "ada"),
    ("stranger-free", [], None),
    ("ada-phrase", ["--mode", "phrase"], "ada"),
    ("ben-phrase", ["--mode", "phrase"], None),
    (f"ada-digits-{DEMO_PROMPT}", ["--mode", "challenge", "--prompt", DEMO_PROMPT], "ada"),
]


def transcode_clip(clip_name, directory, filename="a.wav", transform=np.asarray, sample_rate=16000, **encoding):
    """Resample the demo clip, apply `transform` to its samples, write it to `directory`, and return the path."""
    samples = soxr.resample(read_audio(get_clip_path(clip_name)), 16000, sample_rate)
    soundfile.write(directory / filename, transform(samples), sample_rate, **encoding)
    return directory / filename


def trim_silence(samples):
    loud_indices = np.flatnonzero(np.abs(samples) > 0.01)
    return samples[loud_indices[0] : loud_indices[-1]]


def scale_to_stereo(left_gain, right_gain, samples):
    return np.stack([left_gain * samples, right_gain * samples], axis=1)


# Keyword arguments of `transcode_clip`.
FORMATS = {
    **{subtype: {"subtype": subtype} for subtype in ("PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE")},
    **{f"{sample_rate} Hz": {"sample_rate": sample_rate} for sample_rate in (22050, 44100, 48000, 96000)},
    "8 bit": {"transform": lambda samples: 2 * samples, "subtype": "PCM_U8"},
    "extensible": {"format": "WAVEX", "subtype": "PCM_24"},
    "flac": {"filename": "a.flac"},
    "vorbis": {"filename": "a.ogg", "sample_rate": 44100},
    "opus": {"filename": "a.opus", "sample_rate": 48000, "format": "OGG", "subtype": "OPUS"},
    "mp3": {"filename": "a.mp3", "sample_rate": 44100},
    "left channel silent": {"transform": partial(scale_to_stereo, 0, 1)},
    "right channel silent": {"transform": partial(scale_to_stereo, 1, 0)},
    "opposite polarity": {"transform": partial(scale_to_stereo, 1, -1)},
    "six equal channels": {"transform": lambda samples: np.tile(samples[:, None], 6)},
    "dc offset": {"transform": lambda samples: samples + 0.3},
    "-30 dB": {"transform": lambda samples: samples / 31.6},
    "-30 dB with dc offset at 48 kHz": {"transform": lambda samples: samples / 31.6 - 0.05, "sample_rate": 48000},
    "silence trimmed": {"transform": trim_silence},
    "mp3 with .wav suffix": {"format": "MP3"},
    "wav with .raw suffix": {"filename": "a.raw", "format": "WAV"},
    "non-ascii filename": {"filename": "Zoë à la porte [1].WAV"},
}


@pytest.mark.parametrize("format_name", FORMATS)
def test_decision_is_independent_of_format(run_cli, enrolled_state_directory, tmp_path, format_name):
    for clip_name, options, expected_name in TRIALS:
        path = transcode_clip(clip_name, tmp_path, **FORMATS[format_name])
        decision = json.loads(run_cli("verify", path, *options, "--json").stdout)
        assert decision["name"] == expected_name, (clip_name, decision)


@pytest.mark.parametrize(("container", "codec"), [("ipod", "aac"), ("webm", "libopus")])
def test_decision_is_same_for_phone_and_browser_recordings(
    run_cli, enrolled_state_directory, tmp_path, container, codec
):
    for clip_name, options, expected_name in TRIALS:
        samples = soxr.resample(read_audio(get_clip_path(clip_name)), 16000, 48000)
        (tmp_path / "recording").write_bytes(encode_audio(samples, 48000, container, codec))
        decision = json.loads(run_cli("verify", tmp_path / "recording", *options, "--json").stdout)
        assert decision["name"] == expected_name, (clip_name, decision)


def test_channel_option_selects_microphone_of_array(run_cli, tmp_path):
    def add_playback_channel(samples):
        return np.stack([samples[::-1], samples, samples], axis=1)

    enrollment_path = transcode_clip("ada-enroll-free", tmp_path, "enrollment.wav", add_playback_channel)
    trial_path = transcode_clip("ada-free", tmp_path, "trial.wav", add_playback_channel)
    assert run_cli("enroll", "ada", enrollment_path, "--channel", 2).exit_code == 0
    assert "--channel" in run_cli("verify", trial_path).stderr
    for command in "verify", "scan", "meter":
        assert "accept" in run_cli(command, trial_path, "--channel", 2).stdout.lower()


def test_piped_wav_is_accepted_before_end_of_stream(enrolled_state_directory, tmp_path):
    wav = bytearray(transcode_clip("ada-free", tmp_path).read_bytes())
    struct.pack_into("<I", wav, 4, 0x80000024)  # the placeholder chunk sizes that arecord writes
    struct.pack_into("<I", wav, 40, 0x80000000)
    with subprocess.Popen([*EDGEVERIFY_COMMAND, "verify", "-"], stdin=subprocess.PIPE, bufsize=0) as process:
        process.stdin.write(wav)
        assert process.wait(timeout=120) == 0
