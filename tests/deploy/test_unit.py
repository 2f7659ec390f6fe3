"""Static checks of the systemd unit. `make rig-systemd` and `make rig-gpio` run it."""

import shlex
import subprocess
import sys

import pytest

from tests.support.environment import EDGEVERIFY_COMMAND, REPOSITORY_ROOT, require_programs

UNIT_TEXT = (REPOSITORY_ROOT / "systemd/edgeverify.service").read_text()
INSTALLED_PROGRAM = "/opt/edgeverify/current/bin/edgeverify"
DIRECTIVES = [tuple(line.split("=", 1)) for line in UNIT_TEXT.splitlines() if "=" in line and not line.startswith("#")]


@pytest.fixture
def analyze_unit(tmp_path):
    require_programs("systemd-analyze")

    def run_systemd_analyze(unit_text, *arguments):
        unit_path = tmp_path / "edgeverify.service"
        unit_path.write_text(unit_text.replace(INSTALLED_PROGRAM, sys.executable))  # the program must exist
        return subprocess.run(["systemd-analyze", *arguments, unit_path], capture_output=True, text=True)

    return run_systemd_analyze


def test_unit_passes_systemd_verify(analyze_unit):
    arguments = ("verify", "--recursive-errors=no")
    result = analyze_unit(UNIT_TEXT, *arguments)
    assert result.returncode == 0, result.stderr
    assert analyze_unit(UNIT_TEXT.replace("WatchdogSec", "WatchdogSecs"), *arguments).returncode == 1


def test_exposure_level_is_at_most_2_5(analyze_unit):
    arguments = ("security", "--offline=true", "--threshold=25")
    result = analyze_unit(UNIT_TEXT, *arguments)
    assert result.returncode == 0, result.stdout + result.stderr
    assert analyze_unit(UNIT_TEXT.replace("CapabilityBoundingSet=\n", ""), *arguments).returncode == 1


def test_hardening_allows_alsa_gpio_and_jit_compilation():
    assert {("DeviceAllow", "char-alsa rw"), ("DeviceAllow", "char-gpiochip rw")} <= set(DIRECTIVES)
    assert {"audio", "gpio"} <= set(dict(DIRECTIVES)["SupplementaryGroups"].split())
    assert not {"PrivateDevices", "MemoryDenyWriteExecute", "ProtectClock", "ProcSubset"} & dict(DIRECTIVES).keys()


def test_unit_has_watchdog_unlimited_restarts_and_no_core_dumps():
    expected = {
        "Type": "notify",
        "WatchdogSec": "10",
        "Restart": "always",
        "StartLimitIntervalSec": "0",
        "LimitCORE": "0",
    }
    assert expected.items() <= dict(DIRECTIVES).items()


def test_exec_stop_post_reads_pin_config_saved_by_exec_start(tmp_path):
    """Both commands must fail to claim the same nonexistent line, although the configuration file is deleted."""

    def run_directive(directive_name):
        """Run the directive's command line, with absolute paths moved under `tmp_path`."""
        words = shlex.split(dict(DIRECTIVES)[directive_name])[1:]
        arguments = [f"{tmp_path}{word}" if word.startswith("/") else word for word in words]
        return subprocess.run([*EDGEVERIFY_COMMAND, *arguments], capture_output=True, text=True)

    config_path = tmp_path / "etc/edgeverify/door.toml"
    config_path.parent.mkdir(parents=True)
    config_path.write_text(
        '[door]\nmode = "phrase"\n[microphone]\ndevice = "mic"\n[lock]\nline = "absent"\nactive_low = true\n'
    )
    expected_error = run_directive("ExecStart").stderr
    assert "gpio" in expected_error
    config_path.unlink()
    assert run_directive("ExecStopPost").stderr == expected_error
