"""A PulseAudio sink whose monitor is the daemon's microphone."""

import subprocess
from pathlib import Path

import soundfile


class PulseAudioLoopback:
    """Mixes low-level white noise, the played samples and the daemon's loudspeaker output into the microphone."""

    config_text = '[microphone]\ndevice = "mic"\n[loudspeaker]\ndevice = "loopback"\n'

    def __init__(self, virtual_microphone, directory):
        self.virtual_microphone = virtual_microphone
        self.env = virtual_microphone.env
        self._audio_path = directory / "playback.wav"
        self._playback_process = None
        self.append_alsa_config(f'pcm.loopback {{ type pulse; server "{self.env["PULSE_SERVER"]}"; device "mic" }}\n')
        noise_command = "pacat -d mic --raw --format=s16le --rate=16000 --channels=1 --volume=5000 /dev/urandom"
        self._noise_process = subprocess.Popen(noise_command.split(), env=self.env, stderr=subprocess.DEVNULL)

    def append_alsa_config(self, text):
        with Path(self.env["ALSA_CONFIG_PATH"]).open("a") as file:
            file.write(text)

    def play_samples(self, samples):
        self.start_playback(samples)
        self.wait_for_playback()

    def start_playback(self, samples):
        self.wait_for_playback()
        soundfile.write(self._audio_path, samples, 16000)
        self._playback_process = self.virtual_microphone.start_playback(self._audio_path)

    def wait_for_playback(self):
        assert self._playback_process is None or self._playback_process.wait(120) == 0

    def close(self):
        for process in filter(None, (self._noise_process, self._playback_process)):
            process.kill()
            process.wait()
