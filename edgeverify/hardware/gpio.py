"""Outputs and inputs, through the kernel's GPIO character device. Callers use logical values only."""

import errno
import signal
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from edgeverify.common.errors import EdgeVerifyError
from edgeverify.common.event_log import log_event
from edgeverify.hardware.pin_config import DRY_RUN, PinConfig

if TYPE_CHECKING:
    from gpiod import LineInfo, LineRequest

DEVICE_DIRECTORY = Path("/dev")
DEBOUNCE_PERIOD = timedelta(milliseconds=30)


class Output(Protocol):
    def set_active(self, active: bool) -> None:
        """Drive the line to its active or inactive level."""


class Button(Protocol):
    def poll_press(self) -> bool:
        """Return whether the button was pressed since the last call, without blocking."""


class LevelInput(Protocol):
    def read_level(self) -> bool:
        """Return whether the line is at its active level, without blocking."""


def open_output(pin: PinConfig, role: str) -> Output:
    """Request `pin` as an inactive output, atomically, so that it never glitches active. `role` names the consumer."""
    return _DryRunOutput(role) if pin.line == DRY_RUN else _GpioOutput(pin, role)


def open_button(pin: PinConfig) -> Button:
    """Request `pin` as a debounced input, biased to its inactive level."""
    return _DryRunButton() if pin.line == DRY_RUN else _GpioButton(pin)


def open_level_input(pin: PinConfig, role: str) -> LevelInput:
    """Request `pin` as a debounced input with a pull-up, for a contact to ground of either polarity."""
    return _DryRunLevelInput() if pin.line == DRY_RUN else _GpioLevelInput(pin, role)


def format_consumer_name(role: str) -> str:
    """Return the consumer label that `gpioinfo` shows for the line requested for `role`."""
    return f"edgeverify-{role}"


def find_line(name: str) -> tuple[Path, "LineInfo"]:
    """Return the chip path and line info of the only line called `name`.

    Lookup is by name because chip numbers are not stable. An unnamed line is written as `gpiochip0:3`.
    """
    gpiod = _import_gpiod()
    matches: dict[tuple[Path, int], LineInfo] = {}
    for path in {path.resolve() for path in DEVICE_DIRECTORY.glob("gpiochip*")}:
        try:
            with gpiod.Chip(str(path)) as chip:
                lines = [chip.get_line_info(offset) for offset in range(chip.get_info().num_lines)]
        except OSError as error:
            raise EdgeVerifyError(f"cannot open {path}: {error.strerror}. Add this user to the gpio group.") from None
        matches |= {(path, line.offset): line for line in lines if name in (line.name, f"{path.name}:{line.offset}")}
    if len(matches) != 1:
        raise EdgeVerifyError(
            f"{len(matches) or 'no'} GPIO lines are named {name!r}: choose one that `gpioinfo` lists, "
            f'or set line = "{DRY_RUN}" to run without hardware.'
        )
    (path, _), line = matches.popitem()
    return path, line


def _import_gpiod() -> Any:
    try:
        import gpiod
    except ImportError:
        gpiod = None  # type: ignore[assignment]
    if not hasattr(gpiod, "request_lines"):  # gpiod 1.x has the same module name and an incompatible API
        raise EdgeVerifyError("gpiod 2 is not installed: install edgeverify with its [door] extra.")
    return gpiod


def _request_line(pin: PinConfig, role: str, **line_settings: Any) -> "LineRequest":
    gpiod = _import_gpiod()
    path, line = find_line(pin.line)
    config = {line.offset: gpiod.LineSettings(active_low=bool(pin.active_low), **line_settings)}
    try:
        request: LineRequest = gpiod.request_lines(str(path), config, format_consumer_name(role))
    except OSError as error:
        cause = f"{line.consumer!r} holds it" if error.errno == errno.EBUSY else error.strerror
        raise EdgeVerifyError(f"cannot claim {pin.line}: {cause}. Free the line, or choose another.") from None
    return request


class _GpioOutput:
    def __init__(self, pin: PinConfig, role: str) -> None:
        line = _import_gpiod().line
        self._values = (line.Value.INACTIVE, line.Value.ACTIVE)
        self._request = _request_line(pin, role, direction=line.Direction.OUTPUT, output_value=line.Value.INACTIVE)

    def set_active(self, active: bool) -> None:
        self._request.set_value(self._request.offsets[0], self._values[active])


class _GpioButton:
    def __init__(self, pin: PinConfig) -> None:
        line = _import_gpiod().line
        self._request = _request_line(
            pin,
            "button",
            direction=line.Direction.INPUT,
            bias=line.Bias.PULL_UP if pin.active_low else line.Bias.PULL_DOWN,
            edge_detection=line.Edge.RISING,
            debounce_period=DEBOUNCE_PERIOD,
        )

    def poll_press(self) -> bool:
        return self._request.wait_edge_events(0) and bool(self._request.read_edge_events())


class _GpioLevelInput:
    def __init__(self, pin: PinConfig, role: str) -> None:
        line = _import_gpiod().line
        self._active_value = line.Value.ACTIVE
        self._request = _request_line(
            pin, role, direction=line.Direction.INPUT, bias=line.Bias.PULL_UP, debounce_period=DEBOUNCE_PERIOD
        )

    def read_level(self) -> bool:
        return bool(self._request.get_value(self._request.offsets[0]) == self._active_value)


class _DryRunOutput:
    """Writes each level to the event log in place of a pin."""

    def __init__(self, role: str) -> None:
        self._role = role
        self.set_active(False)

    def set_active(self, active: bool) -> None:
        log_event({"event": DRY_RUN, "output": self._role, "active": active})


class _DryRunButton:
    """Treats each SIGUSR1 as one press."""

    def __init__(self) -> None:
        self._pending_signals: list[int] = []
        signal.signal(signal.SIGUSR1, lambda signal_number, _: self._pending_signals.append(signal_number))

    def poll_press(self) -> bool:
        return bool(self._pending_signals and self._pending_signals.pop())


class _DryRunLevelInput:
    """Starts inactive. Each SIGUSR2 toggles it."""

    def __init__(self) -> None:
        self._is_active = False
        signal.signal(signal.SIGUSR2, self._toggle_level)

    def read_level(self) -> bool:
        return self._is_active

    def _toggle_level(self, *_: object) -> None:
        self._is_active = not self._is_active
