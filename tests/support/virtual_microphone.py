"""A private PulseAudio server whose null sinks act as a microphone and a loudspeaker."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.support.polling import wait_until

_PLAYBACK_TIMEOUT_SECONDS = 120
_SERVER_OPTIONS = (
    "-n",
    "--daemonize=no",
    "--exit-idle-time=-1",
    "--use-pid-file=no",
    "--disable-shm=yes",
    "--realtime=no",
    "--high-priority=no",
)


@dataclass
class VirtualMicrophone:
    """A process started with `env` sees the ALSA devices `mic` (the default) and `speaker`."""

    server: subprocess.Popen
    env: dict[str, str]

    def start_playback(self, path: Path) -> subprocess.Popen:
        """Start playing the WAV or FLAC file at `path` into the microphone, in real time."""
        return subprocess.Popen(["paplay", "--latency-msec=100", "-d", "mic", path], env=self.env)

    def play_file(self, path: Path) -> None:
        """Play `path` into the microphone, and block until it ends."""
        assert self.start_playback(path).wait(timeout=_PLAYBACK_TIMEOUT_SECONDS) == 0


@contextmanager
def open_virtual_microphone(runtime_directory: Path) -> Iterator[VirtualMicrophone]:
    """Run the server, with its socket and ALSA configuration in `runtime_directory`."""
    socket_path = runtime_directory / "pulse.sock"
    alsa_config_path = runtime_directory / "asound.conf"
    alsa_config_path.write_text(
        f'pcm.mic {{ type pulse; server "unix:{socket_path}"; device "mic.monitor" }}\n'
        f'pcm.speaker {{ type pulse; server "unix:{socket_path}"; device "speaker" }}\n'
        "pcm.default mic\n"
    )
    env = os.environ | {"PULSE_SERVER": f"unix:{socket_path}", "ALSA_CONFIG_PATH": str(alsa_config_path)}
    modules = [
        f"module-native-protocol-unix socket={socket_path} auth-anonymous=1",
        # Without norewinds=1, the first block arrives 1 s late and the signal is not sample-exact.
        "module-null-sink sink_name=mic format=s16le rate=16000 channels=1 norewinds=1",
        "module-null-sink sink_name=speaker format=s16le rate=16000 channels=1 norewinds=1",
    ]
    server = subprocess.Popen(
        ["pulseaudio", *_SERVER_OPTIONS, *(f"--load={module}" for module in modules)],
        env=env | {"HOME": str(runtime_directory), "XDG_RUNTIME_DIR": str(runtime_directory)},
        stderr=subprocess.DEVNULL,
    )
    try:
        wait_until(lambda: subprocess.run(["pactl", "info"], env=env, capture_output=True).returncode == 0)
        yield VirtualMicrophone(server, env)
    finally:
        server.kill()
        server.wait()
