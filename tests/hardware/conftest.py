"""A fake GPIO kernel interface behind the real gpiod settings. `make rig-gpio` tests a real kernel."""

from types import SimpleNamespace

import gpiod
import pytest
from gpiod.line import Direction, Value

from edgeverify.hardware import gpio

LINE_NAMES_BY_CHIP = {"gpiochip0": ["RESET", ""], "gpiochip4": ["GPIO16", "GPIO17", "RESET"]}


class FakeChip:
    def __init__(self, path):
        self.line_names = LINE_NAMES_BY_CHIP[path[-9:]]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def get_info(self):
        return SimpleNamespace(num_lines=len(self.line_names))

    def get_line_info(self, offset):
        return SimpleNamespace(offset=offset, name=self.line_names[offset], used=False, consumer="")


@pytest.fixture
def fake_gpio(tmp_path, monkeypatch):
    """`read_levels()` returns each electrical level that any process has driven, as a string of H and L."""
    trace_path = tmp_path / "trace"
    trace_path.touch()
    requests = []
    for chip_name in LINE_NAMES_BY_CHIP:
        (tmp_path / chip_name).touch()

    def request_lines(path, config, consumer):
        ((offset, settings),) = config.items()
        requests.append((path[-9:], offset, settings))

        def set_value(_, value):
            with trace_path.open("a") as file:
                file.write("H" if (value == Value.ACTIVE) != settings.active_low else "L")

        if settings.direction == Direction.OUTPUT:
            set_value(offset, settings.output_value)

        def get_value(_):
            return Value.ACTIVE if gpio_state.is_input_high != settings.active_low else Value.INACTIVE

        return SimpleNamespace(offsets=[offset], set_value=set_value, get_value=get_value)

    monkeypatch.setattr(gpio, "DEVICE_DIRECTORY", tmp_path)
    monkeypatch.setattr(gpiod, "Chip", FakeChip)
    monkeypatch.setattr(gpiod, "request_lines", request_lines)
    gpio_state = SimpleNamespace(read_levels=trace_path.read_text, requests=requests, is_input_high=True)
    return gpio_state
