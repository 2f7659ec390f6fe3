import gpiod
import pytest
from gpiod.line import Bias

from edgeverify.common.errors import EdgeVerifyError
from edgeverify.hardware.gpio import find_line, open_button, open_level_input, open_output
from edgeverify.hardware.pin_config import PinConfig


@pytest.mark.parametrize(("name", "message"), [("GPIO99", "no GPIO lines"), ("17", "no GPIO"), ("RESET", "2 GPIO")])
def test_unknown_or_ambiguous_line_name_is_rejected(fake_gpio, name, message):
    with pytest.raises(EdgeVerifyError, match=message):
        open_output(PinConfig(line=name, active_low=False), "lock")
    assert fake_gpio.requests == []


def test_button_is_biased_to_its_inactive_level(fake_gpio):
    for active_low in (True, False):
        open_button(PinConfig(line="GPIO16", active_low=active_low))
    assert [settings.bias for *_, settings in fake_gpio.requests] == [Bias.PULL_UP, Bias.PULL_DOWN]


@pytest.mark.parametrize(("active_low", "expected_levels"), [(True, [False, True]), (False, [True, False])])
def test_level_input_has_pull_up_and_follows_polarity(fake_gpio, active_low, expected_levels):
    level_input = open_level_input(PinConfig(line="GPIO16", active_low=active_low), "pause")
    open_contact_level = level_input.read_level()
    fake_gpio.is_input_high = False
    assert [open_contact_level, level_input.read_level()] == expected_levels
    assert fake_gpio.requests[0][2].bias == Bias.PULL_UP


def test_gpiod_version_1_is_reported(monkeypatch):
    monkeypatch.delattr(gpiod, "request_lines")
    with pytest.raises(EdgeVerifyError, match="gpiod 2 is not installed"):
        find_line("GPIO17")
