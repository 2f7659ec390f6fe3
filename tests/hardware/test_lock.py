import json
import subprocess
import sys
import time

import pytest

from edgeverify.common.errors import EdgeVerifyError
from edgeverify.hardware.lock import LockActuator, force_lock
from edgeverify.hardware.pin_config import PinConfig
from tests.support.polling import wait_until

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


@pytest.mark.parametrize(("active_low", "expected_levels"), [(True, "HLHH"), (False, "LHLL")])
def test_pin_levels_from_request_to_close(fake_gpio, tmp_path, active_low, expected_levels):
    lock = LockActuator(PinConfig(line="GPIO17", active_low=active_low), tmp_path)
    lock.unlock(time.monotonic() - 1)  # an expired command is dropped
    until = time.monotonic() + 1
    lock.unlock(until)
    wait_until(lambda: len(fake_gpio.read_levels()) == 3)
    assert time.monotonic() >= until
    lock.close()
    assert fake_gpio.read_levels() == expected_levels
    assert [request[:2] for request in fake_gpio.requests] == [("gpiochip4", 1)]


def test_close_ends_pulse_and_later_unlock_raises(fake_gpio, tmp_path):
    lock = LockActuator(PinConfig(line="GPIO17", active_low=False), tmp_path)
    lock.unlock(time.monotonic() + 10)
    wait_until(lambda: fake_gpio.read_levels() == "LH")
    lock.close()
    assert fake_gpio.read_levels() == "LHL"
    with pytest.raises(EdgeVerifyError, match=r"pulse timer \(pid \d+\) has exited"):
        lock.unlock(time.monotonic() + 10)


def test_force_lock_needs_only_saved_pin_config(fake_gpio, tmp_path):
    path = tmp_path / "lock.json"
    assert force_lock(tmp_path) is None
    LockActuator(PinConfig(line="gpiochip0:1", active_low=True), tmp_path).close()
    assert json.loads(path.read_text()) == {"format": 1, "wiring": {"line": "gpiochip0:1", "active_low": True}}
    force_lock(tmp_path)
    assert (fake_gpio.read_levels(), fake_gpio.requests[-1][:2]) == ("HHH", ("gpiochip0", 1))
    path.write_text("")
    with pytest.raises(EdgeVerifyError, match="cut the strike's power"):
        force_lock(tmp_path)


@pytest.mark.parametrize(
    "module", ["cli.commands.relock", "cli.commands.status", "cli.commands.lockout", "daemon.startup"]
)
def test_light_commands_and_code_before_fork_do_not_import_numba(module):
    code = f"import sys, edgeverify.{module}; sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
