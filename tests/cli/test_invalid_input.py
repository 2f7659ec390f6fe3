"""Invalid input gives a one-line error that names the cause, exits with code 2, and leaves the store unchanged."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile

from edgeverify.audio.files import read_audio
from edgeverify.demo.clips import CLIP_DIRECTORY, get_clip_path
from tests.support.environment import EDGEVERIFY_COMMAND


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("inputs")
    speech = read_audio(get_clip_path("ada-enroll-free"))
    for path in CLIP_DIRECTORY.glob("ada-*"):
        (directory / path.stem.removeprefix("ada-")).symlink_to(path)
    (directory / "empty.wav").touch()
    (directory / "text.wav").write_text("not audio\n" * 100)
    (directory / "memo.m4a").write_bytes(b"\0\0\0\x1cftypM4A " + bytes(4000))
    soundfile.write(directory / "header.wav", speech[:0], 16000)
    soundfile.write(directory / "silence.wav", speech * 0, 16000)
    soundfile.write(directory / "short.wav", speech[:32000], 16000)
    soundfile.write(directory / "phone.wav", speech[::4], 4000)
    soundfile.write(directory / "array.wav", np.stack([speech, speech, speech[::-1]], axis=1), 16000)
    soundfile.write(directory / "nan.wav", np.insert(speech, 100, np.nan), 16000, "FLOAT")
    soundfile.write(directory / "long.flac", np.zeros(16000 * 601, np.int16), 16000)
    soundfile.write(directory / "cut.flac", speech, 16000)
    os.truncate(directory / "cut.flac", 9000)
    soundfile.write(directory / "s24.wav", speech / 256, 16000, "PCM_32")
    with (directory / "s24.wav").open("r+b") as wav:  # arecord's S24_LE header declares 24 bits for 32-bit words
        wav.seek(34)
        wav.write(bytes([24]))
    return directory


EXPECTED_ERROR_BY_FILE = {
    "missing.wav": "No such file",
    "'new\nline.wav'": r"new\nline.wav",
    ".": "Is a directory",
    "empty.wav": "empty",
    "header.wav": "no audio",
    "text.wav": "not readable as audio",
    "memo.m4a": "not readable as audio",
    "array.wav": "--channel",
    "cut.flac": "damaged or cut off",
    "s24.wav": "S24_LE",
    "phone.wav": "4000 Hz",
    "nan.wav": "NaN",
}
EXPECTED_ERROR_BY_COMMAND = {
    **{
        f"{command} {filename}": message
        for command in ("enroll new", "verify", "scan")
        for filename, message in EXPECTED_ERROR_BY_FILE.items()
    },
    "enroll new long.flac": "limit of 10 minutes",
    "verify long.flac": "limit of 10 minutes",
    "enroll new enroll-free missing.wav": "No such file",
    "enroll new silence.wav": "no speech",
    "enroll new short.wav": "speech",
    "enroll ada short.wav --replace": "speech",
    "enroll ada enroll-free": "--replace",
    "enroll ada": "--replace",
    "enroll ada enroll-free --add --replace": "give one",
    "enroll new enroll-free --add": "nobody named 'new'",
    "enroll ../x enroll-free": "cannot be a name",
    "enroll new enroll-free --until tomorrow": "not a date",
    "enroll new enroll-free --until 2001-01-01": "has passed",
    "enroll new enroll-phrase-0 enroll-phrase-1 --mode phrase": "takes",
    "enroll new enroll-phrase-0 enroll-phrase-0 enroll-phrase-0 --mode phrase": "takes",
    "enroll new enroll-phrase-0 other-phrase enroll-phrase-1 --mode phrase": "other-phrase: its words differ",
    "enroll new enroll-digit-1-0 --mode challenge": "which digit",
    "enroll new enroll-digit-1-0 --mode challenge --digits 12": "2 digits for 1 files",
    "enroll new enroll-digit-1-0 --mode challenge --digits 1": "digit",
    "enroll new enroll-free --state empty.wav": "is a file",
    "verify free --channel 2": "no channel 2",
    "verify free --channel 0": "no channel 0",
    "verify free --name nobody": "nobody named 'nobody'",
    "verify free --name ../x": "cannot be a name",
    "verify free --name ben --mode phrase": "not enrolled in phrase mode",
    "verify free --state nowhere": "nobody is enrolled",
    "verify free --model nowhere": "nowhere",
    "verify free --false-accept-rate 2": "rate",
    "verify free --false-accept-rate nan": "rate",
    "verify free --mode challenge": "--prompt",
    "verify free --mode challenge --prompt 123": "digits",
    "verify free --prompt 12345": "--mode challenge",
    "verify --mode challenge --prompt 12345": "draws its own",
    "meter missing.wav": "No such file",
    "remove nobody": "nobody named",
    "remove ..": "cannot be a name",
    "disable nobody": "nobody named",
    "enable nobody": "nobody named",
    "export out.zip nobody": "nobody named",
    "export empty.wav": "exists",
    "export nowhere/out.zip": "cannot write",
    "import missing.zip": "no such file",
    "import text.wav": "not an intact archive",
}


def get_file_sizes(*directories):
    return {path: path.stat().st_size for directory in directories for path in directory.rglob("*")}


@pytest.mark.parametrize("command", EXPECTED_ERROR_BY_COMMAND)
def test_invalid_input_gives_one_line_error(run_cli, enrolled_state_directory, input_directory, monkeypatch, command):
    monkeypatch.chdir(input_directory)
    sizes_before = get_file_sizes(enrolled_state_directory, Path())
    result = run_cli(*shlex.split(command))
    [line] = result.stderr.splitlines()
    assert EXPECTED_ERROR_BY_COMMAND[command] in line
    assert (result.exit_code, result.stdout) == (2, "")
    assert get_file_sizes(enrolled_state_directory, Path()) == sizes_before


@pytest.mark.parametrize("command", ["enroll new", "verify"])
def test_missing_microphone_gives_one_line_error(enrolled_state_directory, tmp_path, command):
    (tmp_path / "asound.conf").write_text("pcm.unplugged { type hw; card 30 }")
    env = os.environ | {"ALSA_CONFIG_PATH": str(tmp_path / "asound.conf")}
    result = subprocess.run([*EDGEVERIFY_COMMAND, *command.split()], env=env, capture_output=True, text=True)
    [line] = result.stderr.splitlines()
    assert (result.returncode, "no microphone found" in line) == (2, True)


def test_missing_portaudio_affects_only_microphone_input(enrolled_state_directory):
    script = (
        "import ctypes.util; find_library = ctypes.util.find_library; "
        "ctypes.util.find_library = lambda name: None if 'portaudio' in name else find_library(name); "
        "from edgeverify.cli.main import main; main()"
    )
    command = [sys.executable, "-c", script, "verify"]
    result = subprocess.run(command, capture_output=True, text=True)
    [line] = result.stderr.splitlines()
    assert (result.returncode, "libportaudio2" in line) == (2, True)
    assert subprocess.run([*command, get_clip_path("ada-free")]).returncode == 0
