import signal
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile

from edgeverify.audio import microphone
from edgeverify.audio.microphone import InputDevice, MicrophoneError, list_input_devices, select_device
from tests.support.processes import suspend_process
from tests.support.sound_cards import FIRST_PORT, SECOND_PORT, mock_card_ports

DEVICES = [
    InputDevice(0, "USB PnP Sound Device: Audio", 1, 48000, is_default=False),
    InputDevice(1, "USB Camera: Audio", 2, 48000, is_default=False),
    InputDevice(2, "sysdefault", 2, 48000, is_default=False),
    InputDevice(3, "default", 2, 48000, is_default=True),
]


@pytest.mark.parametrize(("name", "index"), [(None, 3), ("default", 3), ("pnp", 0), ("USB Camera: Audio (hw:7,0)", 1)])
def test_device_is_selected_by_name_ignoring_card_number(name, index):
    assert select_device(DEVICES, name).index == index


@pytest.mark.parametrize(("name", "message"), [("Jabra", "no free microphone"), ("USB", "several")])
def test_missing_or_ambiguous_name_raises_error(name, message):
    with pytest.raises(MicrophoneError, match=f"{message}.*USB Camera"):
        select_device(DEVICES, name)


def mock_portaudio(monkeypatch, *names):
    infos = [{"name": name, "max_input_channels": 1, "default_samplerate": 48000} for name in names]
    portaudio = SimpleNamespace(default=SimpleNamespace(device=[-1]), query_devices=lambda: infos)
    monkeypatch.setattr(microphone, "_load_portaudio", lambda: portaudio)


@pytest.mark.parametrize("card_numbers", [(1, 2), (2, 1)])
def test_cards_with_the_same_name_are_selected_by_port_in_any_order(tmp_path, monkeypatch, card_numbers):
    mock_card_ports(tmp_path, monkeypatch, dict(zip((FIRST_PORT, SECOND_PORT), card_numbers, strict=True)))
    mock_portaudio(monkeypatch, "USB PnP: Audio (hw:1,0)", "USB PnP: Audio (hw:2,0)", "USB PnP: Audio (hw:2,1)")
    devices = list_input_devices()
    assert [select_device(devices, port).index + 1 for port in (FIRST_PORT, SECOND_PORT)] == list(card_numbers)
    with pytest.raises(MicrophoneError, match="several microphones") as error:
        select_device(devices, "USB PnP: Audio")
    assert FIRST_PORT in str(error.value) and SECOND_PORT in str(error.value)


@pytest.mark.parametrize("name", [FIRST_PORT, "usb"], ids=["empty port", "substring of a port"])
def test_card_on_another_port_is_not_a_fallback(tmp_path, monkeypatch, name):
    mock_card_ports(tmp_path, monkeypatch, {SECOND_PORT: 1})
    mock_portaudio(monkeypatch, "Webcam: Audio (hw:1,0)")
    with pytest.raises(MicrophoneError, match="no free microphone"):
        select_device(list_input_devices(), name)


def start_capture_process(virtual_microphone, body, options=""):
    """Run `body` in a subprocess with an open microphone. PortAudio enumerates devices once per process."""
    script = (
        "import sys, time, numpy as np\n"
        "from edgeverify.audio.microphone import Discontinuity, Microphone\n"
        f"with Microphone('mic', {options}) as microphone:\n"
        "    microphone.read_block(); print('open', flush=True)\n"
        f"    {body}\n"
    )
    process = subprocess.Popen(
        [sys.executable, "-c", script],
        env=virtual_microphone.env,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )
    assert process.stdout.readline() == "open\n"
    return process


def test_tone_keeps_frequency_and_amplitude(virtual_microphone, tmp_path):
    soundfile.write(tmp_path / "tone.wav", 0.5 * np.sin(2 * np.pi * 1000 * np.arange(32000) / 16000), 16000)
    body = (
        "tone_blocks = (block for block in microphone if np.abs(block).sum() > 1); "
        "samples = np.concatenate([next(tone_blocks) for _ in range(12)])[-3200:]; "
        "print(np.abs(np.fft.rfft(samples)).argmax() * 5, round(float(samples.max()), 1), "
        "microphone.device.sample_rate)"
    )
    process = start_capture_process(virtual_microphone, body)
    virtual_microphone.play_file(tmp_path / "tone.wav")
    frequency, peak, sample_rate = process.communicate(timeout=20)[0].split()
    assert (frequency, peak) == ("1000", "0.5")
    assert float(sample_rate) > 16000  # confirms that the input was resampled


def test_slow_reader_gets_bounded_backlog_then_discontinuity(virtual_microphone):
    body = (
        "import edgeverify.audio.microphone as module; module.MAX_BACKLOG_SECONDS = 2; "
        "time.sleep(3); import itertools; "
        "blocks = itertools.takewhile(lambda block: not isinstance(block, Discontinuity), microphone); "
        "print(sum(map(len, blocks)), microphone.discontinuity_count)"
    )
    sample_count, discontinuity_count = map(
        int, start_capture_process(virtual_microphone, body).communicate(timeout=20)[0].split()
    )
    assert sample_count < 2.3 * 16000
    assert discontinuity_count == 1


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGSTOP], ids=["unplugged", "stopped"])
def test_read_timeout_is_reported_and_process_exits(virtual_microphone, signal_number):
    process = start_capture_process(virtual_microphone, "for _ in microphone: pass")
    virtual_microphone.server.send_signal(signal_number)
    assert "gave no audio for 2 s" in process.communicate(timeout=20)[1]
    assert process.returncode > 0


def test_digital_silence_beyond_timeout_raises_error(virtual_microphone):
    process = start_capture_process(virtual_microphone, "for _ in microphone: pass", "silence_timeout=0.5")
    assert "digital silence" in process.communicate(timeout=20)[1]


def test_open_timeout_is_reported(virtual_microphone):
    suspend_process(virtual_microphone.server)
    script = "from edgeverify.audio.microphone import Microphone; Microphone().__enter__()"
    result = subprocess.run([sys.executable, "-c", script], env=virtual_microphone.env, capture_output=True, timeout=30)
    assert (result.returncode, b"does not answer" in result.stderr) == (2, True)
