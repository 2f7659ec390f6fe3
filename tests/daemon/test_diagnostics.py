import re
import subprocess
from datetime import date
from itertools import permutations
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from edgeverify.daemon import diagnostics
from edgeverify.hardware.pin_config import PinConfig
from tests.support import distortions
from tests.support.environment import EDGEVERIFY_COMMAND
from tests.support.speech import read_demo_clip


def run_doctor(tmp_path, env, config_text):
    """Return the exit code of `doctor`, and its output lines with whitespace collapsed."""
    config_path = tmp_path / "doctor.toml"
    config_path.write_text(f'[door]\nmode = "phrase"\n{config_text}')
    config_path.chmod(0o644)
    command = [*EDGEVERIFY_COMMAND, "doctor", "--config", config_path]
    result = subprocess.run(command, env=env, capture_output=True, text=True)
    assert result.stderr == ""
    return result.returncode, [" ".join(line.split()) for line in result.stdout.splitlines()]


def contains_line(lines, prefix, substring=""):
    return any(line.startswith(prefix) and substring in line for line in lines)


def test_doctor_reports_each_fault_with_its_fix(tmp_path, usb_card, state_directory):
    state_directory.mkdir()
    state_directory.chmod(0o755)
    config_text = (
        '[microphone]\ndevice = "usb"\n[loudspeaker]\ndevice = "missing"\n[lock]\nline = "NO_SUCH_LINE"\n'
        'active_low = true\n[mqtt]\nhost = "127.0.0.1"\nusername = "door"\npassword = "secret"\n'
    )
    exit_code, lines = run_doctor(tmp_path, usb_card.env, config_text)
    assert exit_code == 1
    assert contains_line(lines, "ok microphone found 'usb': 2 channels at 48000 Hz")
    assert contains_line(lines, "FAIL microphone channel 1: digital silence", "[microphone] channel")
    assert contains_line(lines, "ok microphone channel 2:")
    assert contains_line(lines, "FAIL loudspeaker", "Unknown PCM missing. Check [loudspeaker] device")
    assert contains_line(lines, "FAIL lock")
    assert contains_line(lines, "FAIL permissions other users can access", "chmod")
    assert contains_line(lines, "FAIL permissions", "password")
    assert contains_line(lines, "ok model scoring speech takes")


def test_doctor_passes_while_daemon_is_running(tmp_path, start_daemon, loopback):
    start_daemon(loopback)
    exit_code, lines = run_doctor(tmp_path, loopback.env, f'{loopback.config_text}[lock]\nline = "dry-run"\n')
    assert exit_code == 0
    assert contains_line(lines, "ok microphone the daemon", "'mic'")
    assert contains_line(lines, "ok loudspeaker")
    assert contains_line(lines, "warn lock a dry run")


@pytest.mark.parametrize(
    ("gain", "noise_deviation", "dc_offset", "expected_severity", "expected_text"),
    [
        (1, 0, 0, "ok", "0.0% clipped"),
        (0.03, 0, 0.2, "ok", "0.0% clipped"),
        (50, 0, 0, "FAIL", "Lower its gain"),
        (0.01, 0.01, 0, "warn", "noise floor -40 dBFS"),
        (0, 0, 0.25, "FAIL", "digital silence"),
    ],
)
def test_check_signal_detects_clipping_noise_and_silence(
    ada, gain, noise_deviation, dc_offset, expected_severity, expected_text
):
    speech = np.concatenate([ada.read_passphrase(index) for index in (5, 6)])
    speech = 0.5 * speech / np.abs(speech).max()
    samples = np.clip(gain * speech + np.random.default_rng(0).normal(dc_offset, noise_deviation, len(speech)), -1, 1)
    result = diagnostics.check_signal(samples.astype(np.float32))
    assert result.severity == expected_severity
    assert expected_text in result.message


