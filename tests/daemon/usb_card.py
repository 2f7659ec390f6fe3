"""Builds and drives usb_card.c. Audio is on channel 2 only, at -30 dB with a DC offset, as from an I2S microphone."""

import os
import subprocess
from pathlib import Path

import numpy as np
import soxr


class UsbCard:
    config_text = '[microphone]\ndevice = "usb"\nchannel = 2\n'

    def __init__(self, directory):
        self._input_path = directory / "card.raw"
        library_path = directory / "card.so"
        alsa_config_path = directory / "card.conf"
        source_path = Path(__file__).with_suffix(".c")
        subprocess.run(["gcc", "-shared", "-fPIC", "-DPIC", "-o", library_path, source_path, "-lasound"], check=True)
        alsa_config_path.write_text(
            f'pcm_type.usb_card.lib "{library_path}"\npcm.usb {{ type usb_card; source "{self._input_path}" }}\n'
            "pcm.default usb\n"  # PortAudio aborts without a default device
        )
        self.env = os.environ | {"ALSA_CONFIG_PATH": str(alsa_config_path)}
        self.connect_device()

    def connect_device(self):
        self._input_path.touch()

    def disconnect_device(self):
        self._input_path.unlink()

    def enqueue_samples(self, samples):
        """Append 16 kHz `samples` to the device's input, without waiting for their capture."""
        frames = np.zeros((3 * len(samples), 2), "<i4")
        frames[:, 1] = (soxr.resample(samples, 16000, 48000) * 10 ** (-30 / 20) + 0.02) * 2**31
        with self._input_path.open("ab") as file:
            file.write(frames.tobytes())

    def enqueue_noise(self, seconds):
        self.enqueue_samples(np.random.default_rng(0).normal(0, 3e-4, int(seconds * 16000)))