@pytest.mark.parametrize(
    ("distort", "allow_narrowband", "expected_severity", "expected_text"),
    [
        (distortions.apply_telephone_band, False, "FAIL", "bandwidth is"),
        (distortions.apply_telephone_band, True, "ok", "bandwidth"),
        (distortions.clip_at_speech_rms, False, "FAIL", "is clipped"),
        (distortions.apply_gate, False, "FAIL", "is gated"),
        (lambda samples: samples[:16000], False, "warn", "Too little speech"),
    ],
)
def test_check_signal_applies_the_capture_checks(bo, distort, allow_narrowband, expected_severity, expected_text):
    speech = np.concatenate([bo.read_passphrase(index) for index in range(3)]) / 2
    result = diagnostics.check_signal(distort(speech), allow_narrowband)
    assert result.severity == expected_severity
    assert expected_text in result.message


@pytest.mark.parametrize(("today", "expected_severity"), [(None, "warn"), (date(2030, 6, 1), "ok")])
def test_check_clock_warns_when_unsynchronized(monkeypatch, today, expected_severity):
    monkeypatch.setattr(diagnostics, "get_trusted_time", lambda: today)
    assert [result.severity for result in diagnostics.check_clock()] == [expected_severity]


@pytest.mark.parametrize(("driver", "other_driver"), list(permutations(["pinctrl-rp1", "pinctrl-bcm2835"])))
@pytest.mark.parametrize(
    ("consumer", "persist_outputs", "other_persist_outputs", "expected_severities"),
    [("", "N", "Y", ["ok"]), ("edgeverify-lock", "Y", "N", ["ok", "warn"]), ("spi0", "N", "N", ["FAIL"])],
)
def test_check_gpio_line_detects_other_consumer_and_persistent_outputs_of_its_own_driver(
    tmp_path, monkeypatch, driver, other_driver, consumer, persist_outputs, other_persist_outputs, expected_severities
):
    for name, value in (driver, persist_outputs), (other_driver, other_persist_outputs):
        parameter_directory = tmp_path / "module" / name.replace("-", "_") / "parameters"
        parameter_directory.mkdir(parents=True)
        (parameter_directory / "persist_gpio_outputs").write_text(f"{value}\n")
    chip_directory = tmp_path / "devices/platform/soc/fe200000.gpio/gpiochip0"
    for directory in chip_directory, tmp_path / "bus/gpio/devices", tmp_path / "bus/platform/drivers" / driver:
        directory.mkdir(parents=True)
    (tmp_path / "bus/gpio/devices/gpiochip0").symlink_to(chip_directory)
    (chip_directory.parent / "driver").symlink_to(f"../../../../bus/platform/drivers/{driver}")
    line = SimpleNamespace(offset=17, used=bool(consumer), consumer=consumer)
    monkeypatch.setattr(diagnostics, "SYSFS_DIRECTORY", tmp_path)
    monkeypatch.setattr(diagnostics, "find_line", lambda _: (Path("/dev/gpiochip0"), line))
    results = list(diagnostics.check_gpio_line("lock", PinConfig(line="GPIO17", active_low=False)))
    assert [result.severity for result in results] == expected_severities
    assert ("strict_gpiod" in results[-1].message) == (persist_outputs == "Y")


@pytest.mark.parametrize("llr_only", [False, True])
def test_check_model_times_the_second_pass_if_the_door_uses_it(campplus, llr_only):
    messages = [result.message for result in diagnostics.check_model(campplus, llr_only)]
    assert bool(re.match(r"the second pass takes [1-9]\d* ms for 3 s of speech", messages[-1])) != llr_only


def test_check_second_pass_warns_above_the_time_limit(campplus, monkeypatch):
    monkeypatch.setattr(diagnostics, "MAX_SECOND_PASS_SECONDS", 0)
    result = diagnostics.check_second_pass(campplus.second_pass, read_demo_clip("ada-phrase"))
    assert result.severity == "warn"
    assert 'model = "default"' in result.message
